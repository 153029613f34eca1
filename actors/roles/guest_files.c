#include "actors/roles/guest_files.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

#include "actors/roles/file_cache.h"
#include "engines/store/layout.h"
#include "engines/store/locate.h"

static bool stays_inside(const char *name)
{
    char *copy = string_copy(name), *rest = copy;
    bool plain = true;
    for (const char *part; (part = strsep(&rest, "/"));)
        plain &= is_plain_name(part);
    free(copy);
    return plain;
}

static bool read_digest(const json_t *file, FileDigest *out)
{
    const char *hex = json_member_string(file, "digest");
    const json_t *bytes = json_object_get(file, "bytes");
    if (!hex || strlen(hex) != sizeof out->hex - 1 || hex[strspn(hex, "0123456789abcdef")] ||
        !json_is_integer(bytes))
        return false;
    out->bytes = json_integer_value(bytes);
    memcpy(out->hex, hex, sizeof out->hex);
    return out->bytes >= 0;
}

/* An adapter's file also tells its shapes. */
static bool is_needed(const Provision *p, const char *name)
{
    return p->needs_weights || !ends_with(name, ".safetensors") || string_is(name, ADAPTER_WEIGHTS);
}

static Status find_own(const Provision *p, const char *name, const FileDigest *wanted, Path *found,
                       Error *err)
{
    Path path = path_join(p->own, name);
    if (!is_file(path.text) && !is_needed(p, name))
        return OK;
    if (!file_matches(p->line, path.text, wanted))
        return bad_input(err,
                         "%s is another model than the run's: its %s %s; leave `model` out to "
                         "fetch the run's",
                         p->own, name, is_file(path.text) ? "differs" : "is missing");
    return realpath(path.text, found->text) ? OK
                                            : bad_input(err, "%s: %s", path.text, strerror(errno));
}

/* Leaves *found empty for a file that is not needed. */
static Status find_file(Provision *p, const char *folder, const char *name, const json_t *file,
                        Path *found, Error *err)
{
    FileDigest wanted;
    found->text[0] = '\0';
    if (!stays_inside(name) || !read_digest(file, &wanted))
        return bad_input(err, "the run's list of files is malformed at %s/%.200s", p->place, name);
    if (p->own)
        return find_own(p, name, &wanted, found, err);
    if (!is_needed(p, name))
        return OK;
    *found = path_join(folder, name);
    if (file_matches(p->line, found->text, &wanted))
        return OK;
    return cache_get(p->line, path_join(p->place, name).text, &wanted, found, &p->cut_off, err);
}

/* Fills `links`, from each name to its file. */
static Status find_files(Provision *p, json_t *links, bool *all_in_place, Error *err)
{
    const json_t *entry = json_object_get(p->catalogue, p->place);
    const char *folder = json_member_string(entry, "folder"), *name;
    json_t *files = json_object_get(entry, "files"), *file;
    if (!folder || folder[0] != '/' || !json_object_size(files))
        return bad_input(err, "the run lists no files for %s", p->place);
    *all_in_place = !p->own;
    json_object_foreach(files, name, file)
    {
        Path found;
        TRY(find_file(p, folder, name, file, &found, err));
        if (!found.text[0])
            continue;
        *all_in_place &= string_is(found.text, path_join(folder, name).text);
        json_object_set_new(links, name, json_string_nocheck(found.text));
    }
    return OK;
}

static Status write_adapter_config(const char *from, const char *to, const char *base, Error *err)
{
    json_t *config;
    TRY(json_read_object(from, &config, err));
    json_object_del(config, "revision");
    Status status = json_object_set_new(config, "base_model_name_or_path", json_string(base))
                        ? bad_input(err, "the path %s is not UTF-8", base)
                        : json_write_object(to, config, err);
    json_decref(config);
    return status;
}

static Status make_link(const char *target, const Path *link, Error *err)
{
    Path parent = *link;
    *strrchr(parent.text, '/') = '\0';
    TRY(folder_create(parent.text, err));
    if (symlink(target, link->text) != 0 && errno != EEXIST)
        return failure(err, "cannot make the link %s: %s", link->text, strerror(errno));
    return OK;
}

/* The folder is named by its content, so actors that make it at once make the same. */
static Status link_folder(json_t *links, const char *base, Path *folder, Error *err)
{
    const char *name;
    json_t *target;
    Text listing = text_from(base, strlen(base) + 1);
    json_object_foreach(links, name, target)
    {
        text_append(&listing, name, strlen(name) + 1);
        text_append(&listing, json_string_value(target), json_string_length(target) + 1);
    }
    char key[32];
    snprintf(key, sizeof key, "models/%016" PRIx64, XXH3_64bits(listing.data, listing.length));
    text_free(&listing);
    TRY(cache_folder(key, folder, err));
    json_object_foreach(links, name, target)
    {
        Path link = path_join(folder->text, name);
        TRY(*base && string_is(name, ADAPTER_CONFIG)
                ? write_adapter_config(json_string_value(target), link.text, base, err)
                : make_link(json_string_value(target), &link, err));
    }
    return OK;
}

/* `base` is empty unless the place is an adapter that stands for a model. */
static Status provide(Provision *p, const char *base, Path *folder, Error *err)
{
    json_t *links = json_object();
    bool all_in_place = false;
    Status status = find_files(p, links, &all_in_place, err);
    if (status == OK && all_in_place && !*base && !p->line->remote)
        snprintf(folder->text, sizeof folder->text, "%s",
                 json_member_string(json_object_get(p->catalogue, p->place), "folder"));
    else if (status == OK)
        status = link_folder(links, base, folder, err);
    json_decref(links);
    return status;
}

Status provide_folder(Provision *p, Path *folder, Error *err)
{
    char base_place[128];
    snprintf(base_place, sizeof base_place, "%s.base", p->place);
    Path base = {0}, own_base;
    if (json_object_get(p->catalogue, base_place)) {
        Provision of_base = *p;
        of_base.place = base_place;
        if (p->own) {
            TRY(model_base_folder(p->own, &own_base, err));
            of_base.own = own_base.text;
        }
        Status status = provide(&of_base, "", &base, err);
        p->cut_off = of_base.cut_off;
        TRY(status);
    }
    return provide(p, base.text, folder, err);
}
