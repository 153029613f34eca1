/* Texts and JSON bodies with {name} where a question's field goes. What is put in stays text: it is
 * not searched for names again, and it cannot change a body's structure. */
#pragma once

#include "base/json.h"

/* Makes a string. {{ and }} are braces, and so are any that enclose no name. */
Status template_fill_text(const char *template, const json_t *question, json_t **out, Error *err);
/* Fills each string of the template from the first question. One that is only a {name} takes the
 * field's type, and one that is only a plural, such as {responses}, becomes a list over all. */
Status template_fill_body(const json_t *template, const json_t *questions, json_t **out,
                          Error *err);

enum { NAMES_ONE = 1, NAMES_ALL = 2 };
int template_names(const json_t *template); /* Which kinds of names its strings hold. */
