#include "actors/config/items.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

enum { NO_INDEX = -1 };

ItemList items_of(const Key *key, const Config *config)
{
    ItemList list;
    memcpy(&list, field_of(key, config), sizeof list);
    return list;
}

KeyTable *item_table(const KeyTable *table, const Key *key, const Config *config, int index)
{
    char *items = items_of(key, config).items;
    return key_table_for_item(table, key, items + (size_t)index * key->spec->items->size);
}

char *item_key_name(const Key *list, int index, const Key *key)
{
    return string_format("%s.%d%s", list->name, index, key->name + strlen(list->name));
}

/* For a setting at or beneath the key: the item that it names, and its name within the item. A
 * value where a map could be is the item's first key. */
static const char *split_name(const Key *key, const Setting *setting, long *index)
{
    char *rest = setting->key + strlen(key->name);
    *index = NO_INDEX;
    if (*rest && isdigit((unsigned char)rest[1]) &&
        strchr(".", rest[1 + strspn(rest + 1, "0123456789")]))
        *index = strtol(rest + 1, &rest, 10);
    return *rest ? rest + 1 : key->spec->items->one_of[0];
}

static bool is_within(const Key *key, const Setting *setting)
{
    return key_is_beneath(setting->key, key->name) || string_is(setting->key, key->name);
}

static bool is_a_list(const Setting *setting)
{
    return setting->shape == SHAPE_LIST || setting->shape == SHAPE_NESTED_LIST;
}

static bool names_an_item(const Key *key, const char *name)
{
    for (const char *const *word = key->spec->items->one_of; *word; word++)
        if (string_is(*word, name))
            return true;
    return false;
}

/* An override such as data.train.hub=NAME replaces a list, or an item of another kind, entirely. */
static int first_layer(const Key *key, const Settings *settings)
{
    int layer = 0;
    const Setting *latest = NULL;
    const char *kind = NULL; /* NULL for a list. */
    for (const Setting *at = settings->items; at < settings->items + settings->n; at++) {
        long index = 0;
        const char *name = is_within(key, at) ? split_name(key, at, &index) : NULL;
        if (index != NO_INDEX || at->shape == SHAPE_NULL || at->shape == SHAPE_EMPTY_MAP ||
            !names_an_item(key, name))
            continue;
        if (latest && latest->layer < at->layer && !string_is(kind, name))
            layer = at->layer;
        latest = at;
        kind = is_a_list(at) ? NULL : name;
    }
    return layer;
}

static bool applies(const Key *key, const Setting *setting, int layer)
{
    bool is_whole = string_is(setting->key, key->name);
    return is_within(key, setting) && setting->layer >= layer &&
           !(is_whole && setting->shape != SHAPE_SCALAR);
}

static Status check_place(const Key *key, const Setting *setting, int n, Error *err)
{
    long index;
    const char *name = split_name(key, setting, &index);
    if (index >= n)
        return bad_input(err, "%s: %s has no item %ld; its %d count from 0", setting->where,
                         key->name, index, n);
    if (index == NO_INDEX && n > 1)
        return bad_input(err, "%s: %s has %d items; say which, as in %s.0.%s", setting->where,
                         key->name, n, key->name, name);
    return OK;
}

Status items_create(const Key *key, const Settings *settings, Config *config, Error *err)
{
    int layer = first_layer(key, settings), n = 0;
    const Setting *whole = settings_find(settings, key->name);
    bool is_listed = whole && is_a_list(whole) && whole->layer >= layer;
    if (is_listed && (n = whole->n_items) > MAX_LIST_ITEMS)
        return bad_input(err, "%s: %s has more than the limit of %d items", whole->where, key->name,
                         MAX_LIST_ITEMS);
    for (const Setting *at = settings->items; at < settings->items + settings->n; at++) {
        if (!applies(key, at, layer) || at->shape == SHAPE_NULL)
            continue;
        n = MAX(n, 1);
        TRY(check_place(key, at, n, err));
    }
    ItemList *list = field_of(key, config);
    list->items = n ? alloc_zeroed((size_t)n, key->spec->items->size) : NULL;
    list->n = n;
    return OK;
}

static Status check_kind(const Key *key, const Settings *item, const char *where, Error *err)
{
    const ItemSpec *spec = key->spec->items;
    Text names = {0};
    int n_set = 0;
    for (const char *const *word = spec->one_of; *word; word++) {
        char *name = string_format("%s.%s", key->name, *word);
        n_set += settings_find(item, name) != NULL;
        text_appendf(&names, "%s%s", !names.length ? "" : word[1] ? ", " : " and ", *word);
        free(name);
    }
    Status status = n_set == 1 ? OK
                               : bad_input(err, "%s: each %s of %s needs exactly one of %s", where,
                                           spec->noun, key->name, names.data);
    text_free(&names);
    return status;
}

Status item_settings(const Key *key, const Settings *settings, int index, Settings *out, Error *err)
{
    int layer = first_layer(key, settings);
    const char *where = NULL;
    for (const Setting *at = settings->items; at < settings->items + settings->n; at++) {
        long named;
        if (!applies(key, at, layer))
            continue;
        const char *name = split_name(key, at, &named);
        if (named != index && named != NO_INDEX)
            continue;
        char *full = string_format("%s.%s", key->name, name);
        settings_add_copy(out, full, at);
        free(full);
        where = at->where;
    }
    return check_kind(key, out, where ? where : key->name, err);
}

void items_free(const KeyTable *table, const Key *key, Config *config)
{
    ItemList list = items_of(key, config);
    for (int i = 0; i < list.n; i++) {
        KeyTable *keys = item_table(table, key, config, i);
        for (int k = 0; k < keys->n; k++)
            value_free(&keys->keys[k], config);
        free(keys);
    }
    free(list.items);
    memset(field_of(key, config), 0, sizeof list);
}

/* Leaves out what is not set, and what follows the key that gives the default. */
static int format_item(const KeyTable *keys, size_t prefix, const Config *config, Text *out)
{
    int n = 0;
    for (const Key *key = keys->keys; key < keys->keys + keys->n; key++) {
        bool is_implied =
            key->parent ? value_follows_parent(key, config) : value_is(key, config, "null");
        if (is_implied || !value_is_used(key, config))
            continue;
        text_appendf(out, "%s%s: ", n++ ? ", " : "", key->name + prefix);
        value_format(key, config, out);
    }
    return n;
}

void items_format(const KeyTable *table, const Key *key, const Config *config, Text *out)
{
    ItemList list = items_of(key, config);
    const char *first = key->spec->items->one_of[0];
    int indent = 2;
    for (const char *dot = key->name; (dot = strchr(dot, '.')); dot++)
        indent += 2;
    text_appendf(out, "%s", list.n ? "" : " null");
    for (int i = 0; i < list.n; i++) {
        KeyTable *keys = item_table(table, key, config, i);
        Text item = text_from("", 0);
        bool is_bare = format_item(keys, strlen(key->name) + 1, config, &item) == 1 &&
                       starts_with(item.data, first) && item.data[strlen(first)] == ':';
        if (is_bare && list.n == 1)
            text_appendf(out, "%s", item.data + strlen(first) + 1);
        else
            text_appendf(out, "\n%*s- {%s}", indent, "", item.data);
        text_free(&item);
        free(keys);
    }
}
