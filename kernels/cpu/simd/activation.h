/* Activations, plain or gated. */
#pragma once

#include "kernels/cpu/simd/cells.h"

typedef struct {
    Vec value, slope;
} Curve;

/* x * sigmoid(u), given u and du/dx. */
INLINE Curve self_gated(Vec x, Vec u, Vec du)
{
    Vec gate = vsigmoid(u), value = vmul(x, gate);
    return (Curve){value, vfma(vmul(value, vsub(splat(1), gate)), du, gate)};
}

/* x * Phi(x), with erfc from Abramowitz and Stegun 7.1.26, which is within 1.5e-7. */
INLINE Curve gelu_erf(Vec x)
{
    Vec size = vmax(x, vsub(splat(0), x)), bell = vexp(vmul(vmul(x, x), splat(-0.5F)));
    Vec t = vdiv(splat(1), vfma(size, splat((float)(0.3275911 * M_SQRT1_2)), splat(1)));
    Vec series = vfma(vfma(splat(1.061405429F), t, splat(-1.453152027F)), t, splat(1.421413741F));
    series = vfma(vfma(series, t, splat(-0.284496736F)), t, splat(0.254829592F));
    Vec tail = vmul(vmul(series, t), vmul(bell, splat(0.5F)));
    Vec below = if_less(x, splat(0), tail, vsub(splat(1), tail));
    Vec density = vmul(bell, splat((float)(M_2_SQRTPI * M_SQRT1_2 / 2)));
    return (Curve){vmul(x, below), vfma(x, density, below)};
}

/* Where a caller ignores the slope, inlining drops it. */
INLINE Curve curve_at(Vec x, Activation kind)
{
    switch (kind) {
    case GELU_TANH: { /* (1 + tanh(v)) / 2 = sigmoid(2v) */
        const float linear = (float)(2 * M_2_SQRTPI * M_SQRT1_2), cubic = linear * 0.044715F;
        Vec square = vmul(x, x);
        return self_gated(x, vmul(x, vfma(square, splat(cubic), splat(linear))),
                          vfma(square, splat(3 * cubic), splat(linear)));
    }
    case GELU_ERF: return gelu_erf(x);
    case RELU: return (Curve){vmax(splat(0), x), if_less(splat(0), x, splat(1), splat(0))};
    case SILU: return self_gated(x, x, splat(1));
    default: {
        Vec value = vfma(vsigmoid(vadd(x, x)), splat(2), splat(-1));
        return (Curve){value, vsub(splat(1), vmul(value, value))};
    }
    }
}

static void activate(Device *device, Tensor y, Tensor x, Activation kind)
{
    int n = y.cols;
    PARALLEL_FOR(device, y.size * 4)
    for (int row = 0; row < y.rows; row++) {
        Cells in = cells_at(x, row, 0), out = cells_at(y, row, 0);
        for (int i = 0; i < n; i += LANES) {
            Vec value = curve_at(read_cells(in, i, n - i), kind).value;
            if (x.cols > n)
                value = vmul(value, read_cells(in, n + i, n - i));
            write_cells(out, i, value, n - i);
        }
    }
}

static void activate_backward(Device *device, Tensor dx, Tensor dy, Tensor x, Activation kind)
{
    int n = dy.cols;
    PARALLEL_FOR(device, dy.size * 4)
    for (int row = 0; row < dy.rows; row++) {
        Cells in = cells_at(x, row, 0), din = cells_at(dx, row, 0), douts = cells_at(dy, row, 0);
        for (int i = 0; i < n; i += LANES) {
            Curve curve = curve_at(read_cells(in, i, n - i), kind);
            Vec dout = read_cells(douts, i, n - i);
            if (x.cols > n) {
                write_cells(din, n + i, vmul(dout, curve.value), n - i);
                dout = vmul(dout, read_cells(in, n + i, n - i));
            }
            write_cells(din, i, vmul(dout, curve.slope), n - i);
        }
    }
}
