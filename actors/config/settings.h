/* YAML files and key=value overrides, flattened to dotted keys. Knows no key's meaning. */
#pragma once

#include "actors/config/config.h"

enum { MAX_CONFIG_BYTES = 1 << 20 };

typedef enum {
    SHAPE_NULL,
    SHAPE_EMPTY_MAP,
    SHAPE_SCALAR,
    SHAPE_LIST,
    SHAPE_NESTED_LIST, /* Holds maps, lists or nulls, which are not kept. */
} Shape;

typedef struct {
    char *key;
    char *where; /* "file:line", or the override. */
    Shape shape;
    StringList values; /* A scalar is one value. */
    json_t *variable;  /* The value with its types, for the keys of variables.h. */
} Setting;

/* {0} is empty. */
typedef struct {
    Setting *items;
    size_t n, capacity;
} Settings;

/* What these add replaces earlier settings of the same key; null replaces all beneath it too. */
Status settings_add_yaml(Settings *settings, const char *name, const Text *yaml, Error *err);
Status settings_add_override(Settings *settings, const char *override, Error *err);
void settings_free(Settings *settings);

const Setting *settings_find(const Settings *settings,
                             const char *key); /* NULL if unset or null. */
/* "policy.lr" is beneath "policy". */
bool key_is_beneath(const char *key, const char *section);
