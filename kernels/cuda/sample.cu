/* Sampling, a block a row. Probabilities are summed as integers, so no order of adding matters. */
#include "kernels/cuda/entries.cuh"
#include "kernels/cuda/softmax.cuh"

using Amount = unsigned long long;

/* Weights lie in [0, 1], so they order as their low 30 bits do: three digits of ten. */
constexpr int DIGIT_BITS = 10, BINS = 1 << DIGIT_BITS, WEIGHT_BITS = 3 * DIGIT_BITS;
constexpr float AMOUNT_OF_ONE = 0x1p40F;

struct Shared {
    Amount bins[BINS];
    float parts[WARP];
    int first_best;
    uint32_t banned[1]; /* A bit a token, if any is banned. */
};

template <int N> struct Candidates {
    Scores<N> scores;
    const uint32_t *banned;
    float best, floor;

    INLINE bool allows(int token) const
    {
        return !banned || !(banned[token / 32] >> token % 32 & 1);
    }

    /* 0 for NaN too. */
    INLINE float weight(int token, float score) const
    {
        float w = fast_exp(score - best);
        return w >= floor && allows(token) ? w : 0;
    }
};

INLINE Amount amount_of(float weight)
{
    return Amount(weight * AMOUNT_OF_ONE);
}

/* In two halves, because shared memory has no fast 64-bit atomic add. */
INLINE void add_to_bin(Amount *bin, Amount amount)
{
    auto *halves = reinterpret_cast<uint32_t *>(bin);
    uint32_t low = uint32_t(amount), before = atomicAdd(halves, low);
    uint32_t high = uint32_t(amount >> 32) + (before + low < before);
    if (high)
        atomicAdd(halves + 1, high);
}

INLINE Amount total_of(const Amount *bins, int count)
{
    Amount sum = 0;
    for (int i = lane(); i < count; i += WARP)
        sum += bins[i];
    return across_lanes(sum, Sum());
}

/* A warp finds the first index at which the running sum exceeds `target`, and takes the amounts
 * before it off the target. If there is none, it gives the last. */
template <typename AmountAt> INLINE int first_past(Amount &target, int count, AmountAt amount_at)
{
    for (int first = 0; first < count; first += WARP) {
        Amount own = first + lane() < count ? amount_at(first + lane()) : 0, running = own;
        UNROLL
        for (int distance = 1; distance < WARP; distance *= 2) {
            Amount before = __shfl_up_sync(ALL_LANES, running, distance);
            running += lane() >= distance ? before : 0;
        }
        int past = __ffs(int(__ballot_sync(ALL_LANES, running > target))) - 1;
        if (past >= 0) {
            target -= __shfl_sync(ALL_LANES, running - own, past);
            return first + past;
        }
        target -= __shfl_sync(ALL_LANES, running, WARP - 1);
    }
    return count - 1;
}

/* The smallest weight among the `top_k` largest or, if that is 0, among the largest that hold
 * `top_p` of the whole. It is found a digit at a time, with no sorting. */
template <int N>
INLINE float find_floor(const Candidates<N> &c, int top_k, float top_p, Amount *bins)
{
    uint32_t prefix = 0;
    Amount target = Amount(top_k) - 1;
#pragma unroll 1
    for (int shift = WEIGHT_BITS - DIGIT_BITS; shift >= 0; shift -= DIGIT_BITS) {
        for (int i = int(threadIdx.x); i < BINS; i += int(blockDim.x))
            bins[i] = 0;
        __syncthreads();
        c.scores.each([&](int token, float score) {
            float weight = c.weight(token, score);
            uint32_t digits = __float_as_uint(weight) >> shift;
            if (weight > 0 && digits >> DIGIT_BITS == prefix)
                add_to_bin(&bins[digits % BINS], top_k ? 1 : amount_of(weight));
        });
        __syncthreads();
        if (!top_k && shift == WEIGHT_BITS - DIGIT_BITS)
            target = Amount(fmax(ceil(double(top_p) * double(total_of(bins, BINS))) - 1, 0.0));
        int from_top = first_past(target, BINS, [&](int i) { return bins[BINS - 1 - i]; });
        prefix = prefix << DIGIT_BITS | uint32_t(BINS - 1 - from_top);
        __syncthreads();
    }
    return fmaxf(c.floor, __uint_as_float(prefix));
}

/* The token at which the running sum passes `uniform` of the total. Only warp 0 has the result. */
template <int N> INLINE int invert_cumulative(const Candidates<N> &c, float uniform, Amount *bins)
{
    const int step = WARP * LOGITS_EACH, count = c.scores.count;
    int length = ROUND_UP(CEIL_DIV(count, BINS), step), n_bins = CEIL_DIV(count, length);
    for (int bin = warp(); bin < n_bins; bin += int(blockDim.x) / WARP) {
        Amount sum = 0;
        for (int first = bin * length; first < (bin + 1) * length; first += step) {
            Floats<LOGITS_EACH> z = c.scores.take(first, lane(), WARP);
            UNROLL
            for (int i = 0; i < LOGITS_EACH; i++) {
                int token = Scores<N>::token_of(first, lane(), WARP, i);
                sum += token < count ? amount_of(c.weight(token, z.at[i])) : 0;
            }
        }
        sum = across_lanes(sum, Sum());
        if (lane() == 0)
            bins[bin] = sum;
    }
    __syncthreads();
    if (warp() > 0)
        return 0;
    auto target = Amount(double(uniform) * double(total_of(bins, n_bins)));
    int first = length * first_past(target, n_bins, [&](int i) { return bins[i]; });
    return first + first_past(target, min(length, count - first), [&](int i) {
               return amount_of(c.weight(first + i, c.scores.at(first + i)));
           });
}

template <int N> INLINE int first_best(const Candidates<N> &c, int *found)
{
    if (threadIdx.x == 0)
        *found = c.scores.count - 1;
    __syncthreads();
    c.scores.each([&](int token, float score) {
        if (score == c.best && c.allows(token))
            atomicMin(found, token);
    });
    __syncthreads();
    return *found;
}

template <int N> INLINE void ban(Candidates<N> &c, const int32_t *ids, int n_ids, Shared *shared)
{
    uint32_t *bits = shared->banned;
    for (int i = int(threadIdx.x); i < CEIL_DIV(c.scores.count, 32); i += int(blockDim.x))
        bits[i] = 0;
    __syncthreads();
    bool hits_best = false;
    for (int i = int(threadIdx.x); i < n_ids; i += int(blockDim.x)) {
        atomicOr(&bits[ids[i] / 32], 1U << ids[i] % 32);
        hits_best = hits_best || c.scores.at(ids[i]) == c.best;
    }
    c.banned = bits;
    if (!__syncthreads_or(hits_best))
        return;
    float best = NO_LOGIT;
    c.scores.each(
        [&](int token, float score) { best = c.allows(token) ? fmaxf(best, score) : best; });
    c.best = across_block(best, Largest(), shared->parts);
}

template <int N>
__global__ void __launch_bounds__(MOST_ROW_THREADS, N > 1 ? 2 : 1)
    sample_rows(int32_t *ids, TokenStats *stats, const float *logits, const float *scales,
                const Draw *draws, const int32_t *banned, int n_banned, int vocabulary, int stride)
{
    auto *shared = static_cast<Shared *>(shared_memory());
    size_t row = blockIdx.x;
    Scores<N> scores = {logits + row * stride, vocabulary, scales[row]};
    TokenStats found = row_stats(scores, shared->parts);
    Draw draw = draws[row];
    Candidates<N> c = {scores, nullptr, found.max, 0};
    if (draw.ban && n_banned)
        ban(c, banned, n_banned, shared);
    if (!draw.greedy && draw.top_k > 0 && draw.top_k < vocabulary)
        c.floor = find_floor(c, draw.top_k, 1, shared->bins);
    if (!draw.greedy && draw.top_p < 1)
        c.floor = find_floor(c, 0, draw.top_p, shared->bins);
    int token = draw.greedy ? first_best(c, &shared->first_best)
                            : invert_cumulative(c, draw.uniform, shared->bins);
    if (threadIdx.x == 0) {
        ids[row] = token;
        stats[row] = with_logprob(found, scores.at(token));
    }
}

void cuda_sample(Device *device, Tensor ids, Tensor stats, Tensor logits, Tensor scales,
                 Tensor draws, Tensor banned)
{
    size_t shared_bytes = sizeof(Shared) + (banned.size ? size_t(logits.cols) / 8 : 0);
    with_logit_vectors(logits, [&](auto n) {
        launch(device, sample_rows<decltype(n)::value>,
               {size_t(logits.rows), row_threads(logits), shared_bytes}, ids.data, stats.data,
               logits.data, scales.data, draws.data, banned.data, banned.size, logits.cols,
               row_stride(logits));
    });
}
