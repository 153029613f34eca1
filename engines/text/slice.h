/* Borrowed bytes. */
#pragma once

#include "base/text.h"

typedef struct {
    const char *bytes;
    size_t length;
} Slice;

Slice slice_of(const Text *text);
Slice slice_from(const char *string);
Slice slice_part(Slice slice, size_t start, size_t end);
bool slice_equals(Slice a, Slice b);
bool slice_is(Slice slice, const char *string);
bool slice_starts_with(Slice slice, Slice prefix);
bool slice_ends_with(Slice slice, Slice suffix);
const char *slice_find(Slice slice, Slice part); /* NULL if it is absent. */
size_t slice_shared_length(Slice a, Slice b);    /* Of the start that both have. */
void slice_append(Text *out, Slice slice);
