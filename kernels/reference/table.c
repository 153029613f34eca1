/* The reference table, with its kernels on flat buffers. */
#include <math.h>

#include "kernels/reference/reference.h"

static size_t packed_size(int rows, int cols)
{
    return tensor_shape(F32, rows, cols).size;
}

static Tensor rows_of_weight(Tensor weight, int first, int count)
{
    weight.packed = false;
    return tensor_rows(weight, first, count);
}

static void import_rows(Device *device, Tensor weight, int first, int count, const float *host)
{
    host_upload(device, rows_of_weight(weight, first, count), host);
}

static void export_rows(Device *device, float *host, Tensor weight, int first, int count)
{
    host_download(device, host, rows_of_weight(weight, first, count));
}

static void add(Device *device UNUSED, Tensor to, Tensor from)
{
    for (size_t i = 0; i < to.size; i++)
        AT(to, 0, i) += AT(from, 0, i);
}

static void multiply(Device *device UNUSED, Tensor x, float factor, Tensor mask)
{
    for (size_t i = 0; i < x.size; i++)
        AT(x, 0, i) *= mask.data ? factor * AT(mask, 0, i) : factor;
}

static void dropout(Device *device UNUSED, Tensor y, Tensor x, Tensor residual, Dropout d)
{
    for (int row = 0; row < y.rows; row++) {
        DropStream stream = drop_stream(d.rate > 0 ? ((uint64_t *)d.keys.data)[row] : 0, d.site, 0);
        for (int i = 0; i < y.cols; i++) {
            bool stays = drop_keeps(stream, (uint32_t)(d.first_col + i), drop_threshold(d.rate));
            double kept = stays ? AT(x, row, i) / (1 - (double)d.rate) : 0;
            AT(y, row, i) = (float)(kept + (residual.data ? AT(residual, row, i) : 0));
        }
    }
}

static void add_squares(Device *device UNUSED, Tensor total, Tensor x)
{
    for (size_t i = 0; i < x.size; i++)
        *(double *)total.data += (double)AT(x, 0, i) * AT(x, 0, i);
}

static void adamw(Device *device UNUSED, Tensor w, Tensor dw, Tensor mean, Tensor variance,
                  const Update *u)
{
    for (size_t i = 0; i < w.size; i++) {
        double g = (double)AT(dw, 0, i) * u->gradient_scale;
        double m = u->beta1 * AT(mean, 0, i) + (1 - u->beta1) * g;
        double v = u->beta2 * AT(variance, 0, i) + (1 - u->beta2) * g * g;
        double step =
            m / (1 - pow(u->beta1, u->step)) / (sqrt(v / (1 - pow(u->beta2, u->step))) + u->eps);
        AT(mean, 0, i) = (float)m;
        AT(variance, 0, i) = (float)v;
        AT(w, 0, i) -= (float)(u->lr * (step + u->weight_decay * AT(w, 0, i)));
    }
}

static void sgd(Device *device UNUSED, Tensor w, Tensor dw, const Update *u)
{
    for (size_t i = 0; i < w.size; i++)
        AT(w, 0, i) -= u->lr * (AT(dw, 0, i) * u->gradient_scale + u->weight_decay * AT(w, 0, i));
}

const Kernels reference_kernels = {
    .name = "reference",
    HOST_KERNELS,
    .copy = host_copy,
    .packed_size = packed_size,
    .page_size = reference_page_size,
    .import_rows = import_rows,
    .export_rows = export_rows,
    .add = add,
    .multiply = multiply,
    .dropout = dropout,
    .gather = reference_gather,
    .gather_backward = reference_gather_backward,
    .linear = reference_linear,
    .linear_backward = reference_linear_backward,
    .norm = reference_norm,
    .norm_backward = reference_norm_backward,
    .activate = reference_activate,
    .activate_backward = reference_activate_backward,
    .rotate = reference_rotate,
    .attention = reference_attention,
    .attention_backward = reference_attention_backward,
    .logprobs = reference_logprobs,
    .logprobs_backward = reference_logprobs_backward,
    .sample = reference_sample,
    .top_k = reference_top_k,
    .soft_dots = reference_soft_dots,
    .add_soft_gradient = reference_add_soft_gradient,
    .route = reference_route,
    .route_backward = reference_route_backward,
    .mix = reference_mix,
    .mix_backward = reference_mix_backward,
    .add_squares = add_squares,
    .adamw = adamw,
    .sgd = sgd,
};
