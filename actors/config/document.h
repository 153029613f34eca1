/* A config's YAML, loaded within its limits. */
#pragma once

#include "engines/data/yaml_document.h"

enum { MAX_YAML_DEPTH = 16, MAX_YAML_NODES = 10000 };

static inline Status document_load(yaml_document_t *out, const Text *yaml, size_t *line, Error *err)
{
    return yaml_load(out, yaml, (YamlLimits){MAX_YAML_DEPTH, MAX_YAML_NODES}, line, err);
}
