#include "engines/data/splits.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "base/files.h"
#include "base/log.h"
#include "base/memory.h"
#include "engines/data/card.h"
#include "engines/store/listing.h"

enum { MAX_NAMES_SHOWN = 30 };

#define FIVE_DIGITS "[0-9][0-9][0-9][0-9][0-9]"
static const char SHARD_SUFFIX[] = "-" FIVE_DIGITS "-of-" FIVE_DIGITS "*.*";

/* The data files beneath one folder, and the splits that they make. */
typedef struct {
    const SplitQuery *query;
    Path base;        /* Empty, or ends in a slash. */
    StringList files; /* Relative to `base`. */
    json_t *splits;   /* From each name to a list of files. */
    bool is_guessed, is_undivided;
} Layout;

static const char *next_part(const char *path)
{
    path += strcspn(path, "/");
    return path + (*path == '/');
}

static bool part_matches(const char *pattern, const char *path)
{
    Text wanted = text_from(pattern, strcspn(pattern, "/"));
    Text part = text_from(path, strcspn(path, "/"));
    bool matches = fnmatch(wanted.data, part.data, FNM_NOESCAPE) == 0;
    text_free(&wanted);
    text_free(&part);
    return matches;
}

/* Two stars stand for any number of folders. */
static bool path_matches(const char *pattern, const char *path)
{
    const char *after_stars = NULL, *retry = NULL;
    pattern += starts_with(pattern, "./") ? 2 : 0;
    while (*path) {
        if (string_is(pattern, "**") || starts_with(pattern, "**/")) {
            pattern = after_stars = next_part(pattern);
            retry = path;
        } else if (*pattern && part_matches(pattern, path)) {
            pattern = next_part(pattern);
            path = next_part(path);
        } else if (after_stars) {
            pattern = after_stars;
            path = retry = next_part(retry);
        } else {
            return false;
        }
    }
    return !*pattern;
}

static bool is_data(const SplitQuery *query, const char *path)
{
    static const char *const OTHERS[] = {"README*",    "LICEN[CS]E*",        "config.json",
                                         "state.json", "dataset_info*.json", "dataset_dict.json"};
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    for (size_t i = 0; i < LENGTH(OTHERS); i++)
        if (fnmatch(OTHERS[i], name, 0) == 0)
            return false;
    const char *special = starts_with(path, "__") ? path : strstr(path, "/__");
    return !(special && special < slash) && (query->format || file_format_of(name));
}

static void add_to_split(Layout *layout, const char *split, const char *file)
{
    if (!json_object_get(layout->splits, split))
        json_object_set_new_nocheck(layout->splits, split, json_array());
    json_array_append_new(json_object_get(layout->splits, split), json_string_nocheck(file));
}

/* `patterns` is a string, or a list of them. */
static void add_matches(Layout *layout, const char *split, const json_t *patterns)
{
    for (size_t k = 0; split && k < MAX(json_array_size(patterns), 1); k++) {
        const char *pattern =
            json_string_value(json_is_array(patterns) ? json_array_get(patterns, k) : patterns);
        for (int i = 0; pattern && i < layout->files.n; i++)
            if (path_matches(pattern, layout->files.items[i]))
                add_to_split(layout, split, layout->files.items[i]);
    }
}

static void divide_as_stated(Layout *layout, json_t *data_files)
{
    const char *split;
    json_t *entry;
    add_matches(layout, "train", data_files);
    json_object_foreach(data_files, split, entry) add_matches(layout, split, entry);
    for (size_t i = 0; (entry = json_array_get(data_files, i)); i++)
        add_matches(layout, json_member_string(entry, "split"), json_object_get(entry, "path"));
}

/* As in data/train-00000-of-00002.parquet. */
static void divide_by_shards(Layout *layout)
{
    for (int i = 0; i < layout->files.n; i++) {
        const char *file = layout->files.items[i], *name = next_part(file);
        size_t length = strcspn(name, "-/");
        if (!starts_with(file, "data/") || fnmatch(SHARD_SUFFIX, name + length, FNM_PATHNAME))
            continue;
        Text split = text_from(name, length);
        add_to_split(layout, split.data, file);
        text_free(&split);
    }
}

static bool has_word(const char *start, const char *end, const char *word)
{
    static const char SEPARATORS[] = "-._ 0123456789/";
    for (const char *at = start; (at = strstr(at, word)) && at < end; at++)
        if ((at == start || strchr(SEPARATORS, at[-1])) && strchr(SEPARATORS, at[strlen(word)]))
            return true;
    return false;
}

static void divide_by_words(Layout *layout, bool of_folders)
{
    static const char *const WORDS[][4] = {{"train", "training"},
                                           {"validation", "valid", "dev", "val"},
                                           {"test", "testing", "eval", "evaluation"}};
    for (size_t split = 0; split < LENGTH(WORDS); split++) {
        for (int i = 0; i < layout->files.n; i++) {
            const char *file = layout->files.items[i], *slash = strrchr(file, '/');
            const char *name = slash ? slash + 1 : file;
            bool found = false;
            for (size_t k = 0; k < LENGTH(WORDS[0]) && WORDS[split][k]; k++)
                found |= of_folders ? has_word(file, name, WORDS[split][k])
                                    : has_word(name, strchr(name, '\0'), WORDS[split][k]);
            if (found)
                add_to_split(layout, WORDS[split][0], file);
        }
    }
}

/* The first rule that finds any split decides. */
static void divide_by_names(Layout *layout)
{
    layout->is_guessed = true;
    divide_by_shards(layout);
    if (!json_object_size(layout->splits))
        divide_by_words(layout, true);
    if (!json_object_size(layout->splits))
        divide_by_words(layout, false);
    layout->is_undivided = !json_object_size(layout->splits);
    for (int i = 0; layout->is_undivided && i < layout->files.n; i++)
        add_to_split(layout, "train", layout->files.items[i]);
}

static void list_name(Text *list, size_t index, const char *name)
{
    if (index <= MAX_NAMES_SHOWN)
        text_appendf(list, "%s%s", index ? ", " : "", index < MAX_NAMES_SHOWN ? name : "...");
}

static Status find_subset(const SplitQuery *query, const json_t *subsets, json_t **out, Error *err)
{
    Text known = text_from("", 0);
    for (size_t i = 0; i < json_array_size(subsets); i++) {
        json_t *subset = json_array_get(subsets, i);
        const char *name = json_member_string(subset, "config_name");
        const char *flag = json_member_string(subset, "default");
        bool is_default = json_array_size(subsets) == 1 || string_is(name, "default") ||
                          (flag && strcasecmp(flag, "true") == 0);
        if (query->subset ? string_is(name, query->subset) : is_default)
            *out = subset;
        list_name(&known, i, name ? name : "");
    }
    Status status = OK;
    if (!*out && json_array_size(subsets))
        status = bad_input(err, "%s has no %s%s; set `subset` to one of %s", query->name,
                           query->subset ? "subset " : "default subset",
                           query->subset ? query->subset : "", known.data);
    text_free(&known);
    return status;
}

static Status divide(Layout *layout, const json_t *subsets, const StringList *names, Error *err)
{
    const SplitQuery *query = layout->query;
    json_t *subset = NULL;
    TRY(find_subset(query, subsets, &subset, err));
    const char *base = subset ? json_member_string(subset, "data_dir")
                       : string_is(query->subset, "default") ? NULL
                                                             : query->subset;
    if (base && *base && !string_is(base, "."))
        layout->base = path_join(base + (starts_with(base, "./") ? 2 : 0), "");
    for (int i = 0; i < names->n; i++)
        if (starts_with(names->items[i], layout->base.text) && is_data(query, names->items[i]))
            names_add(&layout->files, names->items[i] + strlen(layout->base.text));
    if (!layout->files.n)
        return bad_input(err, "%s has no JSON, CSV, TSV, text or Parquet files%s%s", query->name,
                         base ? " in " : "", layout->base.text);
    json_t *data_files = json_object_get(subset, "data_files");
    if (data_files)
        divide_as_stated(layout, data_files);
    else
        divide_by_names(layout);
    return OK;
}

static Status find_split(const Layout *layout, const json_t **files, Error *err)
{
    const SplitQuery *query = layout->query;
    const char *wanted = query->split ? query->split : "train", *name;
    if (!query->split && query->for_eval && !layout->is_undivided)
        wanted = json_object_get(layout->splits, "validation") ? "validation" : "test";
    if ((*files = json_object_get(layout->splits, wanted)))
        return OK;
    Text known = {0};
    size_t n = 0;
    json_t *other;
    json_object_foreach(layout->splits, name, other) list_name(&known, n++, name);
    error_set(err, "%s has no split %s; %s%s%s", query->name, wanted,
              n ? "set `split` to one of " : "its README.md names no file that can be read",
              n ? known.data : "",
              strchr(wanted, '[') ? ", and take a part with `max_rows` or data.split" : "");
    text_free(&known);
    return BAD_INPUT;
}

/* A file that no split has is likely a surprise. */
static void warn_of_strays(const Layout *layout)
{
    json_t *placed = json_object(), *files;
    const char *split;
    json_object_foreach(layout->splits, split, files)
    {
        for (size_t i = 0; i < json_array_size(files); i++)
            json_object_set_new_nocheck(placed, json_string_value(json_array_get(files, i)),
                                        json_null());
    }
    Text strays = {0};
    for (int i = 0, n = 0; i < layout->files.n; i++)
        if (!json_object_get(placed, layout->files.items[i]))
            list_name(&strays, (size_t)n++, layout->files.items[i]);
    if (strays.length)
        log_warning("%s: not read, as other files are named after splits and these are not: %s",
                    layout->query->name, strays.data);
    text_free(&strays);
    json_decref(placed);
}

/* Beside other formats, text files are taken for notes. */
static void keep_formats(const Layout *layout, const json_t *files, StringList *chosen)
{
    static const FileFormat BY_RANK[] = {FILE_PARQUET, FILE_JSON, FILE_CSV,
                                         FILE_TSV,     FILE_TEXT, FILE_AUTO};
    const SplitQuery *query = layout->query;
    size_t n = json_array_size(files), counts[FILE_PARQUET + 1] = {0}, n_left = 0;
    for (size_t i = 0; i < n; i++)
        counts[file_format_of(json_string_value(json_array_get(files, i)))]++;
    FileFormat commonest = BY_RANK[0];
    for (size_t k = 1; k < LENGTH(BY_RANK); k++)
        commonest = counts[BY_RANK[k]] > counts[commonest] ? BY_RANK[k] : commonest;
    commonest = query->format && counts[query->format] ? query->format : commonest;
    bool only_commonest = query->one_format || query->format;
    Text left = {0};
    for (size_t i = 0; i < n; i++) {
        const char *file = json_string_value(json_array_get(files, i));
        FileFormat format = file_format_of(file);
        char *path = string_format("%s%s", layout->base.text, file);
        if (format == commonest || (!only_commonest && format != FILE_TEXT && format != FILE_AUTO))
            names_add(chosen, path);
        else
            list_name(&left, n_left++, path);
        free(path);
    }
    if (n_left)
        log_warning("%s: not read, being of another format than the rest: %s", query->name,
                    left.data);
    text_free(&left);
}

Status split_choose(const void *context, const char *folder, const StringList *names,
                    StringList *chosen, Error *err)
{
    json_t *subsets;
    TRY(card_read_subsets(folder, &subsets, err));
    Layout layout = {.query = context, .splits = json_object()};
    const json_t *files;
    Status status = divide(&layout, subsets, names, err);
    if (status == OK)
        status = find_split(&layout, &files, err);
    if (status == OK && layout.is_guessed)
        warn_of_strays(&layout);
    if (status == OK)
        keep_formats(&layout, files, chosen);
    string_list_free(&layout.files);
    json_decref(layout.splits);
    json_decref(subsets);
    return status;
}
