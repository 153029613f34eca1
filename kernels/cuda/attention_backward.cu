/* Flash attention, backward. One kernel owns queries and one owns keys, so that every gradient has
 * a single writer and a fixed order, at the price of computing the scores twice. With weights P:
 * dV = P' dY, dS = P (dY V' - delta), dQ = scale dS K, dK = scale dS' Q, delta = dY . Y.
 * Dropout's mask multiplies P in the first, and dY V' in the second. */
#include "kernels/cuda/attention_bias.cuh"
#include "kernels/cuda/attention_keys.cuh"
#include "kernels/cuda/entries.cuh"

/* By the lanes that share a row. */
template <int N, typename T> INLINE float row_dot(const T *a, const T *b, int width)
{
    float sum = 0;
    for (int col = lane() % ROW_LANES * N; col < width; col += ROW_LANES * N) {
        Floats<N> x = load<N>(a + col), y = load<N>(b + col);
        UNROLL
        for (int i = 0; i < N; i++)
            sum = fmaf(x.at[i], y.at[i], sum);
    }
    return across_lanes<ROW_LANES>(sum, Sum());
}

/* Queries and dy, then the slots of the stream. A tile of dS may follow, for the bias. */
template <typename Tiling>
constexpr int QUERY_TILE_ROWS = 2 * Tiling::QUERIES + Tiling::SLOTS *Tiling::KEYS;

template <typename Tiling, typename T>
INLINE void queries_backward(T *dqkv, const Saved<T> &saved, const Sequences<T> &s, Place place,
                             float *bias_runs, int run)
{
    constexpr int M = Tiling::M, D = Tiling::D, QUERIES = Tiling::QUERIES;
    QueryBlock<Tiling> block(s, place);
    if (block.is_empty() || block.at.only_supplies())
        return;
    const auto &at = block.at;
    int width = s.heads.width;
    Tile<T, D> queries = {static_cast<T *>(shared_memory())}, own = queries.from(warp() * 16 * M);
    queries.template fetch<QUERIES, Tiling::THREADS>(
        width, [&](int row) { return at.in_qkv(s.qkv, block.first + row); });
    queries.from(QUERIES).template fetch<QUERIES, Tiling::THREADS>(
        width, [&](int row) { return at.in_output(saved.dy, block.first + row); });
    KeyStream<Tiling, VALUE> stream = {at, queries.from(2 * QUERIES), block.block_keys()};
    stream.start();
    block.find_traits();

    float log_sum[2 * M], delta[2 * M];
    UNROLL
    for (int i = 0; i < 2 * M; i++) {
        int query = block.warp_first + fragment_row(i);
        const T *y = at.in_output(saved.y, query), *dy = at.in_output(saved.dy, query);
        log_sum[i] = *at.in_stats(saved.log_sum, query) * LOG2_E;
        delta[i] = width % VECTOR ? row_dot<1>(y, dy, width) : row_dot<VECTOR>(y, dy, width);
        if (lane() % ROW_LANES == 0 && query < at.n_queries())
            *at.in_stats(saved.deltas, query) = delta[i];
    }

    Fragments<M, D> dq = {};
    int warp_keys = block.warp_keys(), seen_by_all = at.keys_seen_by(block.warp_first);
    auto *bias_tile = reinterpret_cast<float *>(queries.at(QUERY_TILE_ROWS<Tiling>));
    for (int first_key = at.first_key(); first_key < stream.n_keys; first_key += Tiling::KEYS) {
        Fragments<M, Tiling::KEYS> dscores;
        Tile<T, D> values = stream.next();
        if (first_key < warp_keys)
            dscores = row_products<M, Tiling::KEYS>(own.from(QUERIES), values);
        Tile<T, D> keys = stream.next();
        if (first_key < warp_keys) {
            block.drop(dscores, first_key);
            auto scores = block.scores(own, keys, first_key, seen_by_all);
            dscores.each([&](int i, int j, float &d) {
                d = fast_exp2(fmaf(scores.of(i, j), block.exponent_scale(), -log_sum[i])) *
                    (d - delta[i]);
            });
            add_weighted_rows(dq, dscores, keys);
        }
        if constexpr (Tiling::VARIED) {
            if (!bias_runs)
                continue;
            dscores.each([&](int i, int j, const float &d) {
                int row = warp() * 16 * M + fragment_row(i);
                bias_tile[row * SCORE_STRIDE<Tiling> + fragment_col(j)] =
                    first_key < warp_keys ? d : 0;
            });
            __syncthreads();
            add_diagonals(bias_runs, run, bias_tile, block, first_key);
        }
    }
    dq.each([&](int, int, float &value) { value *= s.scale; });
    own.write_out(dq, at.n_queries() - block.warp_first, width,
                  [&](int row) { return at.in_qkv(dqkv, block.warp_first + row); });
}

template <typename Tiling, typename T = typename Tiling::T>
__global__ void __launch_bounds__(Tiling::THREADS, Tiling::BLOCKS)
    attend_backward_queries(T *dqkv, Saved<T> saved, Sequences<T> s)
{
    queries_backward<Tiling>(dqkv, saved, s, Place(s), nullptr, 0);
}

/* A key head's blocks share out its tiles, so that the bias's gradient has few parts. */
template <typename Tiling, typename T = typename Tiling::T>
__global__ void __launch_bounds__(Tiling::THREADS, Tiling::BLOCKS)
    attend_backward_varied_queries(T *dqkv, Saved<T> saved, Sequences<T> s, int tiles,
                                   BiasParts dbias)
{
    int parts = int(gridDim.x) / s.heads.keys;
    int head = int(blockIdx.x) / parts, part = int(blockIdx.x) % parts;
    float *runs = dbias.runs ? dbias.of_block(s, part, head) : nullptr;
    for (int i = int(threadIdx.x); runs && i < s.group * dbias.run; i += Tiling::THREADS)
        runs[i] = 0;
    for (int index = part; index < tiles * s.n_spans; index += parts) {
        queries_backward<Tiling>(dqkv, saved, s, Place(head, index, tiles, s.n_spans), runs,
                                 dbias.run);
        __syncthreads();
    }
}

template <typename Tiling, typename T>
static void launch_for_queries(Device *device, Tensor dqkv, Saved<T> saved, const Sequences<T> &s)
{
    size_t shared_bytes = Tile<T, Tiling::D>::bytes(QUERY_TILE_ROWS<Tiling>);
    launch(device, attend_backward_queries<Tiling>,
           s.grid(s.group, Tiling::QUERIES, Tiling::THREADS, shared_bytes), dqkv.data, saved, s);
}

template <typename Tiling, typename T>
static void launch_for_varied_queries(Device *device, Tensor dqkv, Saved<T> saved,
                                      const Sequences<T> &s, Gradient dbias)
{
    const size_t enough_blocks = 4096;
    size_t tiles = CEIL_DIV(size_t(s.longest_span) * size_t(s.group), size_t(Tiling::QUERIES));
    size_t parts = tiles * size_t(s.n_spans);
    size_t shared_bytes = Tile<T, Tiling::D>::bytes(QUERY_TILE_ROWS<Tiling>);
    BiasParts runs = {nullptr, dbias.tensor.rows + 2 * BIAS_MARGIN};
    if (dbias.tensor.data) {
        size_t fit = WORKSPACE_BYTES / (sizeof(float) * size_t(s.heads.queries * runs.run));
        assert(fit > 1);
        /* Two tiles to a block pair an early one of a span with a late, costly one. */
        parts =
            MIN(CEIL_DIV(parts, 2), MIN(fit - 1, CEIL_DIV(enough_blocks, size_t(s.heads.keys))));
        runs.runs = static_cast<float *>(gpu_of(device).workspace);
        shared_bytes += sizeof(float) * Tiling::QUERIES * SCORE_STRIDE<Tiling>;
    }
    launch(device, attend_backward_varied_queries<Tiling>,
           {parts * size_t(s.heads.keys), Tiling::THREADS, shared_bytes}, dqkv.data, saved, s,
           tiles, runs);
    if (dbias.tensor.data)
        finish_bias_gradient<T>(device, dbias, runs, int(parts));
}

template <typename Tiling, typename T>
static void launch_for_keys(Device *device, Tensor dqkv, Saved<T> saved, const Sequences<T> &s)
{
    launch(device, attend_backward_keys<Tiling>,
           s.grid(1, Tiling::KEYS, Tiling::THREADS, Tiling::SHARED_BYTES), dqkv.data, saved, s);
}

void cuda_attention_backward(Device *device, Tensor dqkv, Tensor dy, Tensor y, Tensor log_sum,
                             Tensor qkv, const Attention *a)
{
    assert(!a->cache.data && a->scratch.size == log_sum.size);
    if (a->keys == KEYS_PROMPT && dqkv.size) /* Each span then writes only some of its columns. */
        cuda_zero(device, dqkv);
    with_tile_type(qkv.dtype, a->heads, [&](auto element, auto width) {
        using T = decltype(element);
        constexpr int D = decltype(width)::value;
        using Queries = QueryTiling<T, D, 4, D == 64 && sizeof(T) == 2 ? 2 : 1, 2, 1>;
        using Keys = KeyTiling<T, D, 4, (sizeof(T) == 4 ? 1024 : 4096) / D, 1>;
        using VariedKeys = KeyTiling<T, D, 4, sizeof(T) == 4 ? 1024 / D : 32, 1, true>;
        Sequences<T> s = sequences_of<T>(qkv, *a);
        Saved<T> saved = {static_cast<T *>(y.data), static_cast<T *>(dy.data),
                          static_cast<float *>(log_sum.data),
                          static_cast<float *>(a->scratch.data)};
        if (attention_is_plain(a)) {
            launch_for_queries<Queries>(device, dqkv, saved, s);
            launch_for_keys<Keys>(device, dqkv, saved, s);
        } else {
            launch_for_varied_queries<VariedTiling<T, D>>(device, dqkv, saved, s, a->dbias);
            launch_for_keys<VariedKeys>(device, dqkv, saved, s);
        }
    });
}
