/* The values of a row's fields, to and from text. */
#pragma once

#include "base/json.h"

enum { MAX_ROW_VALUES = 2000000 };

const char *json_kind(const json_t *value); /* Such as "a list". */
/* With 15 digits where they suffice, so that 0.1 stays "0.1". */
Text json_serialized(const json_t *value);
/* NULL if it is no JSON within the limits. */
json_t *json_in_cell(const char *text, size_t length);

/* A table's cells are all strings, so these two also read JSON text. */
json_t *json_as_list(const json_t *value); /* A new reference, or NULL. */
bool json_as_number(const json_t *value, double *out);
