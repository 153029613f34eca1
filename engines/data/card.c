#include "engines/data/card.h"

#include <string.h>
#include <yaml.h>

#include "base/files.h"

enum { MAX_CARD_BYTES = 16 << 20, MAX_DEPTH = 8, MAX_NODES = 1000000 };

typedef struct {
    yaml_document_t document;
    int n_nodes; /* With aliases expanded. */
} Card;

/* NOLINTNEXTLINE(misc-no-recursion): the depth is capped. */
static json_t *to_json(Card *card, int index, int depth)
{
    const yaml_node_t *node = yaml_document_get_node(&card->document, index);
    if (!node || depth > MAX_DEPTH || ++card->n_nodes > MAX_NODES)
        return json_null();
    if (node->type == YAML_SCALAR_NODE)
        return json_string((const char *)node->data.scalar.value);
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

static Status parse(const char *path, const char *text, size_t length, json_t **out, Error *err)
{
    yaml_parser_t parser;
    Card card = {0};
    if (!yaml_parser_initialize(&parser))
        abort();
    yaml_parser_set_input_string(&parser, (const unsigned char *)text, length);
    Status status = OK;
    if (yaml_parser_load(&parser, &card.document)) {
        json_t *root = to_json(&card, 1, 0);
        *out = json_incref(json_object_get(root, "configs"));
        json_decref(root);
        yaml_document_delete(&card.document);
    } else {
        status = bad_input(err, "%s:%zu: not valid YAML: %s", path, parser.problem_mark.line + 1,
                           parser.problem);
    }
    yaml_parser_delete(&parser);
    return status;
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
    Status status = end ? parse(path.text, start, (size_t)(end - start), out, err) : OK;
    text_free(&content);
    return status;
}
