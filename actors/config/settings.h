/* What YAML files and key=value overrides set, by dotted key, later ones over earlier. Knows no
 * key's meaning. */
#pragma once

#include "actors/config/config.h"

enum { MAX_CONFIG_BYTES = 1 << 20, MAX_LIST_ITEMS = 256 };

typedef enum {
    SHAPE_NULL,
    SHAPE_EMPTY_MAP,
    SHAPE_SCALAR,
    SHAPE_LIST,
    SHAPE_NESTED_LIST, /* Holds maps, lists or nulls, which `values` lacks. */
} Shape;

typedef struct {
    char *key;
    char *where; /* "file:line", or the override. */
    Shape shape;
    StringList values; /* A scalar is one value. */
    int n_items;  /* Of a list. Each is also a setting, or several, beneath "key.0", "key.1"... */
    bool in_list; /* It is one of those. */
    int layer;    /* Later files and overrides have higher ones. */
    json_t *variable; /* The value with its types, for the keys of variables.h. */
} Setting;

/* {0} is empty. */
typedef struct {
    Setting *items;
    size_t n, capacity;
    int n_layers;
} Settings;

/* What these add replaces earlier settings of the same key; all but a map replace what is beneath
 * it too. */
Status settings_add_yaml(Settings *settings, const char *name, const Text *yaml, Error *err);
Status settings_add_override(Settings *settings, const char *override, Error *err);
void settings_add_copy(Settings *settings, const char *key, const Setting *setting);
void settings_free(Settings *settings);

const Setting *settings_find(const Settings *settings,
                             const char *key); /* NULL if unset or null. */
/* "policy.lr" is beneath "policy". */
bool key_is_beneath(const char *key, const char *section);
int yaml_boolean(const char *text); /* 1 or 0 for any of their spellings, else -1. */
