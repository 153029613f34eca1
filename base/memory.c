#include "base/memory.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void out_of_memory(size_t count, size_t size)
{
    fprintf(stderr, "error: out of memory (asked for %zu x %zu bytes)\n", count, size);
    _Exit(1);
}

size_t size_product(size_t a, size_t b)
{
    size_t product;
    if (__builtin_mul_overflow(a, b, &product))
        out_of_memory(a, b);
    return product;
}

void *alloc_zeroed(size_t count, size_t size)
{
    void *block = calloc(MAX(count, 1), size);
    if (!block)
        out_of_memory(count, size);
    return block;
}

void *alloc_resized(void *block, size_t count, size_t size)
{
    size_t bytes = size_product(count, size);
    block = realloc(block, MAX(bytes, 1));
    if (!block)
        out_of_memory(count, size);
    return block;
}

void *alloc_copy(const void *source, size_t count, size_t size)
{
    void *block = alloc_resized(NULL, count, size);
    return count ? memcpy(block, source, count * size) : block;
}

void *alloc_grown(void *block, size_t *capacity, size_t count, size_t size)
{
    if (block && count <= *capacity)
        return block;
    *capacity = MAX(MAX(count, 8), 2 * *capacity);
    return alloc_resized(block, *capacity, size);
}
