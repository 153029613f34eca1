#include "engines/text/jinja/runtime.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "base/memory.h"

enum { CHUNK_BYTES = 16 << 10, BYTES_PER_STEP = 16 };

static const char OUT_OF_STEPS[] = "the template takes more than the limit of";
static const char OUT_OF_MEMORY[] = "the template needs more than the limit of";

struct Chunk {
    Chunk *previous;
    size_t used, size;
    max_align_t bytes[];
};

Runtime *runtime_create(const char *name, Error *err)
{
    Runtime *rt = NEW(Runtime, 1);
    rt->name = name;
    rt->err = err;
    rt->line = 1;
    return rt;
}

void runtime_destroy(Runtime *rt)
{
    while (rt->chunks) {
        Chunk *chunk = rt->chunks;
        rt->chunks = chunk->previous;
        free(chunk);
    }
    free(rt);
}

void runtime_fail(Runtime *rt, const char *format, ...)
{
    char cause[sizeof rt->err->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    Text valid = text_from("", 0);
    text_append_lossy(&valid, cause, strlen(cause));
    error_set(rt->err, "%s:%d: %s", rt->name, rt->line, valid.data);
    text_free(&valid);
    longjmp(rt->escape, 1);
}

bool jinja_ran_away(const Error *err)
{
    return strstr(err->message, OUT_OF_STEPS) || strstr(err->message, OUT_OF_MEMORY);
}

void runtime_spend(Runtime *rt, size_t steps)
{
    if (steps > JINJA_MAX_STEPS - rt->steps)
        runtime_fail(rt, "%s %d steps", OUT_OF_STEPS, JINJA_MAX_STEPS);
    rt->steps += steps;
}

void runtime_scan(Runtime *rt, Slice text)
{
    runtime_spend(rt, 1 + text.length / BYTES_PER_STEP);
}

void runtime_enter(Runtime *rt)
{
    runtime_spend(rt, 1);
    if (++rt->depth > JINJA_MAX_DEPTH)
        runtime_fail(rt, "the template nests deeper than the limit of %d levels", JINJA_MAX_DEPTH);
}

void runtime_leave(Runtime *rt)
{
    rt->depth--;
}

void *runtime_alloc(Runtime *rt, size_t bytes)
{
    bytes = ROUND_UP(bytes, _Alignof(max_align_t));
    if (!rt->chunks || bytes > rt->chunks->size - rt->chunks->used) {
        size_t size = MAX(bytes, CHUNK_BYTES);
        if (size > JINJA_MAX_MEMORY_BYTES - rt->bytes)
            runtime_fail(rt, "%s %d MiB of memory", OUT_OF_MEMORY, JINJA_MAX_MEMORY_BYTES >> 20);
        rt->bytes += size;
        Chunk *chunk = alloc_zeroed(1, sizeof(Chunk) + size);
        chunk->previous = rt->chunks;
        chunk->size = size;
        rt->chunks = chunk;
    }
    rt->chunks->used += bytes;
    return (char *)rt->chunks->bytes + rt->chunks->used - bytes;
}

void *runtime_grow(Runtime *rt, void *items, size_t *capacity, size_t used, size_t count,
                   size_t size)
{
    if (items && count <= *capacity)
        return items;
    *capacity = MAX(count, 2 * *capacity);
    void *grown = runtime_alloc(rt, size_product(*capacity, size));
    return items ? memcpy(grown, items, used * size) : grown;
}

void builder_add(Builder *builder, Slice text)
{
    if (text.length > JINJA_MAX_STRING_BYTES - builder->length)
        runtime_fail(builder->rt, "the template makes a text longer than the limit of %d MiB",
                     JINJA_MAX_STRING_BYTES >> 20);
    builder->bytes = runtime_grow(builder->rt, builder->bytes, &builder->capacity, builder->length,
                                  builder->length + text.length + 1, 1);
    memcpy(builder->bytes + builder->length, text.bytes, text.length);
    builder->length += text.length;
}

void builder_put(Builder *builder, const char *text)
{
    builder_add(builder, slice_from(text));
}

void builder_char(Builder *builder, int32_t code)
{
    utf8proc_uint8_t bytes[4];
    builder_add(builder, (Slice){(char *)bytes, (size_t)utf8proc_encode_char(code, bytes)});
}

void builder_printf(Builder *builder, const char *format, ...)
{
    char text[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    runtime_spend(builder->rt, 8);
    builder_put(builder, text);
}

void builder_repeat(Builder *builder, Slice text, int64_t times)
{
    for (int64_t i = 0; i < times && text.length; i++)
        builder_add(builder, text);
}

Slice builder_slice(const Builder *builder)
{
    return (Slice){builder->bytes ? builder->bytes : "", builder->length};
}

bool python_is_space(int32_t code)
{
    return char_is_space(code) || (code >= 0x1C && code <= 0x1F);
}

static bool is_stripped(Slice character, const Slice *characters)
{
    if (characters)
        return memmem(characters->bytes, characters->length, character.bytes, character.length);
    size_t at = 0;
    return python_is_space(utf8_next(character, &at));
}

Slice slice_strip(Slice text, const Slice *characters, bool left, bool right)
{
    size_t start = 0, end = text.length;
    for (size_t next = start; left && start < end; start = next) {
        utf8_next(text, &next);
        if (!is_stripped(slice_part(text, start, next), characters))
            break;
    }
    for (size_t previous = end; right && start < end; end = previous) {
        utf8_previous(text, &previous);
        if (!is_stripped(slice_part(text, previous, end), characters))
            break;
    }
    return slice_part(text, start, end);
}
