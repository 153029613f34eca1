/* JSON files, over Jansson. */
#pragma once

#include <jansson.h>
#include <stdio.h>

#include "base/text.h"

enum { MAX_JSON_VALUES = 8000000 };

/* For before parsing, since a value takes up to 80 times its text in memory. Refuses text past
 * `max_values`, or nested deeper than Jansson goes. The message has no place. */
Status json_check_limits(const char *text, size_t length, size_t max_values, Error *err);
/* For replies, in which Python writes what JSON lacks: NaN becomes null, an infinity the string
 * "Infinity" or "-Infinity", and half a surrogate pair U+FFFD. Never for settings, where null means
 * the default. text[length] is NUL. */
json_t *json_parse_python(const char *text, size_t length, size_t flags);

/* Reads a file that holds one object; the caller owns *out. Numbers keep their kind, since
 * transformers refuses 1 where it saved 1.0; json_number_value reads both. */
Status json_read_object(const char *path, json_t **out, Error *err);
Status json_write_object(const char *path, const json_t *object, Error *err); /* Indented. */
/* One line, with enough digits to give back any float32. False if the write failed. */
bool json_write_line(FILE *file, const json_t *value);

/* NULL if the member is absent or no string. */
const char *json_member_string(const json_t *object, const char *key);
json_t *json_from_text(const Text *text);     /* Invalid UTF-8 becomes U+FFFD. */
json_t *json_from_string(const char *string); /* The same; NULL gives null. */
