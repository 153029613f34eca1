#include "engines/data/corpus/prefixes.h"

#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/files.h"
#include "base/memory.h"
#include "engines/data/splits.h"
#include "engines/store/listing.h"

enum { MAX_LIST_BYTES = 4 << 20, LINES_SAMPLED = 3 };
static const char BLANKS[] = " \t\r";

static bool has_token_suffix(const char *path)
{
    return ends_with(path, ".bin") || ends_with(path, ".idx");
}

static bool exists_with(const char *prefix, const char *suffix)
{
    char *path = string_format("%s%s", prefix, suffix);
    bool exists = is_file(path);
    free(path);
    return exists;
}

char *prefix_of(const char *path)
{
    bool has_suffix = has_token_suffix(path) && !exists_with(path, ".idx");
    return text_from(path, strlen(path) - (has_suffix ? 4 : 0)).data;
}

bool names_token_file(const char *path)
{
    if (is_file(path))
        return has_token_suffix(path) && !is_parquet_file(path);
    return !is_folder(path) && (exists_with(path, ".idx") || exists_with(path, ".bin"));
}

void token_files_add(StringList *files, const char *path)
{
    char *prefix = prefix_of(path);
    for (int i = 0; i < 2; i++) {
        char *file = string_format("%s%s", prefix, i ? ".idx" : ".bin");
        names_add(files, file);
        free(file);
    }
    free(prefix);
}

static void add_prefix(Prefixes *prefixes, const char *path)
{
    char *prefix = prefix_of(path);
    names_add(&prefixes->names, prefix);
    free(prefix);
}

static Status find_in_folder(Prefixes *out, const DataSource *source, bool for_eval, Error *err)
{
    StringList names = {0}, indices = {0}, chosen = {0};
    Status status = folder_list(source->path, &names, err);
    for (int i = 0; i < names.n; i++)
        if (ends_with(names.items[i], ".idx"))
            names_add(&indices, names.items[i]);
    /* With any format set, the names need no known extension. */
    SplitQuery query = {source->path, source->subset, source->split, for_eval, .format = FILE_JSON};
    if (status == OK && indices.n)
        status = split_choose(&query, source->path, &indices, &chosen, err);
    for (int i = 0; i < chosen.n; i++)
        add_prefix(out, path_join(source->path, chosen.items[i]).text);
    string_list_free(&names);
    string_list_free(&indices);
    string_list_free(&chosen);
    return status;
}

static void find_by_pattern(Prefixes *out, const char *pattern)
{
    glob_t found = {0};
    glob(pattern, GLOB_NOSORT, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        const char *path = found.gl_pathv[i];
        if (ends_with(path, ends_with(pattern, ".bin") ? ".bin" : ".idx"))
            add_prefix(out, path);
    }
    globfree(&found);
    names_sort(&out->names);
}

/* A line has `weight prefix` pairs. After a single one may come the name of its corpus. */
static bool parse_line(Prefixes *out, char *line)
{
    char *rest, *word = strtok_r(line, BLANKS, &rest);
    for (int n = 0; word && *word != '#'; n++, word = strtok_r(NULL, BLANKS, &rest)) {
        char *end, *prefix = strtok_r(NULL, BLANKS, &rest);
        double weight = strtod(word, &end);
        if (*end || !prefix)
            return n == 1 && *end && (!prefix || *prefix == '#');
        RESERVE(out->weights, out->capacity, (size_t)out->names.n + 1);
        out->weights[out->names.n] = weight;
        names_add(&out->names, prefix);
    }
    return true;
}

/* A relative prefix starts at the working directory, or failing that beside the list. */
static bool resolve(char **name, const char *list)
{
    const char *slash = strrchr(list, '/');
    char *beside = string_format("%.*s%s", slash ? (int)(slash + 1 - list) : 0, list, *name);
    const char *path = names_token_file(*name) || **name == '/' ? *name : beside;
    char *prefix = names_token_file(path) ? prefix_of(path) : NULL;
    free(beside);
    if (prefix) {
        free(*name);
        *name = prefix;
    }
    return prefix;
}

/* Whether a short line near the top ends in a Megatron prefix, as `0,3 books` or `books` does. */
static bool resembles_list(const char *text, const char *path)
{
    bool found = false;
    for (int i = 0; i < LINES_SAMPLED && !found; i++) {
        text += strspn(text, " \t\r\n");
        Text line = text_from(text, strcspn(text, "\r\n"));
        text += line.length;
        char *rest, *last = NULL, *word = strtok_r(line.data, " \t,;\"", &rest);
        int n_words = 0;
        for (; word; word = strtok_r(NULL, " \t,;\"", &rest), n_words++)
            last = word;
        char *name = string_copy(last);
        found = name && n_words <= 3 && resolve(&name, path);
        free(name);
        text_free(&line);
    }
    return found;
}

static Status parse_list(Prefixes *out, char *text, const char *path, Error *err)
{
    int n_found = 0, n_lines = 0;
    bool is_regular = true, has_fault = false;
    text += starts_with(text, "\xEF\xBB\xBF") ? 3 : 0;
    bool is_meant = resembles_list(text, path);
    for (char *line; (is_regular || n_found) && (line = strsep(&text, "\n"));) {
        int i = out->names.n;
        n_lines++;
        if (!parse_line(out, line)) {
            if (!has_fault)
                error_set(err,
                          "%s:%d: a line of a blend is `weight prefix`, as in `0.3 books`; if the "
                          "file is no blend, set `format`",
                          path, n_lines);
            is_regular = false;
            has_fault = true;
        }
        for (; i < out->names.n; i++) {
            bool exists = resolve(&out->names.items[i], path);
            bool weighs = out->weights[i] > 0 && out->weights[i] <= 1e15;
            if (!has_fault && !exists)
                error_set(err, "%s:%d: there is no %s.idx; if the file is no blend, set `format`",
                          path, n_lines, out->names.items[i]);
            else if (!has_fault && !weighs)
                error_set(err, "%s:%d: a weight must be above 0, and at most 1e15", path, n_lines);
            n_found += exists;
            has_fault |= !exists || !weighs;
        }
    }
    if (is_regular || n_found || is_meant)
        return has_fault ? BAD_INPUT : OK;
    prefixes_free(out);
    return OK;
}

/* A small text is a list if all its lines look like one's, or if it starts by naming a
 * Megatron file. */
static Status find_in_list(Prefixes *out, const char *path, Error *err)
{
    struct stat info;
    FileFormat format = file_format_of(path);
    if ((format != FILE_AUTO && format != FILE_TEXT) || stat(path, &info) != 0 ||
        !S_ISREG(info.st_mode) || info.st_size > MAX_LIST_BYTES)
        return OK;
    Text text;
    TRY(file_read(path, MAX_LIST_BYTES, &text, err));
    Status status = text.length ? parse_list(out, text.data, path, err) : OK;
    text_free(&text);
    return status;
}

Status prefixes_find(Prefixes *out, const DataSource *source, bool for_eval, Error *err)
{
    *out = (Prefixes){0};
    const char *path = source->path;
    if (!path)
        return OK;
    if (names_token_file(path))
        add_prefix(out, path);
    else if (source->reading.format)
        return OK;
    else if (is_folder(path))
        return find_in_folder(out, source, for_eval, err);
    else if (is_file(path))
        TRY(find_in_list(out, path, err));
    else
        find_by_pattern(out, path);
    if (out->names.n && (source->subset || source->split))
        return bad_input(err,
                         "%s: `subset` and `split` choose among the files of a folder or a Hub "
                         "data set; data.split divides documents",
                         path);
    return OK;
}

void prefixes_free(Prefixes *prefixes)
{
    string_list_free(&prefixes->names);
    free(prefixes->weights);
    *prefixes = (Prefixes){0};
}

Status data_file_digest(const char *path, FileDigest *out, Error *err)
{
    char *prefix = prefix_of(path);
    bool holds_ids = ends_with(path, ".bin") && exists_with(prefix, ".idx");
    free(prefix);
    return holds_ids ? file_digest_sampled(path, out, err) : file_digest(path, out, err);
}
