/* A row's largest logits, a block a row: a radix selection, then a sort of those that stay. No two
 * entries have the same rank, so the order in which threads arrive does not matter. */
#include "kernels/cuda/entries.cuh"
#include "kernels/cuda/softmax.cuh"
#include "kernels/ranking.h"

constexpr int RANK_DIGIT_BITS = 11, RANK_BINS = 1 << RANK_DIGIT_BITS, FEWEST_SORTED = 256;

struct Selection {
    int bins[RANK_BINS];
    int digit, reaching, filled;
    uint64_t ranks[1]; /* As many as are sorted. */
};

/* The block calls visit(rank) for every logit. */
template <int N, typename Visit> INLINE void each_rank(const float *logits, int count, Visit visit)
{
#pragma unroll 2
    for (int first = int(threadIdx.x) * N; first < count; first += int(blockDim.x) * N) {
        Floats<N> x = load<N>(logits + first);
        UNROLL
        for (int i = 0; i < N; i++)
            if (first + i < count)
                visit(rank_of_entry(x.at[i], first + i));
    }
}

/* A warp finds the highest digit that `wanted` entries reach, and how many do. */
INLINE void find_digit(Selection *s, int wanted)
{
    for (int top = RANK_BINS - 1, above = 0; top > 0; top -= WARP) {
        int running = s->bins[top - lane()];
        UNROLL
        for (int distance = 1; distance < WARP; distance *= 2) {
            int before = __shfl_up_sync(ALL_LANES, running, distance);
            running += lane() >= distance ? before : 0;
        }
        int found = __ffs(int(__ballot_sync(ALL_LANES, above + running >= wanted))) - 1;
        if (lane() == found) {
            s->digit = top - found;
            s->reaching = above + running;
        }
        if (found >= 0)
            return;
        above += __shfl_sync(ALL_LANES, running, WARP - 1);
    }
}

/* A rank that at least k entries reach, and at most `room`. The last digit has only 9 bits. */
template <int N> INLINE uint64_t rank_floor(Selection *s, const float *x, int n, int k, int room)
{
    uint64_t floor = 0, known = 0;
    int above = 0, reaching = n;
#pragma unroll 1
    for (int bits = 64 - RANK_DIGIT_BITS; reaching > room; bits -= RANK_DIGIT_BITS) {
        int shift = max(bits, 0);
        for (int i = int(threadIdx.x); i < RANK_BINS; i += int(blockDim.x))
            s->bins[i] = 0;
        __syncthreads();
        each_rank<N>(x, n, [&](uint64_t rank) {
            if ((rank & known) == floor)
                atomicAdd(&s->bins[(rank >> shift) % RANK_BINS], 1);
        });
        __syncthreads();
        if (warp() == 0)
            find_digit(s, k - above);
        __syncthreads();
        floor |= uint64_t(s->digit) << shift;
        known |= uint64_t(RANK_BINS - 1) << shift;
        reaching = above + s->reaching;
        above = reaching - s->bins[s->digit];
        __syncthreads();
    }
    return floor;
}

/* Bitonic, into falling order. `count` is a power of two. */
INLINE void sort_ranks(uint64_t *ranks, int count)
{
    for (int run = 2; run <= count; run *= 2) {
        for (int distance = run / 2; distance > 0; distance /= 2) {
            for (int pair = int(threadIdx.x); pair < count / 2; pair += int(blockDim.x)) {
                int i = 2 * pair - (pair & (distance - 1));
                uint64_t a = ranks[i], b = ranks[i + distance];
                if ((a < b) == !(i & run)) {
                    ranks[i] = b;
                    ranks[i + distance] = a;
                }
            }
            __syncthreads();
        }
    }
}

template <int N>
__global__ void __launch_bounds__(MOST_ROW_THREADS)
    select_rows(int32_t *ids, float *values, const float *logits, int vocabulary, int stride, int k,
                int room)
{
    auto *s = static_cast<Selection *>(shared_memory());
    uint64_t *ranks = s->ranks;
    size_t row = blockIdx.x;
    logits += row * stride;
    uint64_t floor = rank_floor<N>(s, logits, vocabulary, k, room);
    for (int i = int(threadIdx.x); i < room; i += int(blockDim.x))
        ranks[i] = 0;
    if (threadIdx.x == 0)
        s->filled = 0;
    __syncthreads();
    each_rank<N>(logits, vocabulary, [&](uint64_t rank) {
        if (rank >= floor)
            ranks[atomicAdd(&s->filled, 1)] = rank;
    });
    __syncthreads();
    sort_ranks(ranks, room);
    for (int i = int(threadIdx.x); i < k; i += int(blockDim.x)) {
        ids[row * k + i] = id_of_rank(ranks[i]);
        values[row * k + i] = logits[id_of_rank(ranks[i])];
    }
}

void cuda_top_k(Device *device, Tensor ids, Tensor values, Tensor logits)
{
    assert(ids.cols >= 1 && ids.cols <= MIN(logits.cols, int(MAX_TOP_K)));
    /* Room to spare ends the selection after one or two digits. */
    int room = 2;
    while (room < MIN(MAX(2 * ids.cols, FEWEST_SORTED), MIN(logits.cols, int(MAX_TOP_K))))
        room *= 2;
    with_logit_vectors(logits, [&](auto n) {
        launch(device, select_rows<decltype(n)::value>,
               {size_t(logits.rows), row_threads(logits),
                sizeof(Selection) + size_t(room) * sizeof(uint64_t)},
               ids.data, values.data, logits.data, logits.cols, row_stride(logits), ids.cols, room);
    });
}
