/* Dropout, sixteen columns at a time. */
#pragma once

#include "kernels/cpu/simd/cells.h"

/* `a` in the lanes that stay, of those whose counters run from `first`; 0 in the others. */
INLINE Vec drop_lanes(Vec a, DropStream stream, uint32_t first, uint32_t threshold)
{
    Words mask = (Words){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15} + first;
    COUNTER_TO_KEEP_MASK(mask, stream, threshold);
    return (Bits){.words = (Bits){a}.words & mask}.vec;
}

static void drop_elements(Device *device, Tensor y, Tensor x, Tensor residual, Dropout d)
{
    uint32_t threshold = drop_threshold(d.rate);
    float scale = drop_scale(d.rate);
    PARALLEL_FOR(device, y.size * 2)
    for (int row = 0; row < y.rows; row++) {
        DropStream stream = drop_stream(d.rate > 0 ? ((uint64_t *)d.keys.data)[row] : 0, d.site, 0);
        for (int i = 0, n = y.cols; i < n; i += LANES) {
            Vec a = vmul(read_cells(cells_at(x, row, 0), i, n - i), splat(scale));
            a = drop_lanes(a, stream, (uint32_t)(d.first_col + i), threshold);
            if (residual.data)
                a = vadd(a, read_cells(cells_at(residual, row, 0), i, n - i));
            write_cells(cells_at(y, row, 0), i, a, n - i);
        }
    }
}
