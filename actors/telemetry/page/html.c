#include "actors/telemetry/page/html.h"

#include <stdlib.h>
#include <string.h>

static void append_escaped(Text *out, const char *bytes, size_t length)
{
    Text valid = {0};
    text_append_lossy(&valid, bytes, length);
    for (size_t i = 0; i < valid.length; i++) {
        unsigned char c = (unsigned char)valid.data[i];
        if (c < ' ' && !(c && strchr("\t\n\r", c)))
            text_appendf(out, "&#%d;",
                         0x2400 + c); /* Unicode's picture of the control character. */
        else if (strchr("&<>\"'", c))
            text_appendf(out, "&#%d;", c);
        else
            text_append(out, &valid.data[i], 1);
    }
    text_free(&valid);
}

void html_append(Text *out, const char *text)
{
    append_escaped(out, text, strlen(text));
}

void html_append_value(Text *out, const json_t *value)
{
    if (json_is_string(value)) {
        append_escaped(out, json_string_value(value), json_string_length(value));
    } else if (value && !json_is_null(value)) {
        char *dump = json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(9));
        html_append(out, dump);
        free(dump);
    }
}

void html_append_key(Text *out, int colour, const char *label)
{
    text_appendf(out, "<span class=key><i class=c%d></i>", colour % N_COLOURS);
    html_append(out, label);
    text_appendf(out, "</span>");
}
