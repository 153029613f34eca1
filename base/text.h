/* Strings with lengths. Users' text may hold NUL bytes, so it travels as Text. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"

/* Owns its bytes. {0} is empty; after any append, data is also NUL-terminated. */
typedef struct {
    char *data;
    size_t length, capacity;
} Text;

typedef struct {
    char **items;
    int n;
} StringList;

Text text_from(const char *bytes, size_t length);
void text_append(Text *text, const char *bytes, size_t length);
void text_appendf(Text *text, const char *format, ...) PRINTF_LIKE(2);
/* Appends valid UTF-8: each maximal invalid run becomes U+FFFD, as in Python and Rust. */
void text_append_lossy(Text *text, const char *bytes, size_t length);
void text_truncate(Text *text, size_t length);
void text_free(Text *text);
void string_list_free(StringList *list);

/* The caller frees the results. string_copy(NULL) is NULL. */
char *string_format(const char *format, ...) PRINTF_LIKE(1) __attribute__((returns_nonnull));
char *string_copy(const char *string);

bool string_is(const char *string, const char *other); /* False if either is NULL. */
bool starts_with(const char *string, const char *prefix);
bool ends_with(const char *string, const char *suffix);
