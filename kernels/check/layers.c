/* Embeddings, norms, activations and the optimizers. */
#include <math.h>

#include "kernels/check/cases.h"

void gather_case(Trial *t)
{
    bool many = t->seed >= 8, is_weight = t->seed % 4 < 2, accumulate = pick(t, 0, 1);
    int rows = many ? pick(t, 4097, 9000) : pick(t, 1, 90), entries = pick(t, 1, 40);
    int cols = t->seed == 4 ? 896 : pick_width(t, 1, many ? 16 : 150);
    entries *= many ? 8 : 1;
    describe(t, "%d rows of %d from %s of %d%s", rows, cols,
             is_weight ? "a weight" : "an activation", entries, accumulate ? ", added" : "");
    Tensor table = is_weight ? weight_noise(t, entries, cols, 1) : noise(t, entries, cols, 1);
    Tensor ids = t->seed % 3 == 2 ? random_ids(t, rows, entries) : ids_of_a_share(t, rows, entries);
    Tensor y = noise(t, rows, cols, 1);
    LAUNCH(t->device, gather, y, table, ids, accumulate);
    expect(t, "y", y, accumulate ? ROUNDED_ONCE : EXACT);

    Tensor dy = noise(t, rows, cols, fminf(1, sqrtf((float)entries / (float)rows)));
    Tensor dtable = noise_of(t, tensor_retyped(table, is_weight ? F32 : t->dtype), 1);
    Tensor twin = twin_of(t, (Gradient){dtable}).tensor;
    LAUNCH(t->device, gather_backward, dtable, dy, ids);
    expect(t, "dtable", dtable, is_weight ? ROUNDED_ONCE : ROUNDED_TERMS);
    LAUNCH(t->device, gather_backward, twin, dy, ids);
    expect_same(t, "repeated dtable", twin, dtable);
}

typedef struct {
    Norm norm;
    Tensor x, w, bias;
} Normalizing;

static Normalizing random_norm(Trial *t, int rows, int width, int groups)
{
    Normalizing n = {.norm = {.centred = t->seed % 4 == 1 || t->seed % 4 == 2, .eps = 1e-5F}};
    int step = t->seed % 2 ? 1 : 8, margin = groups > 1 ? step * pick(t, 0, 3) : 0;
    n.norm.groups = groups;
    n.norm.first_col = groups > 1 ? step * pick(t, 0, 5) : 0;
    int cols = n.norm.first_col + groups * width + margin;
    /* A variance near eps shows whether that is added; a mean, whether it is taken off. */
    float deviation = t->seed % 5 == 3 ? 0.03F : 3,
          *x = host_noise(t, (size_t)rows * cols, deviation);
    for (size_t i = 0; i < (size_t)rows * cols; i++)
        x[i] += deviation;
    n.x = given(t, tensor_shape(t->dtype, rows, cols), x);
    n.w = noise(t, 1, width, 1);
    n.bias = maybe(t, noise(t, 1, width, 1));
    describe(t, "%s, %d x %d, %d groups of %d from column %d%s", n.norm.centred ? "layer" : "RMS",
             rows, cols, groups, width, n.norm.first_col, n.bias.size ? ", bias" : "");
    return n;
}

static void normalize(Trial *t, Tensor y, int first, const void *normalizing)
{
    const Normalizing *n = normalizing;
    LAUNCH(t->device, norm, y, tensor_rows(n->x, first, y.rows), n->w, n->bias, n->norm);
}

void norm_case(Trial *t)
{
    static const int real_widths[] = {896, 1023, 4096, 4095, 128, 2049};
    int rows = pick(t, 1, 120), width = pick_width(t, 5, 100), groups = pick(t, 1, 3);
    if (t->seed >= 14) {
        rows = pick(t, 1300, 1400);
        width = pick_width(t, 8, 16);
        groups = 16;
    } else if (t->seed >= 8) {
        rows = pick(t, 1, 20);
        width = real_widths[t->seed - 8];
        groups = width == 128 ? 16 : 1;
    }
    Normalizing n = random_norm(t, rows, width, groups);
    Tensor y = noise(t, rows, n.x.cols, 1);
    normalize(t, y, 0, &n);
    expect(t, "y", y, ROUNDED_ONCE);

    float deviation = t->seed % 5 == 3 ? 0.01F : fminf(1, 2 / sqrtf((float)(rows * groups)));
    Tensor dy = noise(t, rows, n.x.cols, deviation);
    Gradient dx = gradient_like(t, n.x, t->dtype), dw = gradient_like(t, n.w, F32);
    Gradient dbias = n.bias.size ? gradient_like(t, n.w, F32) : (Gradient){0};
    describe(t, "accumulating dx %d, dw %d, dbias %d", dx.accumulate, dw.accumulate,
             dbias.accumulate);
    Gradient twins[] = {twin_of(t, dx), twin_of(t, dw), twin_of(t, dbias)};
    LAUNCH(t->device, norm_backward, dx, dw, dbias, dy, n.x, n.w, n.norm);
    expect(t, "dx", dx.tensor, ROUNDED_ONCE);
    expect(t, "dw", dw.tensor, ROUNDED_ONCE);
    expect(t, "dbias", dbias.tensor, ROUNDED_ONCE);
    LAUNCH(t->device, norm_backward, twins[0], twins[1], twins[2], dy, n.x, n.w, n.norm);
    expect_same(t, "repeated dx", twins[0].tensor, dx.tensor);
    expect_same(t, "repeated dw", twins[1].tensor, dw.tensor);
    expect_same(t, "repeated dbias", twins[2].tensor, dbias.tensor);
}

void norm_rows_case(Trial *t)
{
    static const int widths[] = {64, 77, 896, 1025, 4096, 128};
    int width = widths[t->seed], rows = t->effort.large ? 2500 : width > 128 ? 18 : 130;
    Normalizing n = random_norm(t, rows, width, 1);
    expect_rows_independent(t, "y", n.x, normalize, &n);
}

void activation_case(Trial *t)
{
    static const char *const names[] = {"gelu_tanh", "gelu_erf", "relu", "silu", "tanh"};
    Activation kind = (Activation)(t->seed % (TANH + 1));
    bool gated = t->seed % 4 == 1 || t->seed % 4 == 2;
    int rows = pick(t, 1, 100), width = pick_width(t, 1, 100);
    if (t->seed == 18) {
        rows = t->effort.large ? 600 : 6;
        width = 4864;
    }
    int cols = gated ? 2 * width : width;
    describe(t, "%s%s, %d x %d", gated ? "gated " : "", names[kind], rows, width);
    float deviation = gated || t->seed < 10 ? 2 : 80; /* Far into the tails. */
    Tensor x = noise(t, rows, cols, deviation), dy = noise(t, rows, width, 1);
    Tensor y = unwritten_like(t, dy, t->dtype), dx = unwritten_like(t, x, t->dtype);
    LAUNCH(t->device, activate, y, x, kind);
    expect(t, "y", y, ROUNDED_ONCE);
    LAUNCH(t->device, activate_backward, dx, dy, x, kind);
    expect(t, "dx", dx, ROUNDED_ONCE);
    Tensor twin = unwritten(t, dx);
    LAUNCH(t->device, activate_backward, twin, dy, x, kind);
    expect_same(t, "repeated dx", twin, dx);
}

void optimizer_case(Trial *t)
{
    bool adam = t->seed % 4 < 2, packed = t->seed < 4 || t->seed == 7;
    int rows = packed ? pick(t, 1, 130) : 1, cols = pick_width(t, 1, packed ? 130 : 5000);
    rows *= t->seed == 7 && t->effort.large ? 300 : 1;
    describe(t, "%s, %d x %d%s", adam ? "AdamW" : "SGD", rows, cols, packed ? " packed" : "");
    Tensor shape = packed ? weight_shape(t, F32, rows, cols) : tensor_shape(F32, rows, cols);
    Tensor w = noise_of(t, shape, 1), mean = zeros(t, shape), variance = zeros(t, shape);
    Tensor total = zeros(t, tensor_shape(F64, 1, 1)), twin = zeros(t, total);
    Tensor rounded = t->dtype == F32 ? NONE : unwritten_like(t, shape, t->dtype);
    for (int step = 1; step <= 3; step++) {
        Tensor dw = noise_of(t, shape, 1);
        Update update = {0.1F, 0.05F, 0.5F, 0.9, 0.95, 1e-3, step, rounded};
        LAUNCH(t->device, add_squares, total, dw);
        LAUNCH(t->device, add_squares, twin, dw);
        if (adam)
            LAUNCH(t->device, adamw, w, dw, mean, variance, &update);
        else
            LAUNCH(t->device, sgd, w, dw, &update);
    }
    expect(t, "squares", total, ROUNDED_ONCE);
    expect_same(t, "repeated squares", twin, total);
    expect(t, "w", w, ROUNDED_ONCE);
    expect(t, "mean", mean, ROUNDED_ONCE);
    expect(t, "variance", variance, ROUNDED_ONCE);
    if (t->subject && rounded.size)
        LAUNCH(t->device, copy, rounded, w);
    expect(t, "rounded", rounded, EXACT);
}

/* The last rows and columns alone, as another micro-batch on another rank has them. */
static void check_dropout_of_a_corner(Trial *t, Tensor y, Tensor x, Tensor residual, Dropout d)
{
    int row = pick(t, 0, y.rows - 1), col = pick(t, 0, y.cols - 1), rows = y.rows - row;
    Tensor corners[] = {y, x, residual};
    for (size_t i = 0; i < LENGTH(corners) && corners[i].size; i++) {
        Tensor from = tensor_rows(corners[i], row, rows);
        corners[i] = zeros(t, tensor_shape(t->dtype, rows, y.cols - col));
        LAUNCH(t->device, copy_columns, corners[i], 0, from, col, y.cols - col);
    }
    d.keys = d.keys.size ? tensor_rows(d.keys, row, rows) : NONE;
    d.first_col += col;
    LAUNCH(t->device, dropout, corners[1], corners[1], corners[2], d);
    expect_same(t, "a corner of y, in place", corners[1], corners[0]);
}

void dropout_case(Trial *t)
{
    int rows = pick(t, 1, 60), cols = pick_width(t, 1, t->seed < 6 ? 100 : 1200);
    Dropout d = {.rate = t->seed == 5 ? 0 : (float)pick(t, 5, 90) / 100};
    d.site = (uint32_t)pick(t, 0, 1000);
    d.keys = d.rate > 0 ? random_keys(t, rows) : NONE;
    d.first_col = t->seed % 3 ? pick(t, 1, 5000) : 0;
    describe(t, "%d x %d from column %d, rate %g", rows, cols, d.first_col, d.rate);
    Tensor x = noise(t, rows, cols, 1), y = unwritten(t, tensor_shape(t->dtype, rows, cols));
    Tensor residual = t->seed % 4 == 0 || t->seed % 4 == 3 ? noise(t, rows, cols, 1) : NONE;
    LAUNCH(t->device, dropout, y, x, residual, d);
    expect(t, "y", y, ROUNDED_ONCE);
    check_dropout_of_a_corner(t, y, x, residual, d);
}
