/* Kernels on flat buffers, whatever their layout: copies, sums and the optimizers. */
#pragma once

#include "kernels/cpu/simd/cells.h"

enum { FLAT_CHUNK = 4096 };

INLINE int chunk_length(Tensor x, size_t first)
{
    return (int)MIN(FLAT_CHUNK, x.size - first);
}

static void copy_elements(Device *device, Tensor to, Tensor from)
{
    if (to.dtype == from.dtype || (to.dtype != BF16 && from.dtype != BF16)) {
        host_copy(device, to, from);
        return;
    }
    assert(to.size == from.size);
    PARALLEL_FOR(device, to.size)
    for (size_t first = 0; first < to.size; first += FLAT_CHUNK)
        row_convert(cells_at(to, 0, first), cells_at(from, 0, first), chunk_length(to, first));
}

static void add(Device *device, Tensor to, Tensor from)
{
    PARALLEL_FOR(device, to.size)
    for (size_t first = 0; first < to.size; first += FLAT_CHUNK)
        row_sum(cells_at(to, 0, first), cells_at(to, 0, first), cells_at(from, 0, first),
                chunk_length(to, first));
}

static void multiply_elements(Device *device, Tensor x, float factor, Tensor mask)
{
    PARALLEL_FOR(device, x.size)
    for (size_t first = 0; first < x.size; first += FLAT_CHUNK) {
        Cells chunk = cells_at(x, 0, first);
        for (int i = 0, n = chunk_length(x, first); i < n; i += LANES) {
            Vec by = splat(factor);
            if (mask.data)
                by = vmul(by, load_some(row_of(mask, 0) + first + i, n - i));
            write_cells(chunk, i, vmul(read_cells(chunk, i, n - i), by), n - i);
        }
    }
}

static void add_squares(Device *device, Tensor total, Tensor x)
{
    size_t chunks = CEIL_DIV(x.size, FLAT_CHUNK);
    float *parts = host_workspace(device, chunks);
    PARALLEL_FOR(device, x.size)
    for (size_t first = 0; first < x.size; first += FLAT_CHUNK) {
        Cells chunk = cells_at(x, 0, first);
        parts[first / FLAT_CHUNK] = row_dot(chunk, chunk, chunk_length(x, first));
    }
    for (size_t i = 0; i < chunks; i++)
        *(double *)total.data += parts[i];
}

/* While the chunk is still in cache. */
INLINE void round_new_weights(Tensor w, size_t first, const Update *u)
{
    if (u->rounded.data)
        row_convert(cells_at(u->rounded, 0, first), cells_at(w, 0, first), chunk_length(w, first));
}

static void adamw(Device *device, Tensor w, Tensor dw, Tensor mean, Tensor variance,
                  const Update *u)
{
    float keep = 1 - u->lr * u->weight_decay, eps = (float)u->eps;
    float rate = (float)(-u->lr / (1 - pow(u->beta1, u->step)));
    float unbias = (float)(1 / sqrt(1 - pow(u->beta2, u->step)));
    float old1 = (float)u->beta1, new1 = (float)(1 - u->beta1);
    float old2 = (float)u->beta2, new2 = (float)(1 - u->beta2), scale = u->gradient_scale;
    PARALLEL_FOR(device, w.size * 4)
    for (size_t first = 0; first < w.size; first += FLAT_CHUNK) {
        float *weight = row_of(w, 0) + first, *gradient = row_of(dw, 0) + first;
        float *m = row_of(mean, 0) + first, *v = row_of(variance, 0) + first;
        for (int i = 0, n = chunk_length(w, first); i < n; i += LANES) {
            Vec g = vmul(load_some(gradient + i, n - i), splat(scale));
            Vec m1 = vfma(load_some(m + i, n - i), splat(old1), vmul(g, splat(new1)));
            Vec v1 = vfma(load_some(v + i, n - i), splat(old2), vmul(vmul(g, g), splat(new2)));
            Vec direction = vdiv(m1, vfma(vsqrt(v1), splat(unbias), splat(eps)));
            Vec kept = vmul(load_some(weight + i, n - i), splat(keep));
            store_some(m + i, m1, n - i);
            store_some(v + i, v1, n - i);
            store_some(weight + i, vfma(direction, splat(rate), kept), n - i);
        }
        round_new_weights(w, first, u);
    }
}

static void sgd(Device *device, Tensor w, Tensor dw, const Update *u)
{
    float keep = 1 - u->lr * u->weight_decay, rate = -u->lr * u->gradient_scale;
    PARALLEL_FOR(device, w.size)
    for (size_t first = 0; first < w.size; first += FLAT_CHUNK) {
        float *weight = row_of(w, 0) + first, *gradient = row_of(dw, 0) + first;
        for (int i = 0, n = chunk_length(w, first); i < n; i += LANES) {
            Vec kept = vmul(load_some(weight + i, n - i), splat(keep));
            store_some(weight + i, vfma(load_some(gradient + i, n - i), splat(rate), kept), n - i);
        }
        round_new_weights(w, first, u);
    }
}
