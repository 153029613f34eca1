#include "actors/config/settings.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "actors/config/flatten.h"
#include "base/memory.h"

enum { MAX_ECHOED = 80 };

bool key_is_beneath(const char *key, const char *section)
{
    return starts_with(key, section) && key[strlen(section)] == '.';
}

int yaml_boolean(const char *text)
{
    static const char *const WORDS[] = {"false", "true", "no", "yes", "off", "on"};
    for (int i = 0; i < (int)LENGTH(WORDS); i++)
        if (strcasecmp(text, WORDS[i]) == 0)
            return i % 2;
    return -1;
}

static void setting_free(Setting *setting)
{
    free(setting->key);
    free(setting->where);
    json_decref(setting->variable);
    string_list_free(&setting->values);
}

void settings_free(Settings *settings)
{
    for (size_t i = 0; i < settings->n; i++)
        setting_free(&settings->items[i]);
    free(settings->items);
    *settings = (Settings){0};
}

const Setting *settings_find(const Settings *settings, const char *key)
{
    for (size_t i = 0; i < settings->n; i++)
        if (string_is(settings->items[i].key, key) && settings->items[i].shape != SHAPE_NULL)
            return &settings->items[i];
    return NULL;
}

static bool is_replaced(const Setting *old, const Settings *newer)
{
    for (const Setting *setting = newer->items; setting < newer->items + newer->n; setting++)
        if (setting->shape != SHAPE_EMPTY_MAP &&
            (string_is(old->key, setting->key) || key_is_beneath(old->key, setting->key)))
            return true;
    return false;
}

/* Empties `newer`. */
static void overlay(Settings *settings, Settings *newer)
{
    if (newer->n == 0)
        return;
    settings->n_layers++;
    for (size_t i = 0; i < newer->n; i++)
        newer->items[i].layer = settings->n_layers;
    size_t n = 0;
    for (size_t i = 0; i < settings->n; i++) {
        if (is_replaced(&settings->items[i], newer))
            setting_free(&settings->items[i]);
        else
            settings->items[n++] = settings->items[i];
    }
    settings->n = n + newer->n;
    RESERVE(settings->items, settings->capacity, settings->n);
    memcpy(settings->items + n, newer->items, newer->n * sizeof *newer->items);
    newer->n = 0;
}

void settings_add_copy(Settings *settings, const char *key, const Setting *setting)
{
    Setting copy = {string_copy(key),
                    string_copy(setting->where),
                    setting->shape,
                    {NEW(char *, setting->values.n), setting->values.n},
                    .variable = json_incref(setting->variable)};
    for (int i = 0; i < copy.values.n; i++)
        copy.values.items[i] = string_copy(setting->values.items[i]);
    overlay(settings, &(Settings){.items = &copy, .n = 1});
}

static Status add_document(Settings *settings, const char *name, const char *key, const Text *yaml,
                           Error *err)
{
    Settings found;
    Status status = flatten(&found, name, key, yaml, err);
    if (status == OK)
        overlay(settings, &found);
    settings_free(&found);
    return status;
}

Status settings_add_yaml(Settings *settings, const char *name, const Text *yaml, Error *err)
{
    return add_document(settings, name, "", yaml, err);
}

Status settings_add_override(Settings *settings, const char *override, Error *err)
{
    const char *equals = strchr(override, '=');
    if (!equals || equals == override)
        return bad_input(err, "expected key=value, got \"%s\"", override);
    size_t length = strlen(override);
    Text name = text_from("override \"", strlen("override \""));
    text_append_lossy(&name, override, MIN(length, MAX_ECHOED));
    text_appendf(&name, "%s\"", length > MAX_ECHOED ? "..." : "");
    Text key = {0}, value = text_from(equals + 1, strlen(equals + 1));
    text_append_lossy(&key, override, (size_t)(equals - override));
    Status status = add_document(settings, name.data, key.data, &value, err);
    text_free(&value);
    text_free(&key);
    text_free(&name);
    return status;
}
