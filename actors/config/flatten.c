#include "actors/config/flatten.h"

#include <strings.h>

#include "actors/config/document.h"
#include "actors/config/variables.h"
#include "base/log.h"
#include "base/memory.h"

enum { MAX_KEY_BYTES = 200 };

typedef struct {
    yaml_document_t document;
    const char *name;
    bool has_lines, in_list;
    size_t n_nodes, n_bytes; /* With aliases expanded. */
    Settings found;
} Flattener;

/* The keys that one map has had so far, its merged maps' included. */
typedef struct {
    const char **names;
    size_t n, capacity;
} SeenKeys;

static char *place(const Flattener *flattener, size_t line)
{
    return flattener->has_lines ? string_format("%s:%zu", flattener->name, line)
                                : string_copy(flattener->name);
}

static Status locate(const Flattener *flattener, size_t line, Error *err)
{
    char *where = place(flattener, line);
    error_prefix(err, "%s", where);
    free(where);
    return BAD_INPUT;
}

#define refuse(flattener, node, err, ...) \
    (error_set(err, __VA_ARGS__), locate(flattener, (node)->start_mark.line + 1, err), BAD_INPUT)

static const char *scalar_text(const yaml_node_t *node)
{
    return (const char *)node->data.scalar.value;
}

static bool is_plain(const yaml_node_t *node)
{
    return node->type == YAML_SCALAR_NODE && node->data.scalar.style == YAML_PLAIN_SCALAR_STYLE;
}

static bool is_null(const yaml_node_t *node)
{
    return is_plain(node) && (!scalar_text(node)[0] || string_is(scalar_text(node), "~") ||
                              strcasecmp(scalar_text(node), "null") == 0);
}

/* Every node is fetched here, so aliases cannot multiply the work. */
static Status fetch(Flattener *flattener, int index, const yaml_node_t **out, Error *err)
{
    const yaml_node_t *node = *out = yaml_document_get_node(&flattener->document, index);
    bool is_scalar = node->type == YAML_SCALAR_NODE;
    flattener->n_bytes += is_scalar ? node->data.scalar.length : 0;
    if (++flattener->n_nodes > MAX_YAML_NODES || flattener->n_bytes > MAX_CONFIG_BYTES)
        return refuse(flattener, node, err, "expands past the limit of %d values or %d bytes",
                      MAX_YAML_NODES, MAX_CONFIG_BYTES);
    if (!starts_with((const char *)node->tag, "tag:yaml.org,2002:"))
        return refuse(flattener, node, err,
                      "the YAML tag %s is not supported; quote text that starts with !", node->tag);
    if (is_scalar && strlen(scalar_text(node)) != node->data.scalar.length)
        return refuse(flattener, node, err, "text in a config cannot hold a NUL character");
    return OK;
}

static void set_scalar(Setting *setting, const char *text)
{
    string_list_free(&setting->values);
    setting->shape = SHAPE_SCALAR;
    setting->values = (StringList){.items = NEW(char *, 1), .n = 1};
    setting->values.items[0] = string_copy(text);
}

static Status read_list(Flattener *flattener, const yaml_node_t *list, Setting *setting, Error *err)
{
    const yaml_node_item_t *items = list->data.sequence.items.start;
    size_t n = (size_t)(list->data.sequence.items.top - items);
    setting->shape = SHAPE_LIST;
    setting->n_items = (int)n;
    setting->values.items = NEW(char *, n);
    for (size_t i = 0; i < n; i++) {
        const yaml_node_t *item;
        TRY(fetch(flattener, items[i], &item, err));
        if (item->type == YAML_SCALAR_NODE && !is_null(item))
            setting->values.items[setting->values.n++] = string_copy(scalar_text(item));
        else
            setting->shape = SHAPE_NESTED_LIST;
    }
    return OK;
}

static Setting *append_setting(Flattener *flattener, const char *key, size_t line)
{
    Settings *found = &flattener->found;
    RESERVE(found->items, found->capacity, found->n + 1);
    found->items[found->n] = (Setting){
        .key = string_copy(key), .where = place(flattener, line), .in_list = flattener->in_list};
    return &found->items[found->n++];
}

/* NOLINTNEXTLINE(misc-no-recursion): the depth is capped. */
static Status read_variable(Flattener *flattener, const yaml_node_t *node, int depth, json_t **out,
                            Error *err)
{
    if (node->type == YAML_SCALAR_NODE) {
        *out =
            is_null(node) ? json_null() : variable_from_scalar(scalar_text(node), is_plain(node));
        return OK;
    }
    if (depth > MAX_YAML_DEPTH)
        return refuse(flattener, node, err, "nested deeper than the limit of %d levels",
                      MAX_YAML_DEPTH);
    bool is_map = node->type == YAML_MAPPING_NODE;
    const yaml_node_pair_t *pairs = node->data.mapping.pairs.start;
    const yaml_node_item_t *items = node->data.sequence.items.start;
    ptrdiff_t n =
        is_map ? node->data.mapping.pairs.top - pairs : node->data.sequence.items.top - items;
    *out = is_map ? json_object() : json_array();
    for (ptrdiff_t i = 0; i < n; i++) {
        const yaml_node_t *name = NULL, *item;
        if (is_map)
            TRY(fetch(flattener, pairs[i].key, &name, err));
        if (name && name->type != YAML_SCALAR_NODE)
            return refuse(flattener, name, err, "a key must be a name");
        TRY(fetch(flattener, is_map ? pairs[i].value : items[i], &item, err));
        json_t *value = NULL;
        Status status = read_variable(flattener, item, depth + 1, &value, err);
        if (name)
            json_object_set_new(*out, scalar_text(name), value);
        else
            json_array_append_new(*out, value);
        TRY(status);
    }
    return OK;
}

/* As word processors write them. */
static bool is_in_curly_quotes(const yaml_node_t *node)
{
    const char *text = is_plain(node) ? scalar_text(node) : "";
    return (starts_with(text, "\u201C") && ends_with(text, "\u201D")) ||
           (starts_with(text, "\u2018") && ends_with(text, "\u2019"));
}

static Status add_leaf(Flattener *flattener, const char *key, const yaml_node_t *at,
                       const yaml_node_t *value, Error *err)
{
    const Settings *found = &flattener->found;
    for (size_t i = 0; i < found->n; i++)
        if (string_is(found->items[i].key, key))
            return refuse(flattener, at, err, "%s is set twice, first at %s", key,
                          found->items[i].where);
    Setting *setting = append_setting(flattener, key, at->start_mark.line + 1);
    if (is_in_curly_quotes(value))
        log_warning("%s: the curly quotes are part of %s; YAML's quotes are straight",
                    setting->where, key);
    if (is_variable(key) && !is_null(value))
        TRY(read_variable(flattener, value, 0, &setting->variable, err));
    if (value->type == YAML_SEQUENCE_NODE)
        return read_list(flattener, value, setting, err);
    if (value->type == YAML_MAPPING_NODE)
        setting->shape = SHAPE_EMPTY_MAP;
    else if (!is_null(value))
        set_scalar(setting, scalar_text(value));
    return OK;
}

static size_t seen_index(const SeenKeys *seen, const char *name)
{
    size_t i = 0;
    while (i < seen->n && !string_is(seen->names[i], name))
        i++;
    return i;
}

/* NOLINTBEGIN(misc-no-recursion): add_map caps the depth. */
static Status add_map(Flattener *flattener, const char *section, const yaml_node_t *map,
                      SeenKeys *seen, int depth, Error *err);

static Status add_value(Flattener *flattener, const char *key, const yaml_node_t *at,
                        const yaml_node_t *value, int depth, Error *err);

/* Items past any list's limit are left out: such a list is refused anyway. */
static Status add_items(Flattener *flattener, const char *key, const yaml_node_t *list, int depth,
                        Error *err)
{
    const yaml_node_item_t *items = list->data.sequence.items.start;
    Status status = OK;
    flattener->in_list = true;
    for (int i = 0; i < MIN(list->data.sequence.items.top - items, MAX_LIST_ITEMS) && !status;
         i++) {
        const yaml_node_t *item = yaml_document_get_node(&flattener->document, items[i]);
        char *name = string_format("%s.%d", key, i);
        status = add_value(flattener, name, item, item, depth + 1, err);
        free(name);
    }
    flattener->in_list = false;
    return status;
}

static Status add_value(Flattener *flattener, const char *key, const yaml_node_t *at,
                        const yaml_node_t *value, int depth, Error *err)
{
    if (value->type == YAML_SEQUENCE_NODE && !is_variable(key)) {
        TRY(add_leaf(flattener, key, at, value, err));
        return flattener->in_list ? OK : add_items(flattener, key, value, depth, err);
    }
    if (value->type != YAML_MAPPING_NODE ||
        value->data.mapping.pairs.start == value->data.mapping.pairs.top)
        return key[0] ? add_leaf(flattener, key, at, value, err) : OK;
    SeenKeys seen = {0};
    Status status = add_map(flattener, key, value, &seen, depth, err);
    free(seen.names);
    return status;
}

/* `<<: *anchor` or `<<: [*first, *second]`. */
static Status add_merged(Flattener *flattener, const char *section, const yaml_node_t *value,
                         SeenKeys *seen, int depth, Error *err)
{
    if (value->type != YAML_SEQUENCE_NODE)
        return add_map(flattener, section, value, seen, depth, err);
    for (const int *item = value->data.sequence.items.start; item < value->data.sequence.items.top;
         item++) {
        const yaml_node_t *map;
        TRY(fetch(flattener, *item, &map, err));
        TRY(add_map(flattener, section, map, seen, depth, err));
    }
    return OK;
}

static Status add_map(Flattener *flattener, const char *section, const yaml_node_t *map,
                      SeenKeys *seen, int depth, Error *err)
{
    if (map->type != YAML_MAPPING_NODE)
        return refuse(flattener, map, err, "<< expects a map");
    if (depth > MAX_YAML_DEPTH)
        return refuse(flattener, map, err, "aliases nest deeper than the limit of %d levels",
                      MAX_YAML_DEPTH);
    size_t n_outer = seen->n; /* The keys of the maps that merge this one win over its own. */
    const yaml_node_t *merged = NULL;
    for (const yaml_node_pair_t *pair = map->data.mapping.pairs.start;
         pair < map->data.mapping.pairs.top; pair++) {
        const yaml_node_t *name, *value;
        TRY(fetch(flattener, pair->key, &name, err));
        TRY(fetch(flattener, pair->value, &value, err));
        if (name->type != YAML_SCALAR_NODE || !scalar_text(name)[0])
            return refuse(flattener, name, err,
                          "a key must be a name; quote text that starts with { or ?");
        if (string_is(scalar_text(name), "<<")) {
            if (merged)
                return refuse(flattener, name, err, "<< is set twice; write <<: [*first, *second]");
            merged = value;
            continue;
        }
        char key[MAX_KEY_BYTES + 1];
        if (snprintf(key, sizeof key, "%s%s%s", section, section[0] ? "." : "", scalar_text(name)) >
            MAX_KEY_BYTES)
            return refuse(flattener, name, err, "a key is longer than the limit of %d bytes",
                          MAX_KEY_BYTES);
        size_t earlier = seen_index(seen, scalar_text(name));
        if (earlier < n_outer)
            continue;
        if (earlier < seen->n)
            return refuse(flattener, name, err, "%s is set twice", key);
        RESERVE(seen->names, seen->capacity, seen->n + 1);
        seen->names[seen->n++] = scalar_text(name);
        TRY(add_value(flattener, key, name, value, depth + 1, err));
    }
    return merged ? add_merged(flattener, section, merged, seen, depth + 1, err) : OK;
}
/* NOLINTEND(misc-no-recursion) */

/* On a command line nobody means a comment or a bare marker by `stop=###` or `stop=---`, and YAML
 * would drop that text without a word. */
static bool loses_text(const yaml_node_t *root, const char *value)
{
    if (!root || (is_plain(root) && !scalar_text(root)[0]))
        return value[strspn(value, " ")];
    return is_plain(root) && strstr(value, " #");
}

static Status add_root(Flattener *flattener, const char *key, const Text *yaml, Error *err)
{
    const yaml_node_t *root = yaml_document_get_root_node(&flattener->document);
    if (key[0] && loses_text(root, yaml->data)) {
        Setting *setting = append_setting(flattener, key, 1);
        set_scalar(setting, yaml->data);
        setting->variable = json_string(yaml->data);
        return OK;
    }
    if (!root) {
        if (key[0])
            append_setting(flattener, key, 1);
        return OK;
    }
    TRY(fetch(flattener, 1, &root, err));
    if (!key[0] && root->type != YAML_MAPPING_NODE && !is_null(root))
        return refuse(flattener, root, err, "expected lines of the form `key: value`");
    return add_value(flattener, key, root, root, 0, err);
}

Status flatten(Settings *out, const char *name, const char *key, const Text *yaml, Error *err)
{
    Flattener flattener = {.name = name, .has_lines = !key[0]};
    size_t line;
    *out = (Settings){0};
    if (document_load(&flattener.document, yaml, &line, err) != OK) {
        Error cause = *err;
        if (key[0])
            error_set(err, "%s; to give text, quote it inside the argument: \"%s='...'\"",
                      cause.message, key);
        return locate(&flattener, line, err);
    }
    Status status = add_root(&flattener, key, yaml, err);
    *out = flattener.found;
    yaml_document_delete(&flattener.document);
    return status;
}
