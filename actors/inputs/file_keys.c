#include "actors/inputs/file_keys.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "actors/config/items.h"

/* A bit for each FileFormat. Megatron's files hold tokens, and have none. */
typedef unsigned Formats;

typedef struct {
    const char *pattern; /* Of the key's name. */
    Formats formats;
    const char *files;
} Reach;

static const Reach REACHES[] = {
    {"?(*.)@(header|delimiter|quotes)", 1 << FILE_CSV | 1 << FILE_TSV, "CSV and TSV files"},
    {"?(*.)sample_by", 1 << FILE_TEXT, "text files"},
    {"?(*.)@(format|field|fields.*|prompt_template)", ~0U, "files of rows"},
};

/* NULL for any other key, and for one that has its default. */
static const Reach *reach_of(const Key *key, const Config *config)
{
    const char *fallback = key_fallback(key, config);
    for (const Reach *reach = REACHES; reach < REACHES + LENGTH(REACHES); reach++)
        if (fnmatch(reach->pattern, key->name, FNM_EXTMATCH) == 0)
            return value_is(key, config, fallback ? fallback : "null") ? NULL : reach;
    return NULL;
}

static Status refuse_key(const char *name, const char *files, Error *err)
{
    return bad_input(
        err, "%s applies only to %s, and its data has none; leave it out, or set it to null", name,
        files);
}

static Formats format_of(const char *path, const ReadOptions *reading)
{
    return 1U << (reading->format ? reading->format : file_format_of(path));
}

static Formats formats_of(const StringList *files, const ReadOptions *reading)
{
    Formats formats = 0;
    for (int i = 0; i < files->n; i++) {
        if (ends_with(files->items[i], ".idx"))
            return 0;
        formats |= format_of(files->items[i], reading);
    }
    return formats;
}

/* `verdicts` has, by the name under which the user set a key, true if a file heeds it, and else
 * the files that would. */
static void judge_source(json_t *verdicts, const KeyTable *keys, const Key *list, int index,
                         Formats formats, const Config *config)
{
    for (const Key *key = keys->keys; key < keys->keys + keys->n; key++) {
        const Reach *reach = reach_of(key, config);
        if (!reach)
            continue;
        char *name = value_follows_parent(key, config) ? string_copy(key->parent->name)
                                                       : item_key_name(list, index, key);
        if (!json_is_true(json_object_get(verdicts, name)))
            json_object_set_new(verdicts, name,
                                formats & reach->formats ? json_true() : json_string(reach->files));
        free(name);
    }
}

static void judge_sources(json_t *verdicts, const KeyTable *table, const DataSources *sources,
                          const Dataset *data, const Config *config)
{
    const Key *list = key_find(table, sources->key);
    for (int i = 0; i < sources->n; i++) {
        KeyTable *keys = item_table(table, list, config, i);
        judge_source(verdicts, keys, list, i,
                     formats_of(&data->parts[i].files, &sources->items[i].reading), config);
        free(keys);
    }
}

Status check_file_keys(const RunInputs *in, const Config *config, Error *err)
{
    KeyTable *table = key_table_create(KEYS_RUN);
    json_t *verdicts = json_object(), *verdict;
    judge_sources(verdicts, table, &config->data.train, &in->train, config);
    judge_sources(verdicts, table, &config->data.eval, &in->eval, config);
    judge_sources(verdicts, table, &config->data.lm, &in->lm, config);
    Status status = OK;
    const char *name;
    json_object_foreach(verdicts, name, verdict)
    {
        if (status == OK && json_is_string(verdict))
            status = refuse_key(name, json_string_value(verdict), err);
    }
    json_decref(verdicts);
    free(table);
    return status;
}

Status check_input_keys(const Config *config, const char *input, bool has_tokens, Error *err)
{
    Formats formats = input && !has_tokens ? format_of(input, &config->data.reading) : 0;
    KeyTable *table = key_table_create(KEYS_TOKENIZE);
    Status status = OK;
    for (const Key *key = table->keys; key < table->keys + table->n && status == OK; key++) {
        const Reach *reach = reach_of(key, config);
        if (reach && !(formats & reach->formats))
            status = refuse_key(key->name, reach->files, err);
    }
    free(table);
    return status;
}
