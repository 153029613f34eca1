/* One YAML document, loaded within limits. */
#pragma once

#include <yaml.h>

#include "base/text.h"

enum { MAX_YAML_DEPTH = 16, MAX_YAML_NODES = 10000 };

/* On success the caller deletes *out, which may have no root. On failure *line is the fault's line,
 * and the message names no place. */
Status document_load(yaml_document_t *out, const Text *yaml, size_t *line, Error *err);
