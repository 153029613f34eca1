#include "engines/text/slice.h"

#include <assert.h>
#include <string.h>

Slice slice_of(const Text *text)
{
    return (Slice){text->data ? text->data : "", text->length};
}

Slice slice_from(const char *string)
{
    return (Slice){string, strlen(string)};
}

Slice slice_part(Slice slice, size_t start, size_t end)
{
    assert(start <= end && end <= slice.length);
    return (Slice){slice.bytes + start, end - start};
}

bool slice_starts_with(Slice slice, Slice prefix)
{
    return slice.length >= prefix.length && memcmp(slice.bytes, prefix.bytes, prefix.length) == 0;
}

bool slice_ends_with(Slice slice, Slice suffix)
{
    return slice.length >= suffix.length &&
           slice_starts_with(slice_part(slice, slice.length - suffix.length, slice.length), suffix);
}

const char *slice_find(Slice slice, Slice part)
{
    return memmem(slice.bytes, slice.length, part.bytes, part.length);
}

size_t slice_shared_length(Slice a, Slice b)
{
    size_t n = 0;
    while (n < a.length && n < b.length && a.bytes[n] == b.bytes[n])
        n++;
    return n;
}

void slice_append(Text *out, Slice slice)
{
    text_append(out, slice.bytes, slice.length);
}

bool slice_equals(Slice a, Slice b)
{
    return a.length == b.length && slice_starts_with(a, b);
}

bool slice_is(Slice slice, const char *string)
{
    return slice_equals(slice, slice_from(string));
}
