/* A key whose value is a map of anything: a chat template's variables, or a request's fields. */
#pragma once

#include "actors/config/settings.h"

/* Whether a setting lies in such a map, where quotes and nested lists matter. */
bool is_variable(const char *key);
/* A plain scalar that spells null, a boolean or a number is one; any other is a string. */
json_t *variable_from_scalar(const char *text, bool is_plain);
/* The settings beneath `key` as a JSON object, or NULL if there are none. The caller frees it. */
char *variables_gather(const Settings *settings, const char *key);
