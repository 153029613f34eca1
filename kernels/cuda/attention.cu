/* Flash attention (Dao 2023), forward: one kernel for training, prompts and decoding. */
#include "kernels/cuda/attention_queries.cuh"
#include "kernels/cuda/entries.cuh"

/* A block caches the tokens whose first query it has. */
template <typename Tiling> INLINE void cache_own_keys(const QueryBlock<Tiling> &block)
{
    using T = typename Tiling::T;
    const auto &at = block.at;
    constexpr int PIECE = Tile<T, Tiling::D>::PIECE;
    int width = at.s.heads.width, step = width % PIECE ? 1 : PIECE, pieces = width / step;
    int first = CEIL_DIV(block.first, at.s.group);
    int end = min(CEIL_DIV(block.first + Tiling::QUERIES, at.s.group), at.span.length);
    for (int i = int(threadIdx.x); i < (end - first) * 2 * pieces; i += Tiling::THREADS) {
        int token = first + i / pieces / 2, col = i % pieces * step;
        Part part = Part(i / pieces % 2);
        const T *from = at.s.qkv + at.key_in_qkv(at.span.row + token, part) + col;
        T *to = at.key_in_cache(at.span.past + token, part) + col;
        if (step == 1)
            *to = *from;
        else
            *reinterpret_cast<uint4 *>(to) = *reinterpret_cast<const uint4 *>(from);
    }
}

/* Cross-attention's spans with no past. They go first, as others may read what they cache. */
template <typename Tiling, typename T = typename Tiling::T>
__global__ void supply_keys(T *y, float *log_sum, Sequences<T> s)
{
    await_earlier_kernels();
    QueryBlock<Tiling> block(s, Place(s));
    if (block.is_empty() || !block.at.only_supplies())
        return;
    if (s.cache)
        cache_own_keys(block);
    int width = s.heads.width, queries = min(Tiling::QUERIES, block.at.n_queries() - block.first);
    for (int i = int(threadIdx.x); i < queries * width; i += Tiling::THREADS) {
        block.at.in_output(y, block.first + i / width)[i % width] = narrow<T>(0);
        if (log_sum && i < queries)
            *block.at.in_stats(log_sum, block.first + i) = 0;
    }
}

/* The running softmax of a lane's rows, in powers of two. Keys that a row does not see change none
 * of its bits, so it does not matter which other rows its warp has. */
template <int M, int D> struct RunningSoftmax {
    float max[2 * M], sum[2 * M];
    Fragments<M, D> out;

    INLINE RunningSoftmax() : out{}
    {
        UNROLL
        for (int i = 0; i < 2 * M; i++) {
            max[i] = -INFINITY;
            sum[i] = 0;
        }
    }

    /* Turns scores into weights, and rescales what came before to match. */
    template <int KEYS> INLINE void weigh(Fragments<M, KEYS> &scores, float scale)
    {
        float kept[2 * M];
        UNROLL
        for (int i = 0; i < 2 * M; i++) {
            float largest = scores.of(i, 0);
            UNROLL
            for (int j = 1; j < KEYS / 4; j++)
                largest = fmaxf(largest, scores.of(i, j));
            largest = fmaxf(max[i], across_lanes<ROW_LANES>(largest, Largest()) * scale);
            kept[i] = fast_exp2(max[i] - largest);
            max[i] = largest;
            sum[i] *= kept[i];
        }
        scores.each([&](int i, int, float &score) {
            score = fast_exp2(fmaf(score, scale, -max[i]));
            sum[i] += score;
        });
        out.each([&](int i, int, float &value) { value *= kept[i]; });
    }

    INLINE void finish()
    {
        float inverse[2 * M];
        UNROLL
        for (int i = 0; i < 2 * M; i++) {
            sum[i] = across_lanes<ROW_LANES>(sum[i], Sum());
            inverse[i] = __fdividef(1, sum[i]);
        }
        out.each([&](int i, int, float &value) { value *= inverse[i]; });
    }
};

template <typename Tiling, typename T = typename Tiling::T>
__global__ void __launch_bounds__(Tiling::THREADS, Tiling::BLOCKS)
    attend(T *y, float *log_sum, Sequences<T> s)
{
    await_earlier_kernels();
    constexpr int M = Tiling::M, D = Tiling::D;
    QueryBlock<Tiling> block(s, Place(s));
    if (block.is_empty() || block.at.only_supplies())
        return;
    const auto &at = block.at;
    Tile<T, D> queries = {static_cast<T *>(shared_memory())}, own = queries.from(warp() * 16 * M);
    queries.template fetch<Tiling::QUERIES, Tiling::THREADS>(
        s.heads.width, [&](int row) { return at.in_qkv(s.qkv, block.first + row); });
    KeyStream<Tiling, KEY> stream = {at, queries.from(Tiling::QUERIES), block.block_keys()};
    stream.start();
    if (s.cache && !at.has_window(KEYS_PROMPT))
        cache_own_keys(block);
    block.find_traits();

    RunningSoftmax<M, D> softmax;
    int warp_keys = block.warp_keys(), seen_by_all = at.keys_seen_by(block.warp_first);
    for (int first_key = at.first_key(); first_key < stream.n_keys; first_key += Tiling::KEYS) {
        Fragments<M, Tiling::KEYS> weights;
        Tile<T, D> keys = stream.next();
        if (first_key < warp_keys) {
            weights = block.scores(own, keys, first_key, seen_by_all);
            softmax.weigh(weights, block.exponent_scale());
            block.drop(weights, first_key);
        }
        Tile<T, D> values = stream.next();
        if (first_key < warp_keys)
            add_weighted_rows(softmax.out, weights, values);
    }
    if (!warp_keys)
        return;

    softmax.finish();
    UNROLL
    for (int i = 0; i < 2 * M; i++) {
        int query = block.warp_first + fragment_row(i);
        if (log_sum && lane() % ROW_LANES == 0 && query < at.n_queries())
            *at.in_stats(log_sum, query) = fmaf(softmax.max[i], float(M_LN2), logf(softmax.sum[i]));
    }
    own.write_out(softmax.out, at.n_queries() - block.warp_first, s.heads.width,
                  [&](int row) { return at.in_output(y, block.warp_first + row); });
}

template <typename Tiling, typename T>
static void launch_attend(Device *device, Tensor y, Tensor log_sum, const Sequences<T> &s)
{
    size_t shared_bytes = Tile<T, Tiling::D>::bytes(Tiling::QUERIES + Tiling::SLOTS * Tiling::KEYS);
    if constexpr (Tiling::VARIED) {
        if (s.variants.keys == KEYS_PROMPT)
            launch(device, supply_keys<Tiling>,
                   early(s.grid(s.group, Tiling::QUERIES, Tiling::THREADS, 0)), y.data,
                   log_sum.data, s);
    }
    launch(device, attend<Tiling>,
           early(s.grid(s.group, Tiling::QUERIES, Tiling::THREADS, shared_bytes)), y.data,
           log_sum.data, s);
}

void cuda_attention(Device *device, Tensor y, Tensor log_sum, Tensor qkv, const Attention *a)
{
    with_tile_type(qkv.dtype, a->heads, [&](auto element, auto width) {
        using T = decltype(element);
        constexpr int D = decltype(width)::value;
        /* Decoding waits for memory, so it has small blocks that keep more on its way. */
        constexpr bool SMALL = D == 64 && sizeof(T) == 2;
        using Decoding = QueryTiling<T, D, SMALL ? 4 : 2, 1, D == 64 ? 4 : 2, SMALL ? 4 : 1>;
        using Prompts = QueryTiling<T, D, 4, D == 64 || sizeof(T) == 2 ? 2 : 1, 2, 1>;
        Sequences<T> s = sequences_of<T>(qkv, *a);
        if (!attention_is_plain(a))
            launch_attend<VariedTiling<T, D>>(device, y, log_sum, s);
        else if (s.longest_span * s.group <= Decoding::QUERIES)
            launch_attend<Decoding>(device, y, log_sum, s);
        else
            launch_attend<Prompts>(device, y, log_sum, s);
    });
}
