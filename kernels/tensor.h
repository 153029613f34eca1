/* A view of device memory. Only kernels read or write through it. */
#pragma once

#include <assert.h>
#include <stdbool.h>
#include <stddef.h>

#include "base/memory.h"

typedef enum { F32, BF16, F16, F64, I32, BYTES } DType;

/* Row-major, unless packed. A zeroed Tensor stands for "none". */
typedef struct {
    void *data;
    int rows, cols;
    size_t size; /* Elements stored, padding included. */
    DType dtype;
    bool packed;  /* A weight matrix [outputs, inputs] in its back end's own layout. */
    int padding;  /* Unused elements after each row. Only logits have any. */
    bool on_host; /* Offloaded state, which kernels reach only by upload and download. */
} Tensor;

/* Where a backward kernel puts a gradient. A first write overwrites, so nothing is zeroed. */
typedef struct {
    Tensor tensor;
    bool accumulate;
} Gradient;

static inline size_t dtype_bytes(DType dtype)
{
    return dtype == BYTES ? 1 : dtype == BF16 || dtype == F16 ? 2 : dtype == F64 ? 8 : 4;
}

static inline size_t tensor_bytes(Tensor tensor)
{
    return size_product(tensor.size, dtype_bytes(tensor.dtype));
}

/* A shape that has no memory yet. */
static inline Tensor tensor_shape(DType dtype, int rows, int cols)
{
    Tensor shape = {NULL, rows, cols, size_product((size_t)rows, (size_t)cols), dtype};
    return shape;
}

/* The same layout in another type, with no memory yet. */
static inline Tensor tensor_retyped(Tensor tensor, DType dtype)
{
    tensor.data = NULL;
    tensor.dtype = dtype;
    return tensor;
}

/* `shape` placed `offset` bytes into `memory`, which is NULL on the shape-only back end. */
static inline Tensor tensor_place(Tensor shape, void *memory, size_t offset)
{
    shape.data = memory ? (char *)memory + offset : NULL;
    return shape;
}

/* Some of the stored elements as a flat buffer, whatever their layout. */
static inline Tensor tensor_run(Tensor tensor, size_t first, size_t count)
{
    assert(first + count <= tensor.size);
    Tensor run = {.size = count, .dtype = tensor.dtype, .on_host = tensor.on_host};
    return tensor_place(run, tensor.data, first * dtype_bytes(tensor.dtype));
}

static inline Tensor tensor_rows(Tensor tensor, int first, int count)
{
    assert(!tensor.packed && first >= 0 && first + count <= tensor.rows);
    int stride = tensor.cols + tensor.padding;
    tensor.rows = count;
    tensor.size = size_product((size_t)count, (size_t)stride);
    return tensor_place(tensor, tensor.data,
                        tensor_bytes(tensor_shape(tensor.dtype, first, stride)));
}
