/* From one YAML document to settings with dotted keys. */
#pragma once

#include "actors/config/settings.h"

/* The document is a file's if `key` is empty, and else that key's value. `name` is its place in
 * messages. Free *out even after a failure. */
Status flatten(Settings *out, const char *name, const char *key, const Text *yaml, Error *err);
