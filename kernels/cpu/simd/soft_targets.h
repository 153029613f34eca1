/* Cross-entropy against a distribution, over all tokens or over listed ones. */
#pragma once

#include "kernels/cpu/simd/cells.h"

static void soft_dots(Device *device, Tensor dots, Tensor logits, Tensor ids, Tensor probs)
{
    PARALLEL_FOR(device, probs.size)
    for (int row = 0; row < logits.rows; row++) {
        const float *x = row_of(logits, row), *p = row_of(probs, row);
        if (!ids.data) {
            row_of(dots, 0)[row] = row_dot(floats(p), floats(x), logits.cols);
            continue;
        }
        const int32_t *id = ids_of_row(ids, row);
        double sum = 0;
        for (int j = 0; j < ids.cols; j++)
            sum += id[j] < 0 ? 0 : (double)p[j] * x[id[j]];
        row_of(dots, 0)[row] = (float)sum;
    }
}

/* Listed targets are spread over a row first, so that each element is rounded once. */
static const float *dense_targets(float *room, int n, Tensor ids, Tensor probs, int row)
{
    if (!ids.data)
        return row_of(probs, row);
    const int32_t *id = ids_of_row(ids, row);
    memset(room, 0, (size_t)n * sizeof *room);
    for (int j = 0; j < ids.cols; j++)
        if (id[j] >= 0)
            room[id[j]] = row_of(probs, row)[j];
    return room;
}

static void add_soft_gradient(Device *device, Tensor dlogits, Tensor logits, Tensor scales,
                              Tensor stats, Tensor ids, Tensor probs, Tensor weights)
{
    int n = logits.cols;
    float *workspace = host_workspace(device, (size_t)device->threads * (size_t)n);
    PARALLEL_FOR(device, logits.size * 4)
    for (int row = 0; row < logits.rows; row++) {
        const float *x = row_of(logits, row);
        const float *target = dense_targets(own_part(workspace, (size_t)n), n, ids, probs, row);
        Cells dx = cells_at(dlogits, row, 0);
        TokenStats s = ((TokenStats *)stats.data)[row];
        float scale = row_of(scales, 0)[row], factor = row_of(weights, 0)[row] * scale;
        for (int i = 0; i < n; i += LANES) {
            Vec z = vsub(vmul(load_some(x + i, n - i), splat(scale)), splat(s.max));
            Vec excess = vsub(vexp(vsub(z, splat(s.log_sum))), load_some(target + i, n - i));
            write_cells(dx, i, vfma(excess, splat(factor), read_cells(dx, i, n - i)), n - i);
        }
    }
}
