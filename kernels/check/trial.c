#include "kernels/check/trial.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/random.h"

enum { MAX_REPORT_BYTES = 1500, MAX_LINE_BYTES = 600 };

void trial_end(Trial *t)
{
    if (t->abandoned) {
        device_destroy(t->device);
        t->device = t->abandoned;
    }
    for (size_t i = 0; i < t->n_allocations; i++)
        device_release(t->device, &t->allocations[i]);
    for (size_t i = 0; i < t->n_host_blocks; i++)
        free(t->host_blocks[i]);
    free(t->allocations);
    free(t->host_blocks);
    free(t->outputs);
    text_free(&t->sizes);
}

void describe(Trial *t, const char *format, ...)
{
    char line[MAX_LINE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    text_appendf(&t->sizes, "%s%s", t->sizes.length ? ", " : "", line);
}

bool require(Trial *t, bool holds, const char *format, ...)
{
    t = t->subject ? t->subject : t;
    if (holds || t->abandoned)
        return holds;
    char line[MAX_LINE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    Text *failures = &t->verdict->failures;
    bool has_room = failures->length < MAX_REPORT_BYTES;
    if (!t->failed && !has_room)
        text_appendf(failures, "seed %d too\n", t->seed);
    else if (!t->failed)
        text_appendf(failures, "seed %d: %s\n", t->seed, t->sizes.length ? t->sizes.data : "");
    if (has_room)
        text_appendf(failures, "  %s\n", line);
    t->failed = true;
    return false;
}

static void abandon(Trial *t, const char *doing, const Error *err)
{
    (t->subject ? t->subject : t)->verdict->device_failed = true;
    require(t, false, "the device failed at %s: %s", doing, err->message);
    t->abandoned = t->device;
    t->device = device_create_shapes(t->device->kernels, t->device->dtype);
}

bool survives(Trial *t, const char *doing)
{
    Error err;
    if (device_finish(t->device, &err))
        abandon(t, doing, &err);
    return !t->abandoned;
}

void *host_block(Trial *t, size_t count, size_t size)
{
    RESERVE(t->host_blocks, t->host_block_room, t->n_host_blocks + 1);
    return t->host_blocks[t->n_host_blocks++] = alloc_zeroed(count, size);
}

int pick(Trial *t, int low, int high)
{
    return low + (int)(random_bits((uint64_t)t->seed, t->draws++) % (uint64_t)(high - low + 1));
}

int pick_width(Trial *t, int low, int high)
{
    int width = pick(t, low, high);
    return t->seed % 2 ? width | 1 : ROUND_UP(width, 8);
}

float uniform(Trial *t)
{
    return random_uniform((uint64_t)t->seed, t->draws++);
}

Tensor maybe(Trial *t, Tensor x)
{
    return pick(t, 0, 1) ? x : NONE;
}

/* To nearest, with ties to even. */
float round_to(DType dtype, float x)
{
    if ((dtype != BF16 && dtype != F16) || !isfinite(x))
        return x;
    if (dtype == F16 && fabsf(x) < 0x1p-14F)
        return rintf(x * 0x1p24F) * 0x1p-24F;
    uint32_t bits, step = dtype == BF16 ? 1U << 16 : 1U << 13;
    memcpy(&bits, &x, sizeof bits);
    bits = (bits + step / 2 - !(bits & step)) & -step;
    memcpy(&x, &bits, sizeof x);
    return dtype == F16 && fabsf(x) > 65504 ? x * INFINITY : x;
}

static bool holds_floats(Tensor x)
{
    return x.dtype == F32 || x.dtype == BF16 || x.dtype == F16;
}

/* Each is allocated apart, so that the sanitizers see an overrun. */
Tensor zeros(Trial *t, Tensor shape)
{
    if (t->subject && holds_floats(shape))
        shape.dtype = F32;
    size_t bytes = tensor_bytes(shape), guard = t->guarded ? GUARD_BYTES : 0;
    Tensor block = {.size = bytes + guard, .dtype = BYTES};
    Error err;
    if (device_allocate(t->device, &block, &err))
        abandon(t, "an allocation", &err);
    if (block.data) {
        RESERVE(t->allocations, t->allocation_room, t->n_allocations + 1);
        t->allocations[t->n_allocations++] = block;
    }
    if (guard)
        LAUNCH(t->device, upload,
               tensor_place(tensor_shape(BYTES, 1, GUARD_BYTES), block.data, bytes),
               memset(HOST(t, char, guard), 0xFF, guard));
    return tensor_place(shape, block.data, 0);
}

static void write_values(Trial *t, Tensor to, const float *values, float padding)
{
    Tensor whole = with_padding(to);
    if (to.padding) {
        float *padded = HOST(t, float, whole.size);
        for (size_t row = 0; row < (size_t)to.rows; row++)
            for (int col = 0; col < whole.cols; col++)
                padded[row * whole.cols + col] =
                    col < to.cols ? values[row * to.cols + col] : padding;
        values = padded;
    }
    if (to.packed || to.dtype != F32)
        LAUNCH(t->device, import_rows, whole, 0, to.rows, values);
    else
        LAUNCH(t->device, upload, whole, values);
}

/* Frees `values`. */
static Tensor from_values(Trial *t, Tensor shape, float *values, float padding)
{
    for (size_t i = 0, n = value_count(shape); i < n; i++)
        values[i] = round_to(shape.dtype, values[i]);
    Tensor tensor = zeros(t, shape);
    write_values(t, tensor, values, padding);
    free(values);
    return tensor;
}

Tensor given(Trial *t, Tensor shape, const void *host)
{
    if (holds_floats(shape))
        return from_values(t, shape, alloc_copy(host, value_count(shape), sizeof(float)), 0);
    Tensor tensor = zeros(t, shape);
    LAUNCH(t->device, upload, tensor, host);
    return tensor;
}

static float *fill_with_noise(Trial *t, float *values, size_t count, float deviation)
{
    for (size_t i = 0; i < count; i++)
        values[i] = (uniform(t) - 0.5F) * 3.46F * deviation;
    return values;
}

float *host_noise(Trial *t, size_t count, float deviation)
{
    return fill_with_noise(t, HOST(t, float, count), count, deviation);
}

Tensor noise_of(Trial *t, Tensor shape, float deviation)
{
    size_t n = value_count(shape);
    return from_values(t, shape, fill_with_noise(t, NEW(float, n), n, deviation), 0);
}

Tensor noise(Trial *t, int rows, int cols, float deviation)
{
    return noise_of(t, tensor_shape(t->dtype, rows, cols), deviation);
}

Tensor weight_shape(const Trial *t, DType dtype, int rows, int cols)
{
    return tensor_retyped(device_packed_shape(t->device, rows, cols), dtype);
}

Tensor weight_noise(Trial *t, int rows, int cols, float deviation)
{
    return noise_of(t, weight_shape(t, t->dtype, rows, cols), deviation);
}

static int32_t *host_ids(Trial *t, int n, int limit)
{
    int32_t *ids = HOST(t, int32_t, n);
    for (int i = 0; i < n; i++)
        ids[i] = pick(t, 0, limit - 1);
    return ids;
}

Tensor random_ids(Trial *t, int n, int limit)
{
    return given(t, tensor_shape(I32, n, 1), host_ids(t, n, limit));
}

Tensor random_keys(Trial *t, int rows)
{
    uint64_t *keys = HOST(t, uint64_t, rows);
    for (int i = 0; i < rows; i++)
        keys[i] = random_bits((uint64_t)t->seed, t->draws++);
    return given(t, tensor_shape(BYTES, rows, sizeof *keys), keys);
}

int32_t *host_permutation(Trial *t, int n)
{
    int32_t *order = HOST(t, int32_t, n);
    for (int i = 0; i < n; i++) {
        int other = pick(t, 0, i);
        order[i] = order[other];
        order[other] = i;
    }
    return order;
}

Tensor ids_of_a_share(Trial *t, int n, int limit)
{
    int32_t *ids = host_ids(t, n, limit);
    for (int i = 0; i < n; i += 3)
        ids[i] = -1;
    return given(t, tensor_shape(I32, n, 1), ids);
}

/* Bytes of 0xFF are NaN in every type. A packed matrix keeps the zeros in its padding. */
Tensor unwritten(Trial *t, Tensor shape)
{
    Tensor tensor = zeros(t, shape);
    size_t bytes = size_product(tensor.size, MAX(sizeof(float), dtype_bytes(tensor.dtype)));
    void *nans = memset(NEW(char, bytes), 0xFF, bytes);
    if (tensor.packed)
        write_values(t, tensor, nans, 0);
    else
        LAUNCH(t->device, upload, tensor, nans);
    free(nans);
    return tensor;
}

Tensor unwritten_like(Trial *t, Tensor x, DType dtype)
{
    return unwritten(t, tensor_retyped(x, dtype));
}

Gradient gradient_like(Trial *t, Tensor x, DType dtype)
{
    if (pick(t, 0, 1))
        return (Gradient){noise_of(t, tensor_retyped(x, dtype), 1), true};
    return (Gradient){unwritten_like(t, x, dtype), false};
}

Gradient twin_of(Trial *t, Gradient gradient)
{
    Gradient twin = gradient;
    if (gradient.tensor.size) {
        twin.tensor = zeros(t, gradient.tensor);
        LAUNCH(t->device, copy, twin.tensor, gradient.tensor);
    }
    return twin;
}
