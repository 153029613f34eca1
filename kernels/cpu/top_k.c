#include "kernels/cpu/top_k.h"

#include <math.h>

#include "kernels/ranking.h"

/* Puts `rank` in place of the root of a heap, which is its smallest. */
static void replace_smallest(uint64_t *heap, int count, uint64_t rank)
{
    int at = 0;
    for (int child = 1; child < count; at = child, child = 2 * at + 1) {
        child += child + 1 < count && heap[child + 1] < heap[child];
        if (rank <= heap[child])
            break;
        heap[at] = heap[child];
    }
    heap[at] = rank;
}

void find_largest(int32_t *ids, int k, const float *x, int n)
{
    assert(k >= 1 && k <= n && k <= MAX_TOP_K);
    uint64_t heap[MAX_TOP_K];
    memset(heap, 0, (size_t)k * sizeof *heap);
    float floor = -INFINITY;
    for (int i = 0; i < n; i++) {
        if (x[i] < floor || rank_of_entry(x[i], i) < heap[0])
            continue;
        replace_smallest(heap, k, rank_of_entry(x[i], i));
        floor = heap[0] ? x[id_of_rank(heap[0])] : floor;
    }
    for (int last = k - 1; last >= 0; last--) {
        ids[last] = id_of_rank(heap[0]);
        replace_smallest(heap, last, heap[last]);
    }
}

void cpu_top_k(Device *device, Tensor ids, Tensor values, Tensor logits)
{
    PARALLEL_FOR(device, logits.size * 4)
    for (int row = 0; row < logits.rows; row++) {
        int32_t *best = ids_of_row(ids, row);
        const float *x = logits_of_row(logits, row);
        find_largest(best, ids.cols, x, logits.cols);
        for (int i = 0; i < ids.cols; i++)
            row_of(values, row)[i] = x[best[i]];
    }
}
