#include "actors/inputs/file_keys.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "actors/config/items.h"
#include "base/log.h"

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

/* What becomes of a key. Of the sources that it covers, the last in this order counts. */
typedef enum { OVERRIDDEN, NO_SUCH_FILE, REPLACED_BY_TEMPLATE, HEEDED } Verdict;

/* One source of a run, or a command's input. */
typedef struct {
    Formats formats;
    const char *replaced; /* The pattern of the fields that its template leaves unread, or NULL. */
    const Key *list;      /* NULL for a command. */
    int index;
} Files;

static bool matches(const char *pattern, const char *name)
{
    return pattern && fnmatch(pattern, name, FNM_EXTMATCH) == 0;
}

static const Reach *reach_of(const char *name) /* NULL for any other key. */
{
    for (const Reach *reach = REACHES; reach < REACHES + LENGTH(REACHES); reach++)
        if (matches(reach->pattern, name))
            return reach;
    return NULL;
}

static Formats formats_of(const StringList *files, const ReadOptions *reading)
{
    Formats formats = 0;
    for (int i = 0; i < files->n; i++) {
        if (ends_with(files->items[i], ".idx"))
            return 0;
        formats |= 1U << file_format_chosen(reading->format, files->items[i]);
    }
    return formats;
}

/* `verdicts` goes by the name under which the user set a key. */
static void record(json_t *verdicts, const char *name, Verdict verdict)
{
    if (verdict >= json_integer_value(json_object_get(verdicts, name)))
        json_object_set_new(verdicts, name, json_integer(verdict));
}

static void judge_key(json_t *verdicts, const Key *key, const Files *files, const Config *config)
{
    const Reach *reach = reach_of(key->name);
    if (reach && key->parent && !value_is_default(key->parent, config))
        record(verdicts, key->parent->name, OVERRIDDEN);
    if (!reach || value_is_default(key, config))
        return;
    char *name = value_follows_parent(key, config) ? string_copy(key->parent->name)
                 : files->list                     ? item_key_name(files->list, files->index, key)
                                                   : string_copy(key->name);
    record(verdicts, name,
           !(files->formats & reach->formats)    ? NO_SUCH_FILE
           : matches(files->replaced, key->name) ? REPLACED_BY_TEMPLATE
                                                 : HEEDED);
    free(name);
}

/* Frees the keys. */
static void judge_keys(json_t *verdicts, KeyTable *keys, const Files *files, const Config *config)
{
    for (const Key *key = keys->keys; key < keys->keys + keys->n; key++)
        judge_key(verdicts, key, files, config);
    free(keys);
}

static Status announce_verdict(const char *name, Verdict verdict, Error *err)
{
    if (verdict == NO_SUCH_FILE)
        return bad_input(
            err, "%s applies only to %s, and its data has none; leave it out, or set it to null",
            name, reach_of(name)->files);
    if (verdict == OVERRIDDEN)
        log_warning("%s is not used, as each source has its own; set it there", name);
    if (verdict == REPLACED_BY_TEMPLATE)
        log_warning("%s is not used, as prompt_template takes its place", name);
    return OK;
}

/* Takes the verdicts. */
static Status announce(json_t *verdicts, Error *err)
{
    Status status = OK;
    const char *name;
    json_t *verdict;
    json_object_foreach(verdicts, name, verdict)
    {
        if (status == OK)
            status = announce_verdict(name, (Verdict)json_integer_value(verdict), err);
    }
    json_decref(verdicts);
    return status;
}

Status check_file_keys(const RunInputs *in, const Config *config, Error *err)
{
    const DataSources *lists[] = {&config->data.train, &config->data.eval, &config->data.lm};
    const Dataset *sets[] = {&in->train, &in->eval, &in->lm};
    bool reads_texts = in->corpus.train || config->algorithm == ALGORITHM_CLASSIFY;
    const char *replaced = reads_texts ? "*.fields.text" : "*.fields.@(prompt|messages)";
    KeyTable *table = key_table_create(KEYS_RUN);
    json_t *verdicts = json_object();
    for (size_t k = 0; k < LENGTH(lists); k++) {
        const Key *list = key_find(table, lists[k]->key);
        for (int i = 0; i < lists[k]->n; i++) {
            const DataSource *source = &lists[k]->items[i];
            Files files = {formats_of(&sets[k]->parts[i].files, &source->reading),
                           source->prompt_template ? replaced : NULL, list, i};
            judge_keys(verdicts, item_table(table, list, config, i), &files, config);
        }
    }
    free(table);
    return announce(verdicts, err);
}

Status check_input_keys(const Config *config, const char *input, bool has_tokens, Error *err)
{
    Files files = {0};
    if (input && !has_tokens)
        files.formats = 1U << file_format_chosen(config->data.reading.format, input);
    json_t *verdicts = json_object();
    judge_keys(verdicts, key_table_create(KEYS_TOKENIZE), &files, config);
    return announce(verdicts, err);
}
