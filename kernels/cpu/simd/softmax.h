/* Log-probabilities, entropy and sampling over the vocabulary. */
#pragma once

#include "kernels/cpu/simd/cells.h"

static void logprobs(Device *device, Tensor stats, Tensor logits, Tensor scales, Tensor targets)
{
    int n = logits.cols;
    PARALLEL_FOR(device, logits.size * 4)
    for (int row = 0; row < logits.rows; row++) {
        const float *x = row_of(logits, row);
        float scale = row_of(scales, 0)[row], max = row_max(x, n) * scale;
        Vec sum = splat(0), weighted = splat(0);
        for (int i = 0; i < n; i += LANES) {
            Vec z = vsub(vmul(load_some(x + i, n - i), splat(scale)), splat(max));
            Vec weight = keep_some(vexp(z), n - i, 0);
            sum = vadd(sum, weight);
            weighted = vfma(weight, z, weighted);
        }
        float total = lane_sum(sum), log_sum = (float)log((double)total);
        int target = ((int32_t *)targets.data)[row];
        ((TokenStats *)stats.data)[row] = (TokenStats){
            .logprob = target < 0 ? 0 : (x[target] * scale - max) - log_sum,
            .entropy = log_sum - lane_sum(weighted) / total,
            .max = max,
            .log_sum = log_sum,
        };
    }
}

/* dlogit = scale * (dlogprob * (onehot - p) - dentropy * p * (log p + entropy)), less the onehot.
 */
INLINE Vec logit_gradient(Vec logit, float scale, TokenStats s, TokenGradient d)
{
    Vec logprob = vsub(vsub(vmul(logit, splat(scale)), splat(s.max)), splat(s.log_sum));
    Vec offset = splat(-scale * (d.logprob + d.entropy * s.entropy));
    return vmul(vexp(logprob), vfma(logprob, splat(-scale * d.entropy), offset));
}

static void logprobs_backward(Device *device, Tensor dlogits, Tensor logits, Tensor scales,
                              Tensor targets, Tensor stats, Tensor dstats)
{
    int n = logits.cols;
    PARALLEL_FOR(device, logits.size * 4)
    for (int row = 0; row < logits.rows; row++) {
        const float *x = row_of(logits, row);
        Cells dx = cells_at(dlogits, row, 0);
        float scale = row_of(scales, 0)[row], at_target[LANES];
        TokenStats s = ((TokenStats *)stats.data)[row];
        TokenGradient d = ((TokenGradient *)dstats.data)[row];
        int target = ((int32_t *)targets.data)[row];
        store(at_target, logit_gradient(splat(x[MAX(target, 0)]), scale, s, d));
        for (int i = 0; i < n; i += LANES)
            write_cells(dx, i, logit_gradient(load_some(x + i, n - i), scale, s, d), n - i);
        if (target >= 0)
            write_cell(dx, target, at_target[0] + scale * d.logprob);
    }
}

/* The sum, or the number, of the weights that reach `floor`. n is a multiple of LANES. */
static float amount_above(const float *weights, int n, float floor, bool count)
{
    Vec sum = splat(0);
    for (int i = 0; i < n; i += LANES) {
        Vec weight = load(weights + i);
        sum = vadd(sum, if_less(weight, splat(floor), splat(0), count ? splat(1) : weight));
    }
    return lane_sum(sum);
}

/* Zeroes all but the largest weights that together reach `amount`. Non-negative floats order as
 * their bits do, so the floor is found bit by bit, with no sorting. */
static void keep_largest(float *weights, int n, float amount, bool count)
{
    union {
        uint32_t bits;
        float value;
    } floor = {0};
    for (uint32_t bit = 1U << 29; bit; bit >>= 1) { /* No weight exceeds 1. */
        floor.bits |= bit;
        if (floor.value > 1 || amount_above(weights, n, floor.value, count) < amount)
            floor.bits &= ~bit;
    }
    for (int i = 0; i < n; i += LANES)
        store(weights + i,
              if_less(load(weights + i), splat(floor.value), splat(0), load(weights + i)));
}

/* The index at which the running sum passes `uniform` of the total. */
static int invert_cumulative(const float *weights, int n, float uniform)
{
    const int chunk = 16 * LANES;
    double total = 0;
    for (int first = 0; first < n; first += chunk)
        total += amount_above(weights + first, MIN(chunk, n - first), 0, false);
    double remaining = uniform * total;
    int first = 0;
    for (; first + chunk < n; first += chunk) {
        double mass = amount_above(weights + first, chunk, 0, false);
        if (remaining < mass)
            break;
        remaining -= mass;
    }
    /* Rounding may leave a remainder; it goes to the last possible token. */
    int chosen = 0;
    for (int i = first; i < n && remaining >= 0; i++) {
        chosen = weights[i] > 0 ? i : chosen;
        remaining -= weights[i];
    }
    return chosen;
}

static int draw_token(float *scores, int n, Draw draw)
{
    float max = row_max(scores, n);
    for (int i = 0; i < n && draw.greedy && max > -INFINITY; i++) /* Else padding could win. */
        if (scores[i] == max)
            return i;
    for (int i = 0; i < n; i += LANES)
        store(scores + i, vexp(vsub(load(scores + i), splat(max))));
    if (draw.top_k > 0)
        keep_largest(scores, n, (float)draw.top_k, true);
    if (draw.top_p < 1)
        keep_largest(scores, n, draw.top_p * amount_above(scores, n, 0, false), false);
    return invert_cumulative(scores, n, draw.uniform);
}

static void sample(Device *device, Tensor ids, Tensor stats, Tensor logits, Tensor scales,
                   Tensor draws, Tensor banned)
{
    int padded = ROUND_UP(logits.cols, LANES);
    float *workspace = host_workspace(device, (size_t)device->threads * (size_t)padded);
    PARALLEL_FOR(device, logits.size * 4)
    for (int row = 0; row < logits.rows; row++) {
        float *scores = own_part(workspace, (size_t)padded);
        Draw draw = ((Draw *)draws.data)[row];
        store(scores + padded - LANES, splat(-INFINITY));
        row_scale(floats(scores), cells_at(logits, row, 0), row_of(scales, 0)[row], logits.cols);
        for (size_t i = 0; i < banned.size && draw.ban; i++)
            scores[((int32_t *)banned.data)[i]] = -INFINITY;
        ((int32_t *)ids.data)[row] = draw_token(scores, padded, draw);
    }
    logprobs(device, stats, logits, scales, ids);
}
