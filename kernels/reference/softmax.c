#include <math.h>
#include <stdlib.h>

#include "kernels/reference/reference.h"

void reference_logprobs(Device *device UNUSED, Tensor stats, Tensor logits, Tensor scales,
                        Tensor targets)
{
    for (int row = 0; row < logits.rows; row++) {
        double scale = AT(scales, 0, row), max = -INFINITY, sum = 0, entropy = 0;
        for (int i = 0; i < logits.cols; i++)
            max = fmax(max, AT(logits, row, i) * scale);
        for (int i = 0; i < logits.cols; i++)
            sum += exp(AT(logits, row, i) * scale - max);
        for (int i = 0; i < logits.cols; i++) {
            double logprob = AT(logits, row, i) * scale - max - log(sum);
            entropy -= exp(logprob) * logprob;
        }
        int target = ((int32_t *)targets.data)[row];
        double chosen = target < 0 ? 0 : AT(logits, row, target) * scale - max - log(sum);
        ((TokenStats *)stats.data)[row] =
            (TokenStats){(float)chosen, (float)entropy, (float)max, (float)log(sum)};
    }
}

void reference_logprobs_backward(Device *device UNUSED, Tensor dlogits, Tensor logits,
                                 Tensor scales, Tensor targets, Tensor stats, Tensor dstats)
{
    for (int row = 0; row < logits.rows; row++) {
        TokenStats s = ((TokenStats *)stats.data)[row];
        TokenGradient d = ((TokenGradient *)dstats.data)[row];
        double scale = AT(scales, 0, row);
        for (int i = 0; i < logits.cols; i++) {
            double logprob = AT(logits, row, i) * scale - s.max - s.log_sum, p = exp(logprob);
            double is_target = i == ((int32_t *)targets.data)[row];
            AT(dlogits, row, i) = (float)(scale * (d.logprob * (is_target - p) -
                                                   d.entropy * p * (logprob + s.entropy)));
        }
    }
}

static int descending(const void *a, const void *b)
{
    double x = *(const double *)a, y = *(const double *)b;
    return (x < y) - (x > y);
}

/* Zeroes the weights below the smallest that top_k, then top_p, keeps; returns the rest's sum. */
static double truncate_weights(double *weights, int n, Draw draw)
{
    double *sorted = COPY(weights, (size_t)n), total = 0, mass = 0;
    qsort(sorted, (size_t)n, sizeof *sorted, descending);
    double floor = draw.top_k > 0 && draw.top_k < n ? sorted[draw.top_k - 1] : 0;
    for (int i = 0; i < n && sorted[i] >= floor; i++)
        total += sorted[i];
    for (int i = 0; i < n && draw.top_p < 1 && mass < draw.top_p * total; i++) {
        mass += sorted[i];
        floor = sorted[i];
    }
    free(sorted);
    total = 0;
    for (int i = 0; i < n; i++) {
        weights[i] = weights[i] >= floor ? weights[i] : 0;
        total += weights[i];
    }
    return total;
}

static int draw_token(double *scores, int n, Draw draw)
{
    int best = 0;
    for (int i = 0; i < n; i++)
        best = scores[i] > scores[best] ? i : best;
    if (draw.greedy)
        return best;
    double max = scores[best];
    for (int i = 0; i < n; i++)
        scores[i] = exp(scores[i] - max);
    double remaining = draw.uniform * truncate_weights(scores, n, draw);
    for (int i = 0; i < n; i++) {
        remaining -= scores[i];
        if (remaining < 0)
            return i;
    }
    return best;
}

void reference_sample(Device *device, Tensor ids, Tensor stats, Tensor logits, Tensor scales,
                      Tensor draws, Tensor banned)
{
    double *scores = NEW(double, logits.cols);
    for (int row = 0; row < logits.rows; row++) {
        Draw draw = ((Draw *)draws.data)[row];
        for (int i = 0; i < logits.cols; i++)
            scores[i] = (double)AT(logits, row, i) * AT(scales, 0, row);
        for (size_t i = 0; i < banned.size && draw.ban; i++)
            scores[((int32_t *)banned.data)[i]] = -INFINITY;
        ((int32_t *)ids.data)[row] = draw_token(scores, logits.cols, draw);
    }
    free(scores);
    reference_logprobs(device, stats, logits, scales, ids);
}
