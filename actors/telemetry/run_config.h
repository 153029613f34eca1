/* A run's config.yaml as JSON. */
#pragma once

#include "base/json.h"

/* The caller owns *out, an object. */
Status read_run_config(const char *folder, json_t **out, Error *err);
