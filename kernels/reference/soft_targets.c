/* A row's largest logits, and cross-entropy against a distribution. */
#include <math.h>
#include <stdlib.h>

#include "kernels/reference/reference.h"

typedef struct {
    float value;
    int32_t id;
} Entry;

static int best_first(const void *a, const void *b)
{
    const Entry *x = a, *y = b;
    if (!isnan(x->value) != !isnan(y->value))
        return isnan(x->value) ? 1 : -1;
    int order = (x->value < y->value) - (x->value > y->value);
    return order ? order : x->id - y->id;
}

void reference_top_k(Device *device UNUSED, Tensor ids, Tensor values, Tensor logits)
{
    Entry *entries = NEW(Entry, logits.cols);
    for (int row = 0; row < logits.rows; row++) {
        for (int i = 0; i < logits.cols; i++)
            entries[i] = (Entry){logits_of_row(logits, row)[i], i};
        qsort(entries, (size_t)logits.cols, sizeof *entries, best_first);
        for (int j = 0; j < ids.cols; j++) {
            ID_AT(ids, row, j) = entries[j].id;
            AT(values, row, j) = entries[j].value;
        }
    }
    free(entries);
}

static int token_of(Tensor ids, int row, int j)
{
    return ids.data ? ID_AT(ids, row, j) : j;
}

void reference_soft_dots(Device *device UNUSED, Tensor dots, Tensor logits, Tensor ids,
                         Tensor probs)
{
    for (int row = 0; row < logits.rows; row++) {
        double sum = 0;
        for (int j = 0; j < probs.cols; j++)
            if (token_of(ids, row, j) >= 0)
                sum += (double)AT(probs, row, j) * AT(logits, row, token_of(ids, row, j));
        AT(dots, 0, row) = (float)sum;
    }
}

void reference_add_soft_gradient(Device *device UNUSED, Tensor dlogits, Tensor logits,
                                 Tensor scales, Tensor stats, Tensor ids, Tensor probs,
                                 Tensor weights)
{
    double *excess = NEW(double, logits.cols);
    for (int row = 0; row < logits.rows; row++) {
        TokenStats s = ((TokenStats *)stats.data)[row];
        double scale = AT(scales, 0, row);
        for (int i = 0; i < logits.cols; i++)
            excess[i] = exp(AT(logits, row, i) * scale - s.max - s.log_sum);
        for (int j = 0; j < probs.cols; j++)
            if (token_of(ids, row, j) >= 0)
                excess[token_of(ids, row, j)] -= AT(probs, row, j);
        for (int i = 0; i < logits.cols; i++)
            AT(dlogits, row, i) =
                (float)(AT(dlogits, row, i) + AT(weights, 0, row) * scale * excess[i]);
    }
    free(excess);
}
