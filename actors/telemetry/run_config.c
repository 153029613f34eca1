#include "actors/telemetry/run_config.h"

#include "actors/config/document.h"
#include "actors/config/variables.h"
#include "base/files.h"

/* `budget` counts nodes down, since aliases can repeat a node without end. */
// NOLINTNEXTLINE(misc-no-recursion)
static json_t *convert(yaml_document_t *document, int index, int depth, int *budget)
{
    const yaml_node_t *node = yaml_document_get_node(document, index);
    if (!node || depth > MAX_YAML_DEPTH || --*budget < 0)
        return json_null();
    if (node->type == YAML_SCALAR_NODE) {
        const char *text = (const char *)node->data.scalar.value;
        bool plain = node->data.scalar.style == YAML_PLAIN_SCALAR_STYLE;
        return plain && string_is(text, "null") ? json_null() : variable_from_scalar(text, plain);
    }
    if (node->type == YAML_SEQUENCE_NODE) {
        json_t *array = json_array();
        for (const int *item = node->data.sequence.items.start;
             item < node->data.sequence.items.top; item++)
            json_array_append_new(array, convert(document, *item, depth + 1, budget));
        return array;
    }
    json_t *object = json_object();
    for (const yaml_node_pair_t *pair = node->data.mapping.pairs.start;
         pair < node->data.mapping.pairs.top; pair++) {
        const yaml_node_t *key = yaml_document_get_node(document, pair->key);
        if (key->type == YAML_SCALAR_NODE)
            json_object_set_new(object, (const char *)key->data.scalar.value,
                                convert(document, pair->value, depth + 1, budget));
    }
    return object;
}

Status read_run_config(const char *folder, json_t **out, Error *err)
{
    Path path = path_join(folder, "config.yaml");
    Text yaml;
    TRY(file_read(path.text, MAX_CONFIG_BYTES, &yaml, err));
    yaml_document_t document;
    size_t line;
    Status status = document_load(&document, &yaml, &line, err);
    text_free(&yaml);
    if (status)
        return error_wrap(status, err, "%s:%zu", path.text, line);
    int budget = MAX_YAML_NODES;
    json_t *root = convert(&document, 1, 0, &budget);
    yaml_document_delete(&document);
    if (!json_is_object(root)) {
        json_decref(root);
        return bad_input(err, "%s: expected a map of settings", path.text);
    }
    *out = root;
    return OK;
}
