#include "actors/scheduler/folder/run_record.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/files.h"
#include "base/log.h"
#include "engines/store/listing.h"

enum { VERSION = 1, MAX_RECORD_BYTES = 1 << 30 };
static const char FORMAT[] = "troupe-run";

json_t *run_record_create(void)
{
    return json_pack("{ss si sf sn s[]}", "format", FORMAT, "version", VERSION, "began",
                     unix_seconds(), "fork", "changes");
}

void run_record_describe(json_t *record, const char *config_yaml, const json_t *catalogue)
{
    json_object_set_new(record, "config", json_string(config_yaml));
    Path directory;
    if (getcwd(directory.text, sizeof directory.text))
        json_object_set_new(record, "directory", json_from_string(directory.text));
    json_object_set_new(record, "files", json_deep_copy(catalogue));
}

void run_record_add_changes(json_t *record, int64_t step, const char *by, const StringList *what)
{
    json_t *lines = json_array();
    for (int i = 0; i < what->n; i++)
        json_array_append_new(lines, json_string(what->items[i]));
    json_array_append_new(
        json_object_get(record, "changes"),
        json_pack("{sI ss so}", "step", (json_int_t)step, "by", by, "what", lines));
}

static Status check_record(json_t *record, const char *path, Error *err)
{
    json_int_t version = json_integer_value(json_object_get(record, "version"));
    bool is_ours = string_is(json_member_string(record, "format"), FORMAT);
    if (is_ours && version > VERSION)
        return bad_input(err, "%s is of version %lld, and this Troupe reads up to %d; upgrade it",
                         path, version, VERSION);
    json_t *fork = json_object_get(record, "fork");
    if (!is_ours || !json_member_string(record, "config") ||
        !json_is_object(json_object_get(record, "files")) ||
        !json_is_array(json_object_get(record, "changes")) ||
        !(json_is_null(fork) || json_member_string(fork, "checkpoint")))
        return bad_input(err, "%s is not a run's record", path);
    return OK;
}

Status run_record_read(json_t **out, const char *folder, Error *err)
{
    Path path = path_join(folder, RECORD_FILE);
    Text text;
    *out = NULL;
    TRY(file_read(path.text, MAX_RECORD_BYTES, &text, err));
    json_t *record = json_loadb(text.data, text.length, 0, NULL);
    text_free(&text);
    Status status = check_record(record, path.text, err);
    if (status)
        json_decref(record);
    else
        *out = record;
    return status;
}

Status run_record_write(const json_t *record, const char *folder, Error *err)
{
    const char *yaml = json_member_string(record, "config");
    char *dump = json_dumps(record, JSON_INDENT(2)), *text = string_format("%s\n", dump);
    Status status = file_write(path_join(folder, RECORD_FILE).text, text, strlen(text), err);
    free(text);
    free(dump);
    TRY(status);
    return file_write(path_join(folder, "config.yaml").text, yaml, strlen(yaml), err);
}

Status run_record_config(const json_t *record, Config *out, Error *err)
{
    return config_parse(out, json_member_string(record, "config"), err);
}

static void add_line(StringList *lines, const char *place, const json_t *holder, const char *name,
                     const char *what)
{
    const char *folder = json_member_string(holder, "folder");
    char *line =
        string_format("%s: %s %s", place, path_join(folder ? folder : "", name).text, what);
    names_add(lines, line);
    free(line);
}

/* Files are read in the order of their names, so new names that keep it change nothing. */
static bool hold_the_same(json_t *olds, json_t *news)
{
    void *old = json_object_iter(olds), *new = json_object_iter(news);
    while (old && new &&json_equal(json_object_iter_value(old), json_object_iter_value(new))) {
        old = json_object_iter_next(olds, old);
        new = json_object_iter_next(news, new);
    }
    return !old && !new;
}

static void compare_place(const char *place, json_t *old, json_t *new, StringList *lines)
{
    json_t *olds = json_object_get(old, "files"), *news = json_object_get(new, "files"), *entry;
    const char *name;
    if (hold_the_same(olds, news))
        return;
    int n_before = lines->n;
    bool has_moved = !json_equal(json_object_get(old, "folder"), json_object_get(new, "folder"));
    json_object_foreach(news, name, entry)
    {
        json_t *known = json_object_get(olds, name);
        if (!json_equal(entry, known))
            add_line(lines, place, new, name,
                     !known      ? "was added"
                     : has_moved ? "differs from the file that the run had"
                                 : "was edited");
    }
    json_object_foreach(olds, name, entry)
    {
        if (!json_object_get(news, name))
            add_line(lines, place, old, name, has_moved ? "is no longer read" : "is missing");
    }
    if (lines->n == n_before)
        add_line(lines, place, new, "", "has its files in another order");
}

/* Rows cannot be compared with files, so a source that has become a pipe counts as changed. */
static bool compare_rows(const char *place, json_t *old, json_t *new, StringList *lines)
{
    json_t *olds = json_object_get(old, "rows"), *news = json_object_get(new, "rows");
    if (!olds && !news)
        return false;
    const char *name = json_member_string(news ? new : old, "name");
    char *line = string_format("%s: the rows taken from %s %s", place, name ? name : "it",
                               !old          ? "were added"
                               : !new        ? "are missing"
                               : olds &&news ? "have changed"
                                             : "cannot be compared with the other run's");
    if (!json_equal(olds, news))
        names_add(lines, line);
    free(line);
    return true;
}

/* A reference or critic that follows the policy would repeat all its lines. */
static bool follows_policy(const char *place, const json_t *olds, const json_t *news)
{
    if (!starts_with(place, "reference.") && !starts_with(place, "critic."))
        return false;
    char *twin = string_format("policy%s", strchr(place, '.'));
    bool follows = json_equal(json_object_get(olds, place), json_object_get(olds, twin)) &&
                   json_equal(json_object_get(news, place), json_object_get(news, twin));
    free(twin);
    return follows;
}

void run_record_compare_files(const json_t *record, const json_t *catalogue, StringList *lines)
{
    json_t *olds = json_object_get(record, "files"), *places = json_copy((json_t *)catalogue), *any;
    json_object_update_missing(places, olds);
    const char *place;
    json_object_foreach(places, place, any)
    {
        json_t *old = json_object_get(olds, place), *new = json_object_get(catalogue, place);
        if (!follows_policy(place, olds, catalogue) && !compare_rows(place, old, new, lines))
            compare_place(place, old, new, lines);
    }
    json_decref(places);
}
