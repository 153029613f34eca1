/* Moving and converting memory, recordings and sleep. */
#include <math.h>
#include <string.h>

#include "base/random.h"
#include "kernels/check/cases.h"

static unsigned char *random_bytes(Trial *t, size_t count)
{
    uint64_t *words = HOST(t, uint64_t, count / 8 + 1), key = (uint64_t)pick(t, 0, 1 << 30);
    for (size_t i = 0; i <= count / 8; i++)
        words[i] = random_bits(key, i);
    return (unsigned char *)words;
}

static void expect_bytes(Trial *t, const char *name, Tensor x, const unsigned char *wanted)
{
    size_t bytes = tensor_bytes(x), at = 0;
    unsigned char *got = HOST(t, unsigned char, bytes);
    LAUNCH(t->device, download, got, x);
    if (!survives(t, name) || !memcmp(got, wanted, bytes))
        return;
    while (got[at] == wanted[at])
        at++;
    require(t, false, "%s: byte %zu of %zu is %d, not %d", name, at, bytes, got[at], wanted[at]);
}

void transfer_case(Trial *t)
{
    int bytes = t->seed == 2 ? (33 << 20) + 4 * pick(t, 1, 1000) : pick_width(t, 1000, 90000);
    describe(t, "%d bytes", bytes);
    Tensor x = zeros(t, tensor_shape(BYTES, bytes, 1));
    unsigned char *wanted = HOST(t, unsigned char, bytes), *host = random_bytes(t, bytes);
    expect_bytes(t, "new memory", x, wanted);
    memcpy(wanted, host, bytes);
    LAUNCH(t->device, upload, x, host);
    /* The caller's memory is its own again as soon as an upload returns. */
    for (int i = 0; i < 50; i++) {
        int count = pick(t, 1, 500), first = pick(t, 0, bytes - count);
        memset(host, i, count);
        memset(wanted + first, i, count);
        LAUNCH(t->device, upload, tensor_rows(x, first, count), host);
    }
    expect_bytes(t, "upload", x, wanted);
}

static Tensor random_shape(Trial *t, bool packed)
{
    int rows = pick(t, 2, t->seed == 7 ? 3000 : 130), cols = pick_width(t, 1, 130);
    describe(t, "%d x %d%s", rows, cols, packed ? " packed" : "");
    return packed ? weight_shape(t, t->dtype, rows, cols) : tensor_shape(t->dtype, rows, cols);
}

/* Unrounded values go in and come out in two pieces each. */
static void check_rows(Trial *t, Tensor shape, const float *values)
{
    Tensor x = zeros(t, shape);
    int cut = pick(t, 1, x.rows - 1), other_cut = pick(t, 1, x.rows - 1);
    LAUNCH(t->device, import_rows, x, cut, x.rows - cut, values + (size_t)cut * x.cols);
    LAUNCH(t->device, import_rows, x, 0, cut, values);
    expect(t, "import_rows", x, EXACT);
    float *exported = HOST(t, float, value_count(x));
    LAUNCH(t->device, export_rows, exported, x, 0, other_cut);
    LAUNCH(t->device, export_rows, exported + (size_t)other_cut * x.cols, x, other_cut,
           x.rows - other_cut);
    expect(t, "export_rows", given(t, tensor_shape(F32, x.rows, x.cols), exported), EXACT);
}

void convert_case(Trial *t)
{
    Tensor shape = random_shape(t, t->seed % 4 == 1 || t->seed % 4 == 2);
    /* Ties in both 16-bit types, and fp16's smallest and largest. */
    static const float edges[] = {0x1.01p0F, 0x1.03p0F, 0x1.002p0F, 0x1.006p0F, 3e-8F,
                                  -2e-6F,    65519,     65520,      -1e30F};
    size_t n = value_count(shape);
    float *values = memcpy(host_noise(t, n, 1), edges, MIN(n, LENGTH(edges)) * sizeof(float));
    if (shape.packed || t->dtype != F32) {
        check_rows(t, shape, values);
        if (shape.packed)
            check_rows(t, tensor_retyped(shape, F32), values);
    }
    Tensor exact = given(t, tensor_retyped(shape, F32), values), x = unwritten(t, shape);
    Tensor y = unwritten(t, shape);
    LAUNCH(t->device, copy, x, exact);
    expect(t, "copy from F32", x, EXACT);
    LAUNCH(t->device, copy, y, x);
    expect(t, "copy", y, EXACT);
    LAUNCH(t->device, copy, exact, x);
    expect(t, "copy to F32", exact, EXACT);

    x = noise_of(t, shape, 1);
    y = noise_of(t, shape, 1);
    /* Rows from the second on start at an unaligned address, if their width is odd. */
    Tensor to = shape.packed ? x : tensor_rows(x, 1, x.rows - 1);
    LAUNCH(t->device, add, to, shape.packed ? y : tensor_rows(y, 0, y.rows - 1));
    expect(t, "add", x, ROUNDED_ONCE);
    LAUNCH(t->device, zero, to);
    expect(t, "zero", x, EXACT);

    LAUNCH(t->device, multiply, y, 0.3F, NONE);
    expect(t, "multiply", y, ROUNDED_ONCE);
    Tensor gradient = noise_of(t, tensor_retyped(shape, F32), 1);
    Tensor mask = noise_of(t, tensor_retyped(shape, F32), 1);
    LAUNCH(t->device, multiply, gradient, -2, mask);
    expect(t, "multiply by a mask", gradient, ROUNDED_ONCE);
}

/* Even seeds keep everything in whole vectors. */
static Tensor shape_around(Trial *t, DType dtype, int rows, int first, int count)
{
    int step = t->seed % 2 ? 1 : 8, padding = step * pick(t, 0, 2);
    Tensor shape = tensor_shape(dtype, rows, first + count + step * pick(t, 0, 3) + padding);
    shape.cols -= padding;
    shape.padding = padding;
    return shape;
}

/* Random bytes hold NaNs, which a conversion would change. */
void columns_case(Trial *t)
{
    DType dtype = t->seed % 4 < 2 ? t->dtype : F32;
    int rows = t->seed == 6 ? 700 : pick(t, 1, 40), step = t->seed % 2 ? 1 : 8;
    int count = t->seed == 7 ? 0 : pick_width(t, t->seed == 6 ? 400 : 1, 500);
    int to_first = step * pick(t, 0, 5), from_first = step * pick(t, 0, 5);
    describe(t, "%d rows, %d columns from %d to %d", rows, count, from_first, to_first);
    Tensor to = zeros(t, shape_around(t, dtype, rows, to_first, count));
    Tensor from = zeros(t, shape_around(t, dtype, rows, from_first, count));
    unsigned char *wanted = random_bytes(t, tensor_bytes(to));
    unsigned char *source = random_bytes(t, tensor_bytes(from));
    LAUNCH(t->device, upload, to, wanted);
    LAUNCH(t->device, upload, from, source);
    LAUNCH(t->device, copy_columns, to, to_first, from, from_first, count);
    size_t width = dtype_bytes(dtype);
    for (size_t row = 0; row < (size_t)rows; row++)
        memcpy(wanted + (row * with_padding(to).cols + to_first) * width,
               source + (row * with_padding(from).cols + from_first) * width, count * width);
    expect_bytes(t, "copy_columns", to, wanted);
}

static uint64_t checksum_of(Trial *t, Tensor x, const unsigned char *content)
{
    uint64_t sum = 0;
    LAUNCH(t->device, upload, x, content);
    LAUNCH(t->device, checksum, &sum, x);
    survives(t, "checksum");
    return sum;
}

void checksum_case(Trial *t)
{
    int n = t->seed < 2 ? pick_width(t, 20, 3000) : pick_width(t, 100000, 200000);
    n = t->seed >= 2 && t->effort.large ? 31 * n : n;
    describe(t, "%d elements", n);
    Tensor x = zeros(t, tensor_shape(t->dtype, 1, n));
    size_t width = dtype_bytes(t->dtype);
    unsigned char *content = random_bytes(t, tensor_bytes(x));
    uint64_t sum = checksum_of(t, x, content);
    require(t, checksum_of(t, zeros(t, x), content) == sum, "equal tensors' checksums differ");
    for (int i = 0; i < 6; i++) {
        size_t at = i == 0 ? 0 : i == 1 ? n - 1 : pick(t, 0, n - 1);
        unsigned char *byte = content + at * width + i % width, bit = 1 << pick(t, 0, 7);
        *byte ^= bit;
        require(t, checksum_of(t, x, content) != sum, "the checksum misses element %zu", at);
        *byte ^= bit;
    }
    for (size_t run = width; 2 * run <= tensor_bytes(x); run *= 8) {
        unsigned char *swapped = memcpy(HOST(t, char, tensor_bytes(x)), content, tensor_bytes(x));
        memcpy(swapped, content + run, run);
        memcpy(swapped + run, content, run);
        require(t, checksum_of(t, x, swapped) != sum,
                "the checksum misses a swap of the first two runs of %zu bytes", run);
    }
}

/* A few kernels in a chain, with a product among them. */
typedef struct {
    Tensor ids, table, gain, weight, x, normed, y;
} Chain;

static Chain chain_create(Trial *t)
{
    int rows = pick(t, 1, 24), width = pick_width(t, 16, 100), outputs = pick_width(t, 16, 100);
    describe(t, "%d rows, %d inputs, %d outputs", rows, width, outputs);
    Chain c = {.ids = random_ids(t, rows, 50)};
    c.table = weight_noise(t, 50, width, 1);
    c.gain = noise(t, 1, width, 1);
    c.weight = weight_noise(t, outputs, width, 0.1F);
    c.x = unwritten(t, tensor_shape(t->dtype, rows, width));
    c.normed = unwritten(t, c.x);
    c.y = unwritten(t, tensor_shape(t->dtype, rows, outputs));
    return c;
}

static void chain_run(Trial *t, const Chain *c, Tensor y)
{
    LAUNCH(t->device, gather, c->x, c->table, c->ids, false);
    LAUNCH(t->device, copy, c->normed, c->x);
    LAUNCH(t->device, norm, c->x, c->normed, c->gain, NONE, (Norm){.eps = 1e-5F, .groups = 1});
    LAUNCH(t->device, linear, y, c->x, c->weight, NONE, NONE);
}

static void check_repeat(Trial *t, const Chain *c, Recording **recording, const char *name)
{
    int32_t *ids = HOST(t, int32_t, c->ids.rows);
    for (int i = 0; i < c->ids.rows; i++)
        ids[i] = pick(t, 0, c->table.rows - 1);
    Tensor launched = unwritten(t, c->y);
    if (t->abandoned)
        return;
    device_begin_repeat(t->device, recording);
    device_upload(t->device, c->ids, ids);
    chain_run(t, c, c->y);
    device_end_repeat(t->device, recording);
    LAUNCH(t->device, upload, c->ids, ids);
    chain_run(t, c, launched);
    expect_same(t, name, c->y, launched);
    require(t, !isnan(tested_values(t, name, c->y)[0]), "%s is NaN", name);
}

void replay_case(Trial *t)
{
    Device *device = t->device;
    Chain chains[] = {chain_create(t), chain_create(t)};
    Recording *recordings[2] = {0};
    for (int i = 0; i < 6; i++)
        check_repeat(t, &chains[i % 2], &recordings[i % 2], i < 2 ? "recorded y" : "replayed y");
    device_forget(device, &recordings[0]);
    device_forget(device, &recordings[1]);
}

static void set_asleep(Trial *t, bool asleep)
{
    Error err;
    if (!t->abandoned && device_set_asleep(t->device, asleep, &err))
        require(t, false, "cannot %s: %s", asleep ? "sleep" : "wake", err.message);
}

/* A recording holds addresses, so its replay shows that they stay. */
void sleep_case(Trial *t)
{
    Device *device = t->device;
    Chain chain = chain_create(t);
    int bytes = t->seed ? (35 << 20) + 4 : 70000;
    describe(t, "%d bytes", bytes);
    Tensor kept = zeros(t, tensor_shape(BYTES, bytes, 1)), scratch = tensor_retyped(kept, BYTES);
    Error err;
    if (device_allocate_scratch(device, &scratch, &err)) {
        require(t, false, "%s", err.message);
        return;
    }
    Recording *recording = NULL;
    check_repeat(t, &chain, &recording, "y before sleep");
    for (int i = 0; i < 2 && !t->failed; i++) {
        unsigned char *content = random_bytes(t, bytes);
        LAUNCH(t->device, upload, kept, content);
        for (int turn = 0; turn < 4; turn++)
            set_asleep(t, turn < 2);
        if (t->failed)
            break;
        expect_bytes(t, "content after sleep", kept, content);
        LAUNCH(t->device, copy, scratch, kept);
        expect_bytes(t, "scratch after sleep", scratch, content);
        check_repeat(t, &chain, &recording, "y after sleep");
    }
    device_forget(device, &recording);
    device_release(device, &scratch);
}
