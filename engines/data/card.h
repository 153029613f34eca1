/* The YAML at the top of a data set's README.md, which may say where its subsets are. */
#pragma once

#include "base/json.h"

/* *out is the list `configs`, with every scalar a string, or NULL. The caller owns it. */
Status card_read_subsets(const char *folder, json_t **out, Error *err);
