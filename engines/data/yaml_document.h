/* One YAML document, loaded within limits. */
#pragma once

#include <yaml.h>

#include "base/text.h"

typedef struct {
    int depth, nodes;
} YamlLimits;

/* On success the caller deletes *out, which may have no root. On failure *line is the fault's line,
 * and the message names no place. Aliases are not expanded: whoever follows them counts them. */
Status yaml_load(yaml_document_t *out, const Text *yaml, YamlLimits limits, size_t *line,
                 Error *err);
