#include "kernels/check/expect.h"

#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

/* The reference sums in double precision. Cases keep their values about 1, and an fp32 chain of
 * 500 such terms drifts by some 20 roundings of 6e-8; softmax multiplies a score's error by its
 * size. A term that is dropped from a sum of n is about 1 / sqrt(n), far above this. */
static const double FP32_DRIFT = 1e-5;
/* Tensor cores truncate their sums, so the errors of a product's steps of 16 add up: to 1.2e-7 for
 * each of some 70 steps, times partial sums of up to 4. */
static const double TENSOR_CORE_DRIFT = 4e-5;
/* Rounding a sum's terms moves it by 0.42 units of their type times the sum's own deviation. The
 * larger of a row's peak and the output's deviation stands in for that, so this is at least 7
 * deviations of the error: 1.2% in bf16, where one key among 300 typically weighs 4%. */
static const double ROUNDED_TERM_UNITS = 3;

/* The largest relative error of a rounding. That of fp32 is part of its drift. */
static double unit_of(DType dtype)
{
    return dtype == BF16 ? 0x1p-8 : dtype == F16 ? 0x1p-11 : 0;
}

static double half_step_at(DType dtype, double size)
{
    return unit_of(dtype) ? ldexp(unit_of(dtype), ilogb(fmax(size, 0x1p-14))) : 0;
}

static int value_columns(Tensor x)
{
    return x.dtype == BYTES ? x.cols / (int)sizeof(float) : x.cols;
}

float *read_values(Trial *t, Tensor x)
{
    Tensor whole = with_padding(x);
    size_t n = value_count(whole);
    float *values = HOST(t, float, n);
    if (x.packed || unit_of(x.dtype)) {
        LAUNCH(t->device, export_rows, values, whole, 0, x.rows);
    } else if (x.dtype == I32 || x.dtype == F64) {
        void *raw = HOST(t, double, n);
        LAUNCH(t->device, download, raw, x);
        for (size_t i = 0; i < n; i++)
            values[i] = x.dtype == I32 ? (float)((int32_t *)raw)[i] : (float)((double *)raw)[i];
    } else {
        LAUNCH(t->device, download, values, whole);
    }
    for (size_t row = 1; row < (size_t)x.rows && x.padding; row++)
        memmove(values + row * x.cols, values + row * whole.cols, x.cols * sizeof(float));
    return values;
}

const float *tested_values(Trial *t, const char *name, Tensor x)
{
    if (t->subject)
        return t->subject->outputs[t->n_outputs++].values;
    float *values = read_values(t, x);
    survives(t, name);
    RESERVE(t->outputs, t->output_room, t->n_outputs + 1);
    t->outputs[t->n_outputs++] = (Output){values, x.dtype};
    size_t bytes = size_product((size_t)x.rows, value_columns(x) * sizeof(float));
    t->verdict->digest = XXH3_64bits_withSeed(values, bytes, t->verdict->digest);
    return values;
}

/* Where an output is wrong. The extent often names the tile or the edge that is at fault. */
typedef struct {
    size_t count;
    int first_row, first_col, last_row, least_col, last_col;
    float got, wanted;
} Misses;

static void add_miss(Misses *m, int row, int col, float got, float wanted)
{
    if (!m->count)
        *m = (Misses){0, row, col, row, col, col, got, wanted};
    m->count++;
    m->last_row = row;
    m->least_col = MIN(m->least_col, col);
    m->last_col = MAX(m->last_col, col);
}

static bool report(Trial *t, const char *name, const Misses *m, int rows, int cols)
{
    return require(
        t, !m->count,
        "%s[%d, %d] is %.9g, not %.9g; %zu of %d x %d wrong, in rows %d-%d, columns %d-%d", name,
        m->first_row, m->first_col, m->got, m->wanted, m->count, rows, cols, m->first_row,
        m->last_row, m->least_col, m->last_col);
}

static void expect_zero_padding(Trial *t, const char *name, Tensor x)
{
    int stride = x.cols + x.padding;
    const float *values = read_values(t, with_padding(x));
    Misses misses = {0};
    for (int row = 0; row < x.rows; row++)
        for (int col = x.cols; col < stride; col++)
            if (values[(size_t)row * stride + col] != 0)
                add_miss(&misses, row, col, values[(size_t)row * stride + col], 0);
    report(t, name, &misses, x.rows, stride);
}

static double deviation_of(const float *values, int rows, int stride, int count)
{
    double squares = 0;
    for (size_t row = 0; row < (size_t)rows; row++)
        for (int col = 0; col < count; col++)
            squares += pow(values[row * stride + col], 2);
    return sqrt(squares / rows / count);
}

static double share_of_bound(float got, float wanted, DType dtype, double bound)
{
    if (got == round_to(dtype, wanted) || (isnan(got) && isnan(wanted)))
        return 0;
    if (!isfinite(got) || !isfinite(wanted) || !bound)
        return INFINITY;
    double rounding = half_step_at(dtype, fmaxf(fabsf(got), fabsf(wanted)));
    return fmax(fabs((double)got - wanted) - rounding, 0) / bound;
}

static void compare(Trial *t, const char *name, Output got, Tensor x, int first, int count,
                    Accuracy accuracy)
{
    const float *wanted = read_values(t, x);
    int stride = value_columns(x);
    bool on_tensor_cores = t->dtype != F32 && accuracy >= PRODUCT;
    double drift = accuracy == EXACT ? 0 : on_tensor_cores ? TENSOR_CORE_DRIFT : FP32_DRIFT;
    double terms = accuracy == ROUNDED_TERMS ? ROUNDED_TERM_UNITS * unit_of(got.dtype) : 0;
    double deviation = terms ? deviation_of(wanted + first, x.rows, stride, count) : 0;
    Verdict *verdict = t->subject->verdict;
    Misses misses = {0};
    for (int row = 0; row < x.rows; row++) {
        size_t start = (size_t)row * stride;
        double size = deviation;
        for (int col = first; col < first + count && terms; col++)
            size = fmax(size, fabsf(wanted[start + col]));
        for (int col = first; col < first + count; col++) {
            float value = got.values[start + col], right = wanted[start + col];
            double bound = drift * (1 + fabsf(right)) + terms * size;
            double share = share_of_bound(value, right, got.dtype, bound);
            if (share > verdict->worst) {
                verdict->worst = share;
                verdict->worst_output = name;
            }
            if (share > 1)
                add_miss(&misses, row, col - first, value, right);
        }
    }
    report(t, name, &misses, x.rows, count);
}

void expect_columns(Trial *t, const char *name, Tensor x, int first, int count, Accuracy accuracy)
{
    tested_values(t, name, x);
    if (t->subject)
        compare(t, name, t->subject->outputs[t->n_outputs - 1], x, first, count, accuracy);
    else if (x.padding)
        expect_zero_padding(t, name, x);
}

void expect(Trial *t, const char *name, Tensor x, Accuracy accuracy)
{
    if (!x.size)
        return;
    expect_columns(t, name, x, 0, value_columns(x), accuracy);
    if (t->subject && (x.dtype == F32 || x.dtype == BYTES))
        LAUNCH(t->device, upload, x, t->subject->outputs[t->n_outputs - 1].values);
}

static bool same_bytes(Trial *t, Tensor x, Tensor wanted)
{
    size_t bytes = tensor_bytes(x);
    char *both = NEW(char, 2 * bytes);
    LAUNCH(t->device, download, both, x);
    LAUNCH(t->device, download, both + bytes, wanted);
    bool same = !memcmp(both, both + bytes, bytes);
    free(both);
    return same;
}

bool expect_same(Trial *t, const char *name, Tensor x, Tensor wanted)
{
    if (t->subject || !x.size || !survives(t, name) || same_bytes(t, x, wanted))
        return true;
    const float *got = read_values(t, x), *right = read_values(t, wanted);
    int cols = value_columns(x);
    Misses misses = {0};
    for (size_t i = 0; i < (size_t)x.rows * cols; i++)
        if (got[i] != right[i] && !(isnan(got[i]) && isnan(right[i])))
            add_miss(&misses, (int)(i / cols), (int)(i % cols), got[i], right[i]);
    return report(t, name, &misses, x.rows, cols) &&
           require(t, false, "%s differs in its padding, or in the sign of a zero", name);
}

void expect_rows_independent(Trial *t, const char *name, Tensor shape, RowsKernel compute,
                             const void *context)
{
    static const int counts[] = {1, 2, 3, 8, 16, 17, 40, 64, 127, 256, 500, 1024, 2049};
    Tensor whole = unwritten(t, shape), part = zeros(t, shape);
    compute(t, whole, 0, context);
    const float *row = tested_values(t, name, tensor_rows(whole, shape.rows - 1, 1));
    require(t, !isnan(row[0]), "%s is NaN in its last row", name);
    for (size_t i = 0; i < LENGTH(counts) && counts[i] < shape.rows; i++) {
        int first = pick(t, 0, shape.rows - counts[i]);
        Tensor y = tensor_rows(part, i % 2 ? 0 : first, counts[i]);
        char label[128];
        snprintf(label, sizeof label, "for %d rows from %d alone, %s", counts[i], first, name);
        compute(t, y, first, context);
        expect_same(t, label, y, tensor_rows(whole, first, counts[i]));
    }
}

void expect_guards_intact(Trial *t)
{
    survives(t, "the end of the case");
    for (size_t i = 0; i < t->n_allocations && t->guarded; i++) {
        unsigned char guard[GUARD_BYTES] = {0};
        size_t bytes = t->allocations[i].size - GUARD_BYTES, intact = 0;
        LAUNCH(t->device, download, guard,
               tensor_place(tensor_shape(BYTES, 1, GUARD_BYTES), t->allocations[i].data, bytes));
        while (intact < GUARD_BYTES && guard[intact] == UCHAR_MAX)
            intact++;
        require(t, intact == GUARD_BYTES,
                "the case's tensor %zu, of %zu bytes, was written %zu bytes past its end", i, bytes,
                intact);
    }
}
