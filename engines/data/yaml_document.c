#include "engines/data/yaml_document.h"

enum { MAX_ANCHORS = 10000 };

static void start_parser(yaml_parser_t *parser, const Text *yaml)
{
    if (!yaml_parser_initialize(parser))
        abort();
    yaml_parser_set_input_string(parser, (const unsigned char *)yaml->data, yaml->length);
}

static const char *advice(const char *problem, const Text *yaml)
{
    if (starts_with(yaml->data, "```"))
        return " (remove the lines of ``` around the text)";
    if (string_is(problem, "found invalid Unicode character escape code"))
        return " (write the character itself; in Python, json.dump(..., ensure_ascii=False))";
    if (strstr(problem, "escape") || strstr(problem, "hexdecimal"))
        return " (put text with backslashes in 'single quotes')";
    if (string_is(problem, "found character that cannot start any token"))
        return " (indent with spaces, not tabs; quote text that starts with @, % or `)";
    if (strstr(yaml->data, "\xC2\xA0"))
        return " (the text holds a no-break space, which YAML does not take for a space)";
    return "";
}

static Status syntax_error(const yaml_parser_t *parser, const Text *yaml, size_t *line, Error *err)
{
    const char *problem = parser->problem ? parser->problem : "out of memory";
    *line = parser->problem_mark.line + 1;
    if (parser->error == YAML_READER_ERROR) {
        for (size_t i = 0; i < parser->problem_offset && i < yaml->length; i++)
            *line += yaml->data[i] == '\n';
        return bad_input(err, "not UTF-8 text: %s; save it as UTF-8", problem);
    }
    size_t context_line = parser->context_mark.line + 1;
    if (parser->context && context_line != *line)
        return bad_input(err, "not valid YAML: %s, %s from line %zu%s", problem, parser->context,
                         context_line, advice(problem, yaml));
    return bad_input(err, "not valid YAML: %s%s", problem, advice(problem, yaml));
}

static bool is_anchor_or_alias(const yaml_event_t *event)
{
    switch (event->type) {
    case YAML_SCALAR_EVENT: return event->data.scalar.anchor;
    case YAML_SEQUENCE_START_EVENT: return event->data.sequence_start.anchor;
    case YAML_MAPPING_START_EVENT: return event->data.mapping_start.anchor;
    default: return event->type == YAML_ALIAS_EVENT;
    }
}

/* libyaml takes quadratic time over nesting and anchors, so limits are checked before loading. */
static Status check_limits(yaml_parser_t *parser, const Text *yaml, YamlLimits limits, size_t *line,
                           Error *err)
{
    int depth = 0, n_nodes = 0, n_anchors = 0, n_documents = 0;
    for (yaml_event_type_t type = YAML_NO_EVENT; type != YAML_STREAM_END_EVENT;) {
        yaml_event_t event;
        if (!yaml_parser_parse(parser, &event))
            return syntax_error(parser, yaml, line, err);
        type = event.type;
        *line = event.start_mark.line + 1;
        bool opens = type == YAML_MAPPING_START_EVENT || type == YAML_SEQUENCE_START_EVENT;
        bool is_content = opens || (type == YAML_SCALAR_EVENT && event.data.scalar.length > 0);
        n_anchors += is_anchor_or_alias(&event);
        yaml_event_delete(&event);
        depth += opens - (type == YAML_MAPPING_END_EVENT || type == YAML_SEQUENCE_END_EVENT);
        n_documents += type == YAML_DOCUMENT_START_EVENT;
        if (n_documents > 1 && is_content)
            return bad_input(err, "a second YAML document; remove the --- before it");
        if (depth > limits.depth)
            return bad_input(err, "nested deeper than the limit of %d levels", limits.depth);
        if (++n_nodes > limits.nodes)
            return bad_input(err, "more than the limit of %d keys and values", limits.nodes);
        if (n_anchors > MAX_ANCHORS)
            return bad_input(err, "more than the limit of %d anchors and aliases", MAX_ANCHORS);
    }
    return OK;
}

Status yaml_load(yaml_document_t *out, const Text *yaml, YamlLimits limits, size_t *line,
                 Error *err)
{
    yaml_parser_t parser;
    start_parser(&parser, yaml);
    Status status = check_limits(&parser, yaml, limits, line, err);
    yaml_parser_delete(&parser);
    TRY(status);
    start_parser(&parser, yaml);
    status = yaml_parser_load(&parser, out) ? OK : syntax_error(&parser, yaml, line, err);
    yaml_parser_delete(&parser);
    return status;
}
