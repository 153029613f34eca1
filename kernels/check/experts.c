/* Routing rows to experts, and mixing the experts' outputs. */
#include <math.h>

#include "kernels/check/cases.h"

static Tensor router_logits(Trial *t, int rows, int experts, bool ties)
{
    float *logits = host_noise(t, (size_t)rows * experts, 2);
    for (int i = 0; i < rows * experts && ties; i++)
        logits[i] = rintf(logits[i]);
    return given(t, tensor_shape(F32, rows, experts), logits);
}

/* A diverged model must still name experts that exist, each once. */
static void check_route_of_nans(Trial *t, int experts, int k)
{
    Tensor chosen = unwritten(t, tensor_shape(I32, 2, k));
    LAUNCH(t->device, route, chosen, unwritten_like(t, chosen, F32), NONE,
           unwritten(t, tensor_shape(F32, 2, experts)), NONE, true);
    expect(t, "chosen among NaN", chosen, EXACT);
}

void route_case(Trial *t)
{
    static const int sizes[][2] = {
        {8, 2},   {128, 8}, {5, 3}, {1, 1},   {60, 4},
        {33, 33}, {4, 1},   {4, 1}, {77, 40}, {MAX_EXPERTS, MAX_CHOSEN_EXPERTS}};
    int experts = sizes[t->seed][0], k = sizes[t->seed][1];
    int rows = t->seed == 0 ? 150 : pick(t, 1, k > 8 ? 4 : 40);
    bool renormalizes = t->seed % 2, balances = t->seed % 5 != 3;
    describe(t, "%d rows, %d of %d experts%s", rows, k, experts,
             renormalizes ? ", renormalized" : "");
    Tensor logits = router_logits(t, rows, experts, t->seed % 3 == 1);
    Tensor uses = balances ? random_ids(t, rows, 4) : NONE;
    Tensor chosen = unwritten(t, tensor_shape(I32, rows, k));
    Tensor weights = unwritten_like(t, chosen, F32);
    Tensor tally = balances ? unwritten(t, tensor_shape(F32, 2, experts)) : NONE;
    LAUNCH(t->device, route, chosen, weights, tally, logits, uses, renormalizes);
    expect(t, "chosen", chosen, EXACT);
    expect(t, "weights", weights, ROUNDED_ONCE);
    expect(t, "tally", tally, ROUNDED_ONCE);

    Tensor slopes = balances ? noise_of(t, tensor_shape(F32, 1, experts), 1) : NONE;
    Tensor dlogits = unwritten_like(t, logits, t->dtype);
    LAUNCH(t->device, route_backward, dlogits, noise_of(t, weights, 1), slopes, logits, chosen,
           uses, renormalizes);
    expect(t, "dlogits", dlogits, ROUNDED_ONCE);
    check_route_of_nans(t, experts, k);
}

/* Names each of `held` rows once; the other choices are another rank's. */
static Tensor random_places(Trial *t, int rows, int k, int held)
{
    int32_t *places = host_permutation(t, rows * k);
    for (int i = 0; i < rows * k; i++)
        places[i] = places[i] < held ? places[i] : -1;
    return given(t, tensor_shape(I32, rows, k), places);
}

void mix_case(Trial *t)
{
    int rows = pick(t, 2, 20), k = pick(t, 1, 8), cols = pick_width(t, 1, t->seed < 4 ? 70 : 600);
    int held = t->seed == 6 ? 0 : t->seed % 3 ? pick(t, 1, rows * k) : rows * k;
    describe(t, "%d x %d, %d choices each, %d held", rows, cols, k, held);
    Tensor z = held ? noise(t, held, cols, 1) : NONE, places = random_places(t, rows, k, held);
    Tensor weights = noise_of(t, tensor_shape(F32, rows, k), 0.5F);
    Tensor y = unwritten(t, tensor_shape(t->dtype, rows, cols)), sum = noise(t, rows, cols, 1);
    LAUNCH(t->device, mix, y, z, places, weights, NONE);
    expect(t, "y", y, ROUNDED_ONCE);
    LAUNCH(t->device, mix, sum, z, places, maybe(t, weights), sum);
    expect(t, "y, added in place", sum, ROUNDED_ONCE);

    Tensor dy = noise(t, rows, cols, 1 / sqrtf((float)cols));
    Tensor dz = held ? unwritten(t, z) : NONE, dweights = unwritten(t, weights);
    LAUNCH(t->device, mix_backward, dz, dweights, dy, z, places, weights);
    expect(t, "dz", dz, ROUNDED_ONCE);
    expect(t, "dweights", dweights, ROUNDED_ONCE);
    Tensor twin = unwritten(t, weights);
    LAUNCH(t->device, mix_backward, z, twin, dy, z, places, weights);
    expect_same(t, "dz in place", z, dz);
    expect_same(t, "dweights beside it", twin, dweights);
}

typedef struct {
    Tensor logits, z;
    int k;
} Mixture;

/* Each expert's output is one row of z, so the choices serve as places. */
static void route_and_mix(Trial *t, Tensor y, int first, const void *mixture)
{
    const Mixture *m = mixture;
    Tensor chosen = unwritten(t, tensor_shape(I32, y.rows, m->k));
    Tensor weights = unwritten_like(t, chosen, F32);
    LAUNCH(t->device, route, chosen, weights, NONE, tensor_rows(m->logits, first, y.rows), NONE,
           t->seed % 2);
    LAUNCH(t->device, mix, y, m->z, chosen, weights, NONE);
}

void expert_rows_case(Trial *t)
{
    int rows = t->effort.large ? 4100 : 45, experts = t->seed ? 61 : 8;
    int cols = pick_width(t, 8, t->effort.large ? 2048 : 40);
    describe(t, "%d x %d, %d experts", rows, cols, experts);
    Mixture m = {.logits = router_logits(t, rows, experts, false), .k = 2 + t->seed};
    m.z = noise(t, experts, cols, 1);
    expect_rows_independent(t, "y", tensor_shape(t->dtype, rows, cols), route_and_mix, &m);
}
