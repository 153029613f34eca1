/* JSON files, over Jansson. */
#pragma once

#include <jansson.h>
#include <stdio.h>

#include "base/text.h"

/* Reads a file that holds one object; the caller owns *out. Numbers keep their kind, since
 * transformers refuses 1 where it saved 1.0; json_number_value reads both. */
Status json_read_object(const char *path, json_t **out, Error *err);
Status json_write_object(const char *path, const json_t *object, Error *err); /* Indented. */
/* One line, with enough digits to give back any float32. False if the write failed. */
bool json_write_line(FILE *file, const json_t *value);

/* NULL if the member is absent or no string. */
const char *json_member_string(const json_t *object, const char *key);
json_t *json_from_text(const Text *text); /* Invalid UTF-8 becomes U+FFFD. */
