#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "base/memory.h"

Text text_from(const char *bytes, size_t length)
{
    Text text = {0};
    text_append(&text, bytes, length);
    return text;
}

void text_append(Text *text, const char *bytes, size_t length)
{
    RESERVE(text->data, text->capacity, text->length + length + 1);
    if (length)
        memcpy(text->data + text->length, bytes, length);
    text->length += length;
    text->data[text->length] = '\0';
}

static void append_formatted(Text *text, const char *format, va_list args)
{
    va_list again;
    va_copy(again, args);
    size_t length = (size_t)vsnprintf(NULL, 0, format, again);
    va_end(again);
    RESERVE(text->data, text->capacity, text->length + length + 1);
    vsnprintf(text->data + text->length, length + 1, format, args);
    text->length += length;
}

void text_appendf(Text *text, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    append_formatted(text, format, args);
    va_end(args);
}

/* How many of these bytes begin some valid character; at least one. */
static size_t cut_character_length(const char *bytes, size_t available)
{
    for (size_t length = MIN(available, 3); length > 1; length--) {
        utf8proc_uint8_t completed[4] = {0x80, 0x80, 0x80, 0x80};
        utf8proc_int32_t code;
        memcpy(completed, bytes, length);
        if (utf8proc_iterate(completed, 4, &code) > (utf8proc_ssize_t)length)
            return length;
    }
    return 1;
}

void text_append_lossy(Text *text, const char *bytes, size_t length)
{
    text_append(text, "", 0);
    for (size_t at = 0; at < length;) {
        utf8proc_int32_t code;
        utf8proc_ssize_t size = utf8proc_iterate((const utf8proc_uint8_t *)bytes + at,
                                                 (utf8proc_ssize_t)(length - at), &code);
        if (size > 0) {
            text_append(text, bytes + at, (size_t)size);
            at += (size_t)size;
        } else {
            text_append(text, "\xEF\xBF\xBD", 3);
            at += cut_character_length(bytes + at, length - at);
        }
    }
}

void text_truncate(Text *text, size_t length)
{
    text->length = MIN(length, text->length);
    text_append(text, "", 0);
}

void text_free(Text *text)
{
    free(text->data);
    *text = (Text){0};
}

void string_list_free(StringList *list)
{
    for (int i = 0; i < list->n; i++)
        free(list->items[i]);
    free(list->items);
    *list = (StringList){0};
}

char *string_format(const char *format, ...)
{
    Text text = {0};
    va_list args;
    va_start(args, format);
    append_formatted(&text, format, args);
    va_end(args);
    return text.data;
}

char *string_copy(const char *string)
{
    return string ? COPY(string, strlen(string) + 1) : NULL;
}

bool string_is(const char *string, const char *other)
{
    return string && other && strcmp(string, other) == 0;
}

bool starts_with(const char *string, const char *prefix)
{
    return strncmp(string, prefix, strlen(prefix)) == 0;
}

bool ends_with(const char *string, const char *suffix)
{
    size_t length = strlen(string), tail = strlen(suffix);
    return length >= tail && strcmp(string + length - tail, suffix) == 0;
}
