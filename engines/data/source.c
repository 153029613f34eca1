#include "engines/data/source.h"

#include <errno.h>
#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "engines/data/corpus/prefixes.h"
#include "engines/data/splits.h"
#include "engines/store/hub.h"
#include "engines/store/listing.h"

char *source_name(const DataSource *source)
{
    Text name = {0};
    text_appendf(&name, "%s",
                 source->hub    ? source->hub
                 : source->path ? source->path
                                : source->chosen);
    if (source->rejected)
        text_appendf(&name, " and %s", source->rejected);
    if (source->subset)
        text_appendf(&name, ", subset %s", source->subset);
    if (source->split)
        text_appendf(&name, ", split %s", source->split);
    return name.data;
}

double sources_weight(const DataSources *sources, int index)
{
    bool is_weighted = false;
    for (int i = 0; i < sources->n; i++)
        is_weighted |= sources->items[i].weight > 0;
    return sources->items[index].weight > 0 ? sources->items[index].weight : is_weighted;
}

Status sources_blame(const DataSources *sources, int index, Status status, Error *err)
{
    if (!status || !sources->key)
        return status;
    return sources->n > 1 ? error_wrap(status, err, "%s.%d", sources->key, index)
                          : error_wrap(status, err, "%s", sources->key);
}

static Status choose_in_folder(const char *folder, const SplitQuery *query, StringList *chosen,
                               Error *err)
{
    StringList names = {0};
    Status status = folder_list(folder, &names, err);
    if (status == OK)
        status = split_choose(query, folder, &names, chosen, err);
    string_list_free(&names);
    return status;
}

static Status match_pattern(const char *pattern, StringList *files, Error *err)
{
    glob_t found = {0};
    glob(pattern, GLOB_NOSORT, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++)
        if (is_file(found.gl_pathv[i]))
            names_add(files, found.gl_pathv[i]);
    globfree(&found);
    names_sort(files);
    return files->n ? OK : bad_input(err, "%s: no file has this name or matches it", pattern);
}

static Status locate_files(const DataSource *source, StringList *files, Error *err)
{
    const char *path = source->path;
    if (!source->reading.format && names_token_file(path) && !is_file(path))
        return bad_input(err,
                         "%s is a Megatron data set, which pretrain, distill and mlm read; dpo and "
                         "reward_model take two, as {chosen: PREFIX, rejected: PREFIX}",
                         path);
    bool exists = string_is(path, "-") || is_file(path);
    int cause = errno;
    if (!exists && !strpbrk(path, "*?[")) {
        size_t digits = strspn(path, "0123456789.");
        if (digits && (!path[digits] || path[digits] == ' '))
            return bad_input(err, "%s: %s; for a blend, write [{path: NAME, weight: 0.3}, ...]",
                             path, strerror(cause));
        if (is_hub_name(path) && !file_format_of(path))
            return bad_input(err, "%s: %s; for a Hub data set, write {hub: %s}", path,
                             strerror(cause), path);
        Path here;
        if (path[0] != '/' && getcwd(here.text, sizeof here.text))
            return bad_input(err, "%s: %s (looked for this data in %s)", path, strerror(cause),
                             here.text);
        return bad_input(err, "%s: %s", path, strerror(cause));
    }
    if (source->subset || source->split)
        return bad_input(err,
                         "%s: `subset` and `split` choose among the files of a folder or a Hub "
                         "data set; data.split divides rows",
                         path);
    if (!exists)
        return match_pattern(path, files, err);
    names_add(files, path);
    return OK;
}

static Status locate_pair(const DataSource *source, StringList *files, Error *err)
{
    if (!source->chosen || !source->rejected)
        return bad_input(err, "a source needs both `chosen` and `rejected`, or neither");
    if (source->subset || source->split)
        return bad_input(err, "%s: `subset` and `split` do not apply to `chosen` and `rejected`",
                         source->chosen);
    token_files_add(files, source->chosen);
    token_files_add(files, source->rejected);
    return OK;
}

Status source_locate(const DataSource *source, bool for_eval, StringList *files, Error *err)
{
    if (source->chosen || source->rejected)
        return locate_pair(source, files, err);
    if (!source->hub && !is_folder(source->path))
        return locate_files(source, files, err);
    SplitQuery query = {.name = source->hub ? source->hub : source->path,
                        .subset = source->subset,
                        .split = source->split,
                        .for_eval = for_eval,
                        .one_format = source->hub,
                        .format = source->reading.format};
    Path snapshot;
    TRY(source->hub ? hub_fetch_data(source->hub, source->revision, split_choose, &query, &snapshot,
                                     files, err)
                    : choose_in_folder(source->path, &query, files, err));
    for (int i = 0; i < files->n; i++) {
        Path path = path_join(source->hub ? snapshot.text : source->path, files->items[i]);
        free(files->items[i]);
        files->items[i] = string_copy(path.text);
    }
    return OK;
}
