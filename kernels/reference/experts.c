/* Choosing each row's experts, and mixing their outputs. */
#include <math.h>

#include "kernels/reference/reference.h"

static void softmax_of_row(double *p, Tensor logits, int row)
{
    double max = -INFINITY, sum = 0;
    for (int e = 0; e < logits.cols; e++)
        max = fmax(max, AT(logits, row, e));
    for (int e = 0; e < logits.cols; e++)
        sum += exp(AT(logits, row, e) - max);
    for (int e = 0; e < logits.cols; e++)
        p[e] = exp(AT(logits, row, e) - max) / sum;
}

static double mass_of_chosen(const double *p, Tensor chosen, int row)
{
    double mass = 0;
    for (int j = 0; j < chosen.cols; j++)
        mass += p[ID_AT(chosen, row, j)];
    return mass;
}

void reference_route(Device *device, Tensor chosen, Tensor weights, Tensor tally, Tensor logits,
                     Tensor uses, bool renormalizes)
{
    double p[MAX_EXPERTS], sums[2][MAX_EXPERTS] = {0};
    reference_top_k(device, chosen, weights, logits);
    for (int row = 0; row < logits.rows; row++) {
        softmax_of_row(p, logits, row);
        double total = renormalizes ? mass_of_chosen(p, chosen, row) : 1;
        double count = tally.data ? ((int32_t *)uses.data)[row] : 0;
        for (int j = 0; j < chosen.cols; j++) {
            AT(weights, row, j) = (float)(p[ID_AT(chosen, row, j)] / total);
            sums[0][ID_AT(chosen, row, j)] += count;
        }
        for (int e = 0; e < logits.cols; e++)
            sums[1][e] += count * p[e];
    }
    for (int i = 0; i < 2 && tally.data; i++)
        for (int e = 0; e < logits.cols; e++)
            AT(tally, i, e) = (float)sums[i][e];
}

void reference_route_backward(Device *device UNUSED, Tensor dlogits, Tensor dweights, Tensor slopes,
                              Tensor logits, Tensor chosen, Tensor uses, bool renormalizes)
{
    double p[MAX_EXPERTS] = {0}, dp[MAX_EXPERTS] = {0};
    for (int row = 0; row < logits.rows; row++) {
        softmax_of_row(p, logits, row);
        for (int e = 0; e < logits.cols; e++)
            dp[e] = slopes.data ? ((int32_t *)uses.data)[row] * (double)AT(slopes, 0, e) : 0;
        double total = renormalizes ? mass_of_chosen(p, chosen, row) : 1, dtotal = 0, mean = 0;
        for (int j = 0; j < chosen.cols && renormalizes; j++)
            dtotal -= AT(dweights, row, j) * p[ID_AT(chosen, row, j)] / (total * total);
        for (int j = 0; j < chosen.cols; j++)
            dp[ID_AT(chosen, row, j)] += AT(dweights, row, j) / total + dtotal;
        for (int e = 0; e < logits.cols; e++)
            mean += p[e] * dp[e];
        for (int e = 0; e < logits.cols; e++)
            AT(dlogits, row, e) = (float)(p[e] * (dp[e] - mean));
    }
}

void reference_mix(Device *device UNUSED, Tensor y, Tensor z, Tensor places, Tensor weights,
                   Tensor residual)
{
    for (int row = 0; row < y.rows; row++) {
        for (int i = 0; i < y.cols; i++) {
            double sum = residual.data ? AT(residual, row, i) : 0;
            for (int j = 0; j < places.cols; j++)
                if (ID_AT(places, row, j) >= 0)
                    sum += (double)AT(z, ID_AT(places, row, j), i) *
                           (weights.data ? AT(weights, row, j) : 1);
            AT(y, row, i) = (float)sum;
        }
    }
}

void reference_mix_backward(Device *device UNUSED, Tensor dz, Tensor dweights, Tensor dy, Tensor z,
                            Tensor places, Tensor weights)
{
    for (int row = 0; row < dy.rows; row++) {
        for (int j = 0; j < places.cols; j++) {
            int place = ID_AT(places, row, j);
            double dot = 0;
            for (int i = 0; i < dy.cols && place >= 0; i++) {
                dot += (double)AT(dy, row, i) * AT(z, place, i);
                AT(dz, place, i) = AT(weights, row, j) * AT(dy, row, i);
            }
            AT(dweights, row, j) = (float)dot;
        }
    }
}
