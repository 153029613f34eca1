/* Products, and the head that they feed. */
#include <math.h>

#include "kernels/check/cases.h"

typedef struct {
    Tensor x, w, bias, residual;
} Product;

static Product random_product(Trial *t, int rows, int inputs, int outputs, bool biased,
                              bool residual)
{
    describe(t, "%d rows, %d inputs, %d outputs%s%s", rows, inputs, outputs, biased ? ", bias" : "",
             residual ? ", residual" : "");
    Product p = {.x = noise(t, rows, inputs, 1)};
    p.w = weight_noise(t, outputs, inputs, 1 / sqrtf((float)inputs));
    p.bias = biased ? noise(t, 1, outputs, 1) : NONE;
    p.residual = residual ? noise(t, rows, outputs, 1) : NONE;
    return p;
}

static void multiply(Trial *t, Tensor y, int first, const void *product)
{
    const Product *p = product;
    Tensor residual = p->residual.size ? tensor_rows(p->residual, first, y.rows) : NONE;
    if (t->seed % 3 == 0 && t->device->kernels->prepare_linear)
        LAUNCH(t->device, prepare_linear, y, p->w, p->bias, residual);
    LAUNCH(t->device, linear, y, tensor_rows(p->x, first, y.rows), p->w, p->bias, residual);
}

static const char *mode_of(Gradient gradient)
{
    return !gradient.tensor.size ? "absent" : gradient.accumulate ? "added" : "written";
}

static void check_backward(Trial *t, const Product *p, Tensor dy)
{
    int absent = t->seed < 4 ? -1 : pick(t, 0, 5);
    Gradient none = {0}, dx = absent == 0 ? none : gradient_like(t, p->x, t->dtype);
    Gradient dw = absent == 1 ? none : gradient_like(t, p->w, F32);
    Gradient dbias = absent == 2 || !p->bias.size ? none : gradient_like(t, p->bias, F32);
    describe(t, "dx %s, dw %s, dbias %s", mode_of(dx), mode_of(dw), mode_of(dbias));
    Gradient twins[] = {twin_of(t, dx), twin_of(t, dw), twin_of(t, dbias)};
    LAUNCH(t->device, linear_backward, dx, dw, dbias, dy, p->x, p->w);
    expect(t, "dx", dx.tensor, PRODUCT);
    expect(t, "dw", dw.tensor, PRODUCT);
    expect(t, "dbias", dbias.tensor, PRODUCT);
    if (dw.tensor.size) {
        /* The gradient norm reads the padding too. */
        Tensor squares = zeros(t, tensor_shape(F64, 1, 1));
        LAUNCH(t->device, add_squares, squares, dw.tensor);
        expect(t, "dw's squares", squares, ROUNDED_ONCE);
    }
    if (t->subject)
        return;
    LAUNCH(t->device, linear_backward, twins[0], twins[1], twins[2], dy, p->x, p->w);
    expect_same(t, "repeated dx", twins[0].tensor, dx.tensor);
    expect_same(t, "repeated dw", twins[1].tensor, dw.tensor);
    expect_same(t, "repeated dbias", twins[2].tensor, dbias.tensor);
}

enum { ROWS, INPUTS, OUTPUTS };

void linear_case(Trial *t)
{
    int sizes[] = {pick(t, 1, 70), 0, 0}, kind = t->seed / 2 % 5;
    sizes[INPUTS] = pick_width(t, 1, 70);
    sizes[OUTPUTS] = pick_width(t, 1, 70);
    bool scalar_head = kind == 1;
    if (scalar_head)
        sizes[OUTPUTS] = 1 + t->seed % 3;
    /* One of the three sizes crosses the depth block, a different one in each product. */
    if (kind > 1)
        sizes[kind - 2] = t->seed < 10 ? pick_width(t, 1001, 1100) : 896 + t->seed % 2;
    if (t->seed == 0 && t->effort.large)
        sizes[INPUTS] = sizes[OUTPUTS] = 896;
    if (t->seed == 10 || t->seed == 11)
        sizes[ROWS] = 1;
    bool biased = scalar_head || t->seed % 8 < 5, residual = !scalar_head && t->seed % 3 != 2;
    Product p = random_product(t, sizes[ROWS], sizes[INPUTS], sizes[OUTPUTS], biased, residual);
    Tensor y =
        unwritten(t, tensor_shape(scalar_head ? F32 : t->dtype, sizes[ROWS], sizes[OUTPUTS]));
    describe(t, scalar_head ? "y in F32" : "y in the device's type");
    multiply(t, y, 0, &p);
    expect(t, "y", y, PRODUCT);
    check_backward(t, &p, noise(t, y.rows, y.cols, 1 / sqrtf((float)y.rows)));
}

void head_case(Trial *t)
{
    int rows = pick(t, 1, 24), inputs = pick_width(t, 8, 70), vocabulary = pick(t, 2, 1200);
    if (t->seed == 2)
        vocabulary = ROUND_UP(vocabulary, 64);
    if (t->seed == 4) {
        inputs = t->effort.large ? 64 : 896;
        vocabulary = t->effort.large ? 50257 : 130;
    }
    Product p = random_product(t, rows, inputs, vocabulary, t->seed % 3 == 0, false);
    Tensor logits = unwritten(t, device_logits_shape(t->device, F32, rows, vocabulary));
    multiply(t, logits, 0, &p);
    expect(t, "logits", logits, PRODUCT);
    check_backward(t, &p, check_logprobs(t, logits));
}

typedef enum { PLAIN, BIASED, RESIDUAL, BOTH, SCALAR_HEAD, LOGITS } Ending;

void linear_rows_case(Trial *t)
{
    /* Rows, inputs and outputs. The large ones are those of Qwen2.5-0.5B and GPT-2. */
    static const struct {
        Ending ending;
        int small[3], large[3];
    } products[] = {
        {BIASED, {130, 128, 72}, {3000, 896, 1152}},  {BOTH, {70, 531, 45}, {1100, 531, 145}},
        {LOGITS, {70, 64, 203}, {300, 896, 151936}},  {RESIDUAL, {70, 1216, 32}, {4100, 4864, 896}},
        {PLAIN, {2100, 32, 24}, {2100, 896, 9728}},   {SCALAR_HEAD, {300, 896, 1}, {3000, 896, 1}},
        {BOTH, {260, 64, 64}, {2500, 3072, 768}},     {LOGITS, {20, 77, 1000}, {600, 768, 50257}},
        {RESIDUAL, {65, 896, 16}, {16384, 896, 896}}, {SCALAR_HEAD, {1100, 33, 3}, {1100, 768, 2}},
    };
    Ending ending = products[t->seed].ending;
    const int *sizes = t->effort.large ? products[t->seed].large : products[t->seed].small;
    Product p = random_product(t, sizes[ROWS], sizes[INPUTS], sizes[OUTPUTS],
                               ending == BIASED || ending == BOTH || ending == SCALAR_HEAD,
                               ending == RESIDUAL || ending == BOTH);
    Tensor y = tensor_shape(ending == SCALAR_HEAD ? F32 : t->dtype, sizes[ROWS], sizes[OUTPUTS]);
    if (ending == LOGITS)
        y = device_logits_shape(t->device, F32, y.rows, y.cols);
    expect_rows_independent(t, y.dtype == t->dtype ? "y" : "F32 y", y, multiply, &p);
}

static void multiply_backward(Trial *t, Tensor dx, Tensor dy, const Product *p)
{
    LAUNCH(t->device, linear_backward, (Gradient){dx}, (Gradient){0}, (Gradient){0}, dy, p->x,
           p->w);
}

/* A back end may try several algorithms on a long batch, and keep the fastest. */
void linear_repeats_case(Trial *t)
{
    enum { REPEATS = 18 };
    bool large = t->effort.large, backward = t->seed % 2;
    int rows = large ? pick(t, 2100, 9000) : 2100;
    Product p = random_product(t, rows, large ? 896 : 32, large ? 1152 : 32, false, false);
    Tensor dy = noise(t, rows, p.w.rows, 1), results[3];
    for (size_t i = 0; i < LENGTH(results); i++)
        results[i] = unwritten_like(t, backward ? p.x : dy, t->dtype);
    /* Two at a time, so that one starts before the other has ended. */
    for (int repeat = 0; repeat <= REPEATS; repeat++) {
        Tensor result = results[repeat ? 1 + repeat % 2 : 0];
        if (backward)
            multiply_backward(t, result, dy, &p);
        else
            multiply(t, result, 0, &p);
        for (int i = 1; i <= 2 && repeat && repeat % 2 == 0; i++)
            if (!expect_same(t, backward ? "repeated dx" : "repeated y", results[i], results[0]))
                return;
    }
}
