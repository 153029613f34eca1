#include "engines/data/corpus/mixture.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

enum { PLACES_PER_SAVE = 1 << 18 };

Mixture mixture_create(const double *weights, int n)
{
    Mixture mixture = {n, NEW(double, n), .taken = NEW(int64_t, n)};
    double total = 0;
    for (int i = 0; i < n; i++)
        total += weights[i];
    for (int i = 0; i < n; i++)
        mixture.shares[i] = weights[i] / total;
    return mixture;
}

void mixture_destroy(Mixture *mixture)
{
    free(mixture->shares);
    free(mixture->taken);
    free(mixture->saved);
}

static int advance(Mixture *m)
{
    size_t n = (size_t)m->n;
    if (m->place == (int64_t)m->n_saved * PLACES_PER_SAVE) {
        RESERVE(m->saved, m->capacity, (m->n_saved + 1) * n);
        memcpy(m->saved + m->n_saved++ * n, m->taken, n * sizeof *m->taken);
    }
    int best = 0;
    double highest = -INFINITY, places = (double)MAX(m->place, 1);
    for (int i = 0; i < m->n; i++) {
        double lag = m->shares[i] * places - (double)m->taken[i];
        if (lag > highest) {
            best = i;
            highest = lag;
        }
    }
    m->taken[best]++;
    m->place++;
    return best;
}

int mixture_pick(Mixture *m, int64_t place, int64_t *own_place)
{
    if (m->n == 1) {
        *own_place = place;
        return 0;
    }
    if (m->n_saved) {
        size_t save = MIN((size_t)(place / PLACES_PER_SAVE), m->n_saved - 1);
        int64_t saved_place = (int64_t)save * PLACES_PER_SAVE;
        if (place < m->place || saved_place > m->place) {
            memcpy(m->taken, m->saved + save * (size_t)m->n, (size_t)m->n * sizeof *m->taken);
            m->place = saved_place;
        }
    }
    while (m->place < place)
        advance(m);
    int stream = advance(m);
    *own_place = m->taken[stream] - 1;
    return stream;
}
