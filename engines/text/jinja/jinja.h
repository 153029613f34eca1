/* Jinja templates, in the environment that transformers gives a chat template. */
#pragma once

#include "base/json.h"

enum {
    JINJA_MAX_SOURCE_BYTES = 1 << 20,
    JINJA_MAX_STEPS = 20000000,
    JINJA_MAX_DEPTH = 400,
    JINJA_MAX_STRING_BYTES = 16 << 20,
    JINJA_MAX_MEMORY_BYTES = 256 << 20,
    JINJA_MAX_RANGE = 100000,
};

typedef struct Jinja Jinja;

/* Errors, here and in rendering, start with "name:line". */
Status jinja_compile(Jinja **out, const char *name, const Text *source, Error *err);
void jinja_destroy(Jinja *jinja); /* Accepts NULL. */

/* `variables` is an object. Appends nothing if it fails. */
Status jinja_render(const Jinja *jinja, const json_t *variables, Text *out, Error *err);
/* Whether the error is that of a rendering that used up its steps or memory. */
bool jinja_ran_away(const Error *err);
