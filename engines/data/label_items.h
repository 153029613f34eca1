/* What reading labels and inferring their set share. */
#pragma once

#include <string.h>

#include "engines/data/json_values.h"
#include "engines/data/labels.h"
#include "engines/text/options.h"

enum { MAX_LABELS = 10000 };

/* A label is one item or a list of them. */
static inline size_t n_items(const json_t *label)
{
    return json_is_array(label) ? json_array_size(label) : 1;
}

static inline const json_t *item_at(const json_t *label, size_t i)
{
    return json_is_array(label) ? json_array_get(label, i) : label;
}

static inline Text item_name(const json_t *item)
{
    if (!json_is_string(item))
        return json_serialized(item);
    Slice name = slice_trimmed(json_slice(item));
    return text_from(name.bytes, name.length);
}

static inline int index_of(const StringList *names, const char *name)
{
    for (int i = 0; i < names->n; i++)
        if (string_is(names->items[i], name))
            return i;
    return -1;
}

/* Among such names, a number would be ambiguous as an index. */
static inline bool has_numeric_name(const StringList *names)
{
    for (int i = 0; i < names->n; i++)
        if (!names->items[i][strspn(names->items[i], "+-.0123456789")])
            return true;
    return false;
}

Status label_set_check(const LabelSet *set, const json_t *label, const char *where, Error *err);
