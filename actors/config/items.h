/* Keys that hold a list of maps. Each item has a table and settings of its own, whose names are the
 * list's with the item's key after it, as in data.train.weight. */
#pragma once

#include "actors/config/values.h"

/* The field of a TYPE_ITEMS key starts with this layout. */
typedef struct {
    void *items;
    int n;
} ItemList;

ItemList items_of(const Key *key, const Config *config);
/* The keys of one item. The caller frees the table. */
KeyTable *item_table(const KeyTable *table, const Key *key, const Config *config, int index);
char *item_key_name(const Key *list, int index, const Key *key); /* With the index. Free it. */

/* Gives the key as many zeroed items as the settings name. */
Status items_create(const Key *key, const Settings *settings, Config *config, Error *err);
/* Free *out, which starts empty, even after a failure. */
Status item_settings(const Key *key, const Settings *settings, int index, Settings *out,
                     Error *err);
void items_free(const KeyTable *table, const Key *key, Config *config);
/* Appends YAML to a line that ends in the key's name and a colon. */
void items_format(const KeyTable *table, const Key *key, const Config *config, Text *out);
