/* Host allocation with checked sizes. These never return NULL: exhaustion ends the process. */
#pragma once

#include <stddef.h>

#define LENGTH(array) (sizeof(array) / sizeof((array)[0]))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define CEIL_DIV(a, b) (((a) + (b)-1) / (b))
#define ROUND_UP(a, b) (CEIL_DIV(a, b) * (b))

void out_of_memory(size_t count, size_t size) __attribute__((noreturn));
size_t size_product(size_t a, size_t b);

void *alloc_zeroed(size_t count, size_t size) __attribute__((returns_nonnull));
void *alloc_resized(void *block, size_t count, size_t size) __attribute__((returns_nonnull));
void *alloc_copy(const void *source, size_t count, size_t size) __attribute__((returns_nonnull));
/* Makes room for `count` items, doubling *capacity as needed. */
void *alloc_grown(void *block, size_t *capacity, size_t count, size_t size);

#define NEW(type, count) ((type *)alloc_zeroed((count), sizeof(type)))
#define COPY(array, count) alloc_copy((array), (count), sizeof *(array))
// NOLINTBEGIN(bugprone-sizeof-expression)
#define RESERVE(array, capacity, count) \
    ((array) = alloc_grown((array), &(capacity), (count), sizeof *(array)))
// NOLINTEND(bugprone-sizeof-expression)
