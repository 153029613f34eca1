#include "engines/data/card.h"

#include <string.h>

#include "base/files.h"
#include "engines/data/yaml_document.h"

enum { MAX_CARD_BYTES = 16 << 20, MAX_DEPTH = 64, MAX_NODES = 1000000, DEPTH_READ = 8 };

typedef struct {
    yaml_document_t document;
    size_t n_nodes, n_bytes; /* With aliases expanded. */
} Card;

static bool is_too_large(const Card *card)
{
    return card->n_nodes > MAX_NODES || card->n_bytes > MAX_CARD_BYTES;
}

/* NOLINTNEXTLINE(misc-no-recursion): the depth is capped. */
static json_t *to_json(Card *card, int index, int depth)
{
    const yaml_node_t *node = yaml_document_get_node(&card->document, index);
    card->n_nodes++;
    if (!node || depth > DEPTH_READ || is_too_large(card))
        return json_null();
    if (node->type == YAML_SCALAR_NODE) {
        card->n_bytes += node->data.scalar.length;
        return json_string((const char *)node->data.scalar.value);
    }
    if (node->type == YAML_SEQUENCE_NODE) {
        json_t *list = json_array();
        for (int *item = node->data.sequence.items.start; item < node->data.sequence.items.top;
             item++)
            json_array_append_new(list, to_json(card, *item, depth + 1));
        return list;
    }
    json_t *map = json_object();
    for (yaml_node_pair_t *pair = node->data.mapping.pairs.start;
         pair < node->data.mapping.pairs.top; pair++) {
        json_t *key = to_json(card, pair->key, depth + 1);
        if (depth > 0 || string_is(json_string_value(key), "configs"))
            json_object_set_new(map, json_string_value(key), to_json(card, pair->value, depth + 1));
        json_decref(key);
    }
    return map;
}

static Status parse(const char *path, const Text *yaml, json_t **out, Error *err)
{
    Card card = {0};
    size_t line;
    if (yaml_load(&card.document, yaml, (YamlLimits){MAX_DEPTH, MAX_NODES}, &line, err))
        return error_wrap(BAD_INPUT, err, "%s:%zu", path, line);
    json_t *root = to_json(&card, 1, 0);
    *out = is_too_large(&card) ? NULL : json_incref(json_object_get(root, "configs"));
    json_decref(root);
    yaml_document_delete(&card.document);
    if (is_too_large(&card))
        return bad_input(err, "%s: expands past the limit of %d values or %d bytes", path,
                         MAX_NODES, MAX_CARD_BYTES);
    return OK;
}

Status card_read_subsets(const char *folder, json_t **out, Error *err)
{
    Path path = path_join(folder, "README.md");
    *out = NULL;
    if (!is_file(path.text))
        return OK;
    Text content;
    TRY(file_read(path.text, MAX_CARD_BYTES, &content, err));
    const char *start = content.data + strspn(content.data, "\xEF\xBB\xBF \t\r\n");
    const char *end = starts_with(start, "---") ? strstr(start, "\n---") : NULL;
    Text yaml = text_from(start, end ? (size_t)(end - start) : 0);
    Status status = parse(path.text, &yaml, out, err);
    text_free(&yaml);
    text_free(&content);
    return status;
}
