#include "actors/algorithms/minibatches.h"

#include <stdlib.h>

#include "base/memory.h"
#include "base/random.h"

static int ascending(const void *a, const void *b)
{
    return *(const int *)a - *(const int *)b;
}

bool minibatches_next(Minibatches *m)
{
    int n = m->batch->n;
    if (m->done == n) {
        m->done = 0;
        m->pass++;
    }
    if (m->pass >= m->passes)
        return false;
    if (!m->order)
        m->order = NEW(int, n);
    if (m->done == 0)
        random_permutation(random_bits(m->key, (uint64_t)m->pass), m->order, n);
    int size = MIN(m->size, n - m->done), *chosen = m->order + m->done;
    qsort(chosen, (size_t)size, sizeof *chosen, ascending);
    m->current.n = 0;
    for (int i = 0; i < size; i++)
        *batch_add(&m->current) = m->batch->samples[chosen[i]];
    m->done += size;
    return true;
}

bool minibatches_at_last(const Minibatches *m)
{
    return m->pass == m->passes - 1 && m->done == m->batch->n;
}

void minibatches_end(Minibatches *m)
{
    free(m->current.samples);
    free(m->order);
}
