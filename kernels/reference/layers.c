#include <math.h>
#include <stdlib.h>

#include "kernels/reference/reference.h"

void reference_gather(Device *device UNUSED, Tensor y, Tensor table, Tensor ids, bool accumulate)
{
    const int32_t *id = ids.data;
    for (int row = 0; row < y.rows; row++)
        for (int i = 0; i < y.cols; i++)
            put_gradient((Gradient){y, accumulate}, row, i,
                         id[row] < 0 ? 0 : AT(table, id[row], i));
}

void reference_gather_backward(Device *device UNUSED, Tensor dtable, Tensor dy, Tensor ids)
{
    const int32_t *id = ids.data;
    for (int row = 0; row < dy.rows; row++)
        for (int i = 0; i < dy.cols && id[row] >= 0; i++)
            AT(dtable, id[row], i) += AT(dy, row, i);
}

void reference_linear(Device *device UNUSED, Tensor y, Tensor x, Tensor w, Tensor bias,
                      Tensor residual)
{
    for (int row = 0; row < y.rows; row++) {
        for (int out = 0; out < w.rows; out++) {
            double sum = bias.data ? AT(bias, 0, out) : 0;
            for (int in = 0; in < w.cols; in++)
                sum += (double)AT(x, row, in) * AT(w, out, in);
            AT(y, row, out) = (float)(sum + (residual.data ? AT(residual, row, out) : 0));
        }
    }
}

void reference_linear_backward(Device *device UNUSED, Gradient dx, Gradient dw, Gradient dbias,
                               Tensor dy, Tensor x, Tensor w)
{
    for (int in = 0; in < w.cols; in++) {
        for (int row = 0; row < dy.rows; row++) {
            double sum = 0;
            for (int out = 0; out < w.rows; out++)
                sum += (double)AT(dy, row, out) * AT(w, out, in);
            put_gradient(dx, row, in, sum);
        }
        for (int out = 0; out < w.rows; out++) {
            double sum = 0;
            for (int row = 0; row < dy.rows; row++)
                sum += (double)AT(dy, row, out) * AT(x, row, in);
            put_gradient(dw, out, in, sum);
        }
    }
    for (int out = 0; out < w.rows; out++) {
        double sum = 0;
        for (int row = 0; row < dy.rows; row++)
            sum += AT(dy, row, out);
        put_gradient(dbias, 0, out, sum);
    }
}

typedef struct {
    double mean, scale;
} Moments;

static Moments moments(const float *x, int n, Norm norm)
{
    double mean = 0, variance = 0;
    for (int i = 0; i < n && norm.centred; i++)
        mean += (double)x[i] / n;
    for (int i = 0; i < n; i++)
        variance += (x[i] - mean) * (x[i] - mean) / n;
    return (Moments){mean, 1 / sqrt(variance + norm.eps)};
}

void reference_norm(Device *device UNUSED, Tensor y, Tensor x, Tensor w, Tensor bias, Norm norm)
{
    for (int run = 0; run < x.rows * norm.groups; run++) {
        int row = run / norm.groups, col = norm.first_col + run % norm.groups * w.cols;
        Moments m = moments(&AT(x, row, col), w.cols, norm);
        for (int i = 0; i < w.cols; i++)
            AT(y, row, col + i) = (float)((AT(x, row, col + i) - m.mean) * m.scale * AT(w, 0, i) +
                                          (bias.data ? AT(bias, 0, i) : 0));
    }
}

void reference_norm_backward(Device *device UNUSED, Gradient dx, Gradient dw, Gradient dbias,
                             Tensor dy, Tensor x, Tensor w, Norm norm)
{
    int n = w.cols;
    double *dw_sum = NEW(double, n), *dbias_sum = NEW(double, n);
    for (int run = 0; run < x.rows * norm.groups; run++) {
        int row = run / norm.groups, col = norm.first_col + run % norm.groups * n;
        const float *in = &AT(x, row, col), *dout = &AT(dy, row, col);
        Moments m = moments(in, n, norm);
        double mean = 0, projection = 0;
        for (int i = 0; i < n; i++) {
            double unit = (in[i] - m.mean) * m.scale, dunit = (double)dout[i] * AT(w, 0, i);
            mean += norm.centred ? dunit / n : 0;
            projection += dunit * unit / n;
            dw_sum[i] += dout[i] * unit;
            dbias_sum[i] += dout[i];
        }
        for (int i = 0; i < n; i++) {
            double unit = (in[i] - m.mean) * m.scale, dunit = (double)dout[i] * AT(w, 0, i);
            put_gradient(dx, row, col + i, m.scale * (dunit - mean - unit * projection));
        }
    }
    for (int i = 0; i < n; i++) {
        put_gradient(dw, 0, i, dw_sum[i]);
        put_gradient(dbias, 0, i, dbias_sum[i]);
    }
    free(dw_sum);
    free(dbias_sum);
}

static double activation_at(Activation kind, double x)
{
    switch (kind) {
    case GELU_TANH: return x / 2 * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
    case GELU_ERF: return x / 2 * (1 + erf(x / M_SQRT2));
    case RELU: return fmax(x, 0);
    case SILU: return x / (1 + exp(-x));
    default: return tanh(x);
    }
}

/* A central difference, so that the fast kernels' derivatives meet something independent. */
static double slope_at(Activation kind, double x)
{
    const double h = 1e-6;
    return kind == RELU ? x > 0 : (activation_at(kind, x + h) - activation_at(kind, x - h)) / h / 2;
}

void reference_activate(Device *device UNUSED, Tensor y, Tensor x, Activation kind)
{
    for (int row = 0; row < y.rows; row++)
        for (int i = 0; i < y.cols; i++)
            AT(y, row, i) = (float)(activation_at(kind, AT(x, row, i)) *
                                    (x.cols > y.cols ? AT(x, row, y.cols + i) : 1));
}

void reference_activate_backward(Device *device UNUSED, Tensor dx, Tensor dy, Tensor x,
                                 Activation kind)
{
    bool gated = x.cols > dy.cols;
    for (int row = 0; row < dy.rows; row++) {
        for (int i = 0; i < dy.cols; i++) {
            double up = gated ? AT(x, row, dy.cols + i) : 1, dout = AT(dy, row, i);
            AT(dx, row, i) = (float)(dout * up * slope_at(kind, AT(x, row, i)));
            if (gated)
                AT(dx, row, dy.cols + i) = (float)(dout * activation_at(kind, AT(x, row, i)));
        }
    }
}
