/* The config, as a library caller reads it. */
#include <stdlib.h>
#include <string.h>

#include "actors/config/values.h"
#include "actors/library/session.h"
#include "base/log.h"

static const char ARGS[] = "custom.args";

static json_t *parse_args(const Config *config)
{
    return json_loads(config->custom.args ? config->custom.args : "{}", 0, NULL);
}

/* A list or a map is given as JSON. */
static json_t *read_arg(const Config *config, const char *path)
{
    json_t *args = parse_args(config), *value = args;
    char *names = string_copy(path), *rest = names;
    while (value && rest)
        value = json_object_get(value, strsep(&rest, "."));
    char *dump = value && !json_is_null(value) && !json_is_string(value)
                     ? json_dumps(value, JSON_ENCODE_ANY)
                     : NULL;
    json_t *text = dump ? json_string(dump) : value ? json_incref(value) : json_null();
    free(dump);
    free(names);
    json_decref(args);
    return text;
}

static json_t *format_key(const Key *key, const Config *config)
{
    if (key->spec->type == TYPE_STRING || key->spec->type == TYPE_PATH) {
        const char *string = *(char **)field_of(key, config);
        return string ? json_string_nocheck(string) : json_null();
    }
    Text yaml = {0};
    value_format(key, config, &yaml);
    json_t *text = string_is(yaml.data, "null") ? json_null() : json_string_nocheck(yaml.data);
    text_free(&yaml);
    return text;
}

static Status read_key(const Config *config, const char *name, json_t **text, Error *err)
{
    KeyTable *table = key_table_create(KEYS_RUN);
    const Key *key = key_find(table, name);
    bool is_readable = key && key->spec->type != TYPE_ITEMS && value_is_used(key, config);
    if (is_readable)
        *text = format_key(key, config);
    free(table);
    if (!is_readable)
        return bad_input(err,
                         "%s is not a single value that this run uses; an algorithm's own "
                         "settings go under %s",
                         name, ARGS);
    return OK;
}

/* *text is NULL if the key is not set. */
static Status read_setting(troupe_run *handle, const char *key, const char **text)
{
    const Config *config = handle->run->config;
    json_t *known = handle->session->read_settings;
    if (!key)
        return bad_input(&handle->err, "the key is NULL");
    json_t *value = json_object_get(known, key);
    if (!value) {
        if (key_is_beneath(key, ARGS))
            value = read_arg(config, key + strlen(ARGS) + 1);
        else
            TRY(read_key(config, key, &value, &handle->err));
        json_object_set_new_nocheck(known, key, value);
    }
    *text = json_string_value(value);
    return OK;
}

const char *troupe_string(troupe_run *run, const char *key, const char *fallback)
{
    const char *text = NULL;
    IN_RUN(run, read_setting(run, key, &text));
    return text ? text : fallback;
}

static Status read_number(troupe_run *handle, const char *key, double *number)
{
    const char *text;
    TRY(read_setting(handle, key, &text));
    if (!text)
        return OK;
    bool is_true = string_is(text, "true"), is_flag = is_true || string_is(text, "false");
    char *end;
    double value = strtod(text, &end);
    if (!is_flag && (end == text || *end))
        return bad_input(&handle->err, "%s must be a number, not %s", key, text);
    *number = is_flag ? is_true : value;
    return OK;
}

double troupe_number(troupe_run *run, const char *key, double fallback)
{
    IN_RUN(run, read_number(run, key, &fallback));
    return fallback;
}

static bool was_read(const Session *session, const char *key)
{
    const char *read;
    json_t *text;
    json_object_foreach(session->read_settings, read, text)
    {
        if (string_is(read, ARGS) || string_is(read, key) || key_is_beneath(read, key))
            return true;
    }
    return false;
}

void warn_of_unread_args(const Session *session)
{
    json_t *args = parse_args(&session->config), *value;
    const char *name;
    json_object_foreach(args, name, value)
    {
        char *key = string_format("%s.%s", ARGS, name);
        if (!was_read(session, key))
            log_warning("%s is not used: the program never read it", key);
        free(key);
    }
    json_decref(args);
}
