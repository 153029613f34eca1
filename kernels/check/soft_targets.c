/* A row's largest logits, and cross-entropy against a distribution. */
#include <math.h>

#include "kernels/check/cases.h"

/* Rows differ: few ties, many ties, all equal, rising, and values that are no numbers or no
 * finite ones. All but the last lie below the zeros of the padding. */
static float awkward_logit(Trial *t, int row, int col)
{
    static const float odd[] = {NAN, -NAN, INFINITY, -INFINITY, -INFINITY, 0.F, -0.F, -1};
    switch (row % 5) {
    case 0: return -8 * uniform(t) - 1;
    case 1: return (float)-pick(t, 1, 6);
    case 2: return -3;
    case 3: return (float)col - 300000;
    default: return odd[pick(t, 0, LENGTH(odd) - 1)];
    }
}

void top_k_case(Trial *t)
{
    static const int sizes[][2] = {{1000, 8},  {777, 300},   {40, 40},          {1, 1},
                                   {3001, 1},  {2500, 1024}, {9000, MAX_TOP_K}, {257, 129},
                                   {5003, 64}, {70001, 1024}};
    int vocabulary = t->seed == 9 && t->effort.large ? 262144 : sizes[t->seed][0];
    int k = sizes[t->seed][1], rows = vocabulary > 10000 && !t->effort.large ? 2 : 5;
    describe(t, "%d of %d logits", k, vocabulary);
    float *host = HOST(t, float, (size_t)rows *vocabulary);
    for (int i = 0; i < rows * vocabulary; i++)
        host[i] = awkward_logit(t, i / vocabulary, i % vocabulary);
    Tensor shape = t->seed % 6 == 1 ? tensor_shape(F32, rows, vocabulary)
                                    : device_logits_shape(t->device, F32, rows, vocabulary);
    Tensor ids = unwritten(t, tensor_shape(I32, rows, k)), values = unwritten_like(t, ids, F32);
    LAUNCH(t->device, top_k, ids, values, given(t, shape, host));
    expect(t, "ids", ids, EXACT);
    expect(t, "values", values, EXACT);
}

/* Distinct in a row, and some of them another rank's. */
static Tensor listed_tokens(Trial *t, int rows, int k, int vocabulary)
{
    int32_t *ids = HOST(t, int32_t, rows * k);
    for (int row = 0; row < rows; row++) {
        const int32_t *order = host_permutation(t, vocabulary);
        for (int j = 0; j < k; j++)
            ids[row * k + j] = row == 1 || pick(t, 0, 3) == 0 ? -1 : order[j];
    }
    return given(t, tensor_shape(I32, rows, k), ids);
}

static Tensor random_probabilities(Trial *t, int rows, int count)
{
    float *probs = HOST(t, float, rows *count);
    for (int i = 0; i < rows * count; i++)
        probs[i] = 2 * uniform(t) / (float)count;
    return given(t, tensor_shape(F32, rows, count), probs);
}

void soft_targets_case(Trial *t)
{
    int vocabulary = t->seed < 6 ? pick_width(t, 1, 900) : pick_width(t, 16400, 17000);
    int rows = t->seed < 6 ? pick(t, 3, 12) : 3;
    bool dense = t->seed % 3 == 1;
    int k = dense ? vocabulary : pick(t, 1, MIN(vocabulary, 700));
    Tensor logits = random_logits(t, rows, vocabulary), scales = random_scales(t, rows);
    describe(t, "%d targets", k);
    Tensor ids = dense ? NONE : listed_tokens(t, rows, k, vocabulary);
    Tensor probs = random_probabilities(t, rows, k),
           dots = unwritten(t, tensor_shape(F32, rows, 1));
    LAUNCH(t->device, soft_dots, dots, logits, ids, probs);
    expect(t, "dots", dots, ROUNDED_ONCE);

    Tensor stats = unwritten(t, tensor_shape(BYTES, rows, sizeof(TokenStats)));
    LAUNCH(t->device, logprobs, stats, logits, scales, random_ids(t, rows, vocabulary));
    expect(t, "stats", stats, ROUNDED_ONCE);
    Tensor dlogits = noise_of(t, tensor_retyped(logits, t->dtype), 0.01F);
    LAUNCH(t->device, add_soft_gradient, dlogits, logits, scales, stats, ids, probs,
           noise_of(t, tensor_shape(F32, rows, 1), 2));
    expect(t, "dlogits", dlogits, ROUNDED_ONCE);
}
