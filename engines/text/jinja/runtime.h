/* The memory and the limits of one compilation or rendering. It owns every allocation, so an error
 * can jump straight out. */
#pragma once

#include <setjmp.h>

#include "engines/text/jinja/jinja.h"
#include "engines/text/unicode.h"

typedef struct Chunk Chunk;

typedef struct {
    jmp_buf escape;
    Error *err;
    const char *name;
    int line, depth;
    size_t steps, bytes;
    Chunk *chunks;
} Runtime;

Runtime *runtime_create(const char *name, Error *err);
void runtime_destroy(Runtime *rt);

void runtime_fail(Runtime *rt, const char *format, ...) PRINTF_LIKE(2) __attribute__((noreturn));
/* The arguments of "%.*s". */
#define SHOWN(slice) (int)((slice).length < 1000 ? (slice).length : 1000), (slice).bytes

void runtime_spend(Runtime *rt, size_t steps);
void runtime_scan(Runtime *rt, Slice text); /* Charges for reading it. */
/* Around each level of recursion. */
void runtime_enter(Runtime *rt);
void runtime_leave(Runtime *rt);

void *runtime_alloc(Runtime *rt, size_t bytes) __attribute__((returns_nonnull)); /* Zeroed. */
/* Makes room for `count` items, keeping the first `used`. */
void *runtime_grow(Runtime *rt, void *items, size_t *capacity, size_t used, size_t count,
                   size_t size) __attribute__((returns_nonnull));

/* A string in the making. {rt} is empty. */
typedef struct {
    Runtime *rt;
    char *bytes;
    size_t length, capacity;
} Builder;

void builder_add(Builder *builder, Slice text);
void builder_put(Builder *builder, const char *text);
void builder_char(Builder *builder, int32_t code);
void builder_printf(Builder *builder, const char *format, ...) PRINTF_LIKE(2); /* Of a number. */
void builder_repeat(Builder *builder, Slice text, int64_t times);
Slice builder_slice(const Builder *builder); /* A NUL follows it. */

/* As Python's str.strip; NULL `characters` means white space. */
Slice slice_strip(Slice text, const Slice *characters, bool left, bool right);
bool python_is_space(int32_t code);
