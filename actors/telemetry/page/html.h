/* Appends users' text so that it stays text, in an element or a quoted attribute. */
#pragma once

#include "base/json.h"

void html_append(Text *out, const char *text);
/* A string as itself, null as nothing, and anything else as JSON. */
void html_append_value(Text *out, const json_t *value);

enum { N_COLOURS = 8 }; /* The style has the classes c0 to c7. */
void html_append_key(Text *out, int colour, const char *label); /* An item of a legend. */
