/* LayerNorm and RMSNorm. The backward recomputes the moments, which costs less than storing them.
 */
#pragma once

#include "kernels/cpu/simd/linear.h"

typedef struct {
    float mean, scale;
} Moments;

static Moments moments(Cells x, int n, Norm norm)
{
    Vec sum = splat(0), squares = splat(0);
    for (int i = 0; i < n && norm.centred; i += LANES)
        sum = vadd(sum, read_cells(x, i, n - i));
    float mean = lane_sum(sum) / (float)n;
    for (int i = 0; i < n; i += LANES) {
        Vec deviation = keep_some(vsub(read_cells(x, i, n - i), splat(mean)), n - i, 0);
        squares = vfma(deviation, deviation, squares);
    }
    return (Moments){mean, 1 / sqrtf(lane_sum(squares) / (float)n + norm.eps)};
}

INLINE Vec standardized(Cells x, int i, int n, Moments m)
{
    return vmul(vsub(read_cells(x, i, n - i), splat(m.mean)), splat(m.scale));
}

/* Runs are numbered row by row. */
INLINE Cells run_of(Tensor x, int run, int width, Norm norm)
{
    return cells_at(x, run / norm.groups, norm.first_col + (size_t)(run % norm.groups) * width);
}

static void normalize(Device *device, Tensor y, Tensor x, Tensor w, Tensor bias, Norm norm)
{
    int n = w.cols;
    PARALLEL_FOR(device, x.size * 2)
    for (int run = 0; run < x.rows * norm.groups; run++) {
        Cells in = run_of(x, run, n, norm), out = run_of(y, run, n, norm);
        Moments m = moments(in, n, norm);
        for (int i = 0; i < n; i += LANES) {
            Vec shift = bias.data ? read_cells(cells_of(bias), i, n - i) : splat(0);
            Vec gain = read_cells(cells_of(w), i, n - i);
            write_cells(out, i, vfma(standardized(in, i, n, m), gain, shift), n - i);
        }
    }
}

/* With u the standardized input and g = dy * w: dx = scale * (g - mean(g) - u * mean(g * u)). */
static void normalize_run_backward(Cells dx, bool accumulate, float *dw, Cells dy, Cells x,
                                   Tensor w, Norm norm)
{
    int n = w.cols;
    Moments m = moments(x, n, norm);
    Vec sum = splat(0), projection = splat(0);
    for (int i = 0; i < n; i += LANES) {
        Vec unit = standardized(x, i, n, m), dout = read_cells(dy, i, n - i);
        Vec g = vmul(dout, read_cells(cells_of(w), i, n - i));
        sum = vadd(sum, g);
        projection = vfma(g, unit, projection);
        store_some(dw + i, vfma(dout, unit, load_some(dw + i, n - i)), n - i);
    }
    Vec mean = splat(norm.centred ? lane_sum(sum) / (float)n : 0);
    Vec slope = splat(-lane_sum(projection) / (float)n);
    for (int i = 0; i < n && dx.data; i += LANES) {
        Vec g = vmul(read_cells(dy, i, n - i), read_cells(cells_of(w), i, n - i));
        Vec inner = vfma(standardized(x, i, n, m), slope, vsub(g, mean));
        Vec before = accumulate ? read_cells(dx, i, n - i) : splat(0);
        write_cells(dx, i, vfma(inner, splat(m.scale), before), n - i);
    }
}

static void normalize_backward(Device *device, Gradient dx, Gradient dw, Gradient dbias, Tensor dy,
                               Tensor x, Tensor w, Norm norm)
{
    /* Partial sums over fixed chunks, added in order, are the same for any thread count. */
    const int chunk = 32;
    int n = w.cols, runs = x.rows * norm.groups;
    Tensor dw_parts = tensor_shape(F32, CEIL_DIV(runs, chunk), n);
    float *workspace = host_workspace(device, 2 * dw_parts.size);
    memset(workspace, 0, 2 * tensor_bytes(dw_parts));
    Tensor dbias_parts = tensor_place(dw_parts, workspace, tensor_bytes(dw_parts));
    dw_parts.data = workspace;
    PARALLEL_FOR(device, x.size * 4)
    for (int part = 0; part < dw_parts.rows; part++) {
        for (int run = part * chunk; run < MIN((part + 1) * chunk, runs); run++) {
            Cells dout = run_of(dy, run, n, norm), total = cells_at(dbias_parts, part, 0);
            if (dbias.tensor.data)
                row_sum(total, total, dout, n);
            normalize_run_backward(dx.tensor.data ? run_of(dx.tensor, run, n, norm) : (Cells){0},
                                   dx.accumulate, row_of(dw_parts, part), dout,
                                   run_of(x, run, n, norm), w, norm);
        }
    }
    sum_rows(device, dw, dw_parts);
    sum_rows(device, dbias, dbias_parts);
}
