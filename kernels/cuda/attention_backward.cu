/* Flash attention, backward. One kernel owns queries and one owns keys, so that every gradient has
 * a single writer and a fixed order, at the price of computing the scores twice. With weights P:
 * dV = P' dY, dS = P (dY V' - delta), dQ = scale dS K, dK = scale dS' Q, delta = dY . Y. */
#include "kernels/cuda/attention.cuh"
#include "kernels/cuda/entries.cuh"

template <typename T> struct Saved {
    const T *y, *dy;
    const float *log_sum;
    float *deltas;
};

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

template <typename Tiling, typename T = typename Tiling::T>
__global__ void __launch_bounds__(Tiling::THREADS, Tiling::BLOCKS)
    attend_backward_queries(T *dqkv, Saved<T> saved, Sequences<T> s)
{
    constexpr int M = Tiling::M, D = Tiling::D, QUERIES = Tiling::QUERIES;
    QueryBlock<Tiling> block(s, Place(s));
    if (block.is_empty())
        return;
    const SpanHead<T> &at = block.at;
    int width = s.heads.width;
    Tile<T, D> queries = {static_cast<T *>(shared_memory())}, own = queries.from(warp() * 16 * M);
    queries.template fetch<QUERIES, Tiling::THREADS>(
        width, [&](int row) { return at.in_qkv(s.qkv, block.first + row); });
    queries.from(QUERIES).template fetch<QUERIES, Tiling::THREADS>(
        width, [&](int row) { return at.in_output(saved.dy, block.first + row); });
    KeyStream<Tiling, VALUE> stream = {at, queries.from(2 * QUERIES), block.block_keys()};
    stream.start();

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
    for (int first_key = 0; first_key < stream.n_keys; first_key += Tiling::KEYS) {
        Fragments<M, Tiling::KEYS> dscores;
        Tile<T, D> values = stream.next();
        if (first_key < warp_keys)
            dscores = row_products<M, Tiling::KEYS>(own.from(QUERIES), values);
        Tile<T, D> keys = stream.next();
        if (first_key >= warp_keys)
            continue;
        auto scores = block.scores(own, keys, first_key, seen_by_all);
        dscores.each([&](int i, int j, float &d) {
            d = fast_exp2(fmaf(scores.of(i, j), s.scale * LOG2_E, -log_sum[i])) * (d - delta[i]);
        });
        add_weighted_rows(dq, dscores, keys);
    }
    dq.each([&](int, int, float &value) { value *= s.scale; });
    own.write_out(dq, at.n_queries() - block.warp_first, width,
                  [&](int row) { return at.in_qkv(dqkv, block.warp_first + row); });
}

/* How the kernel that owns keys is cut: each warp has 16, and meets QUERIES queries at a time. */
template <typename Element, int WIDTH, int WARPS, int N_QUERIES, int N_BLOCKS> struct KeyTiling {
    using T = Element;
    static constexpr int D = WIDTH, THREADS = WARPS * WARP, KEYS = WARPS * 16;
    static constexpr int QUERIES = N_QUERIES, BLOCKS = N_BLOCKS;
    /* Keys and values; then two stages, each of queries and of dy; then their log_sum and delta. */
    static constexpr int TILE_ROWS = 2 * KEYS + 4 * QUERIES;
    static constexpr size_t SHARED_BYTES =
        Tile<T, D>::bytes(TILE_ROWS) + 4 * QUERIES * sizeof(float);
};

/* Walks the queries that see a block's keys: its own span's, then those of the spans that share it
 * as their prompt. */
template <typename Tiling, typename T = typename Tiling::T> struct QueryWalk {
    SpanHead<T> at;
    int span, first;
    bool follows, has_followers, done;

    INLINE void advance()
    {
        first += Tiling::QUERIES;
        if (first < at.n_queries())
            return;
        done = !has_followers || ++span == at.s.n_spans || at.s.spans[span].past == 0;
        if (!done)
            at.span = at.s.spans[span];
        first = 0;
        follows = true;
    }

    /* The first query of the tile that sees a key, counted from the start of the key's span. */
    INLINE int first_seeing(int key) const
    {
        if (follows)
            return key < at.span.past ? 0 : Tiling::QUERIES;
        return at.s.causal ? key * at.s.group - first : 0;
    }

    /* Starts to fetch the tile, and returns this thread's entry of its log_sum and delta. */
    INLINE float request(Tile<T, Tiling::D> stage, const Saved<T> &saved) const
    {
        constexpr int QUERIES = Tiling::QUERIES;
        int width = at.s.heads.width, thread = int(threadIdx.x), query = first + thread % QUERIES;
        stage.template fetch<QUERIES, Tiling::THREADS>(
            width, [&](int row) { return at.in_qkv(at.s.qkv, first + row); });
        stage.from(QUERIES).template fetch<QUERIES, Tiling::THREADS>(
            width, [&](int row) { return at.in_output(saved.dy, first + row); });
        commit_copies();
        /* Past the last query, an infinite log_sum makes the weights zero. */
        if (thread < QUERIES && query >= at.n_queries())
            return INFINITY;
        return *at.in_stats(thread < QUERIES ? saved.log_sum : saved.deltas, query);
    }
};

template <typename Tiling, typename T = typename Tiling::T>
__global__ void __launch_bounds__(Tiling::THREADS, Tiling::BLOCKS)
    attend_backward_keys(T *dqkv, Saved<T> saved, Sequences<T> s)
{
    constexpr int D = Tiling::D, KEYS = Tiling::KEYS, QUERIES = Tiling::QUERIES;
    Place place(s);
    const SpanHead<T> at = {s, s.spans[place.span], place.head};
    int first_key = place.tile * KEYS, warp_key = first_key + warp() * 16,
        thread = int(threadIdx.x);
    if (first_key >= at.span.length)
        return;
    Tile<T, D> tiles = {static_cast<T *>(shared_memory())}, own = tiles.from(warp() * 16);
    auto *all_stats = reinterpret_cast<float *>(tiles.at(Tiling::TILE_ROWS));
    for (int part = KEY; part <= VALUE; part++)
        tiles.from(part * KEYS).template fetch<KEYS, Tiling::THREADS>(s.heads.width, [&](int row) {
            return s.qkv + at.key_in_qkv(at.span.row + min(first_key + row, at.span.length - 1),
                                         Part(part));
        });

    QueryWalk<Tiling> walk = {at, place.span, s.causal ? first_key * s.group : 0, false,
                              at.span.past == 0};
    auto stage = [&](int turn) { return tiles.from(2 * KEYS + turn * 2 * QUERIES); };
    float stat = walk.request(stage(0), saved);
    Fragments<1, D> dk = {}, dv = {};
    for (int turn = 0; !walk.done; turn ^= 1) {
        float *stats = all_stats + turn * 2 * QUERIES;
        if (thread < 2 * QUERIES)
            stats[thread] = thread < QUERIES ? stat * LOG2_E : stat;
        int seeing[] = {walk.first_seeing(warp_key + fragment_row(0)),
                        walk.first_seeing(warp_key + fragment_row(1))};
        bool idle = warp_key >= at.span.length || walk.first_seeing(warp_key) >= QUERIES;
        bool masked = walk.first_seeing(warp_key + 15) > 0;
        await_copies<0>();
        __syncthreads();
        walk.advance();
        if (!walk.done)
            stat = walk.request(stage(turn ^ 1), saved);
        if (idle)
            continue;

        Tile<T, D> queries = stage(turn), dy = queries.from(QUERIES);
        auto weights = row_products<1, QUERIES>(own, queries);
        weights.each([&](int, int j, float &w) {
            w = fast_exp2(fmaf(w, s.scale * LOG2_E, -stats[fragment_col(j)]));
        });
        if (masked)
            weights.each([&](int i, int j, float &w) { w = fragment_col(j) >= seeing[i] ? w : 0; });
        add_weighted_rows(dv, weights, dy);
        auto dscores = row_products<1, QUERIES>(own.from(KEYS), dy);
        dscores.each([&](int i, int j, float &d) {
            d = weights.of(i, j) * (d - stats[QUERIES + fragment_col(j)]);
        });
        add_weighted_rows(dk, dscores, queries);
    }
    dk.each([&](int, int, float &value) { value *= s.scale; });
    auto write = [&](Fragments<1, D> &gradient, Part part) {
        own.write_out(gradient, at.span.length - warp_key, s.heads.width, [&](int row) {
            return dqkv + at.key_in_qkv(at.span.row + warp_key + row, part);
        });
    };
    write(dk, KEY);
    write(dv, VALUE);
}

template <typename Tiling, typename T>
static void launch_for_queries(Device *device, Tensor dqkv, Saved<T> saved, const Sequences<T> &s)
{
    size_t shared_bytes =
        Tile<T, Tiling::D>::bytes(2 * Tiling::QUERIES + Tiling::SLOTS * Tiling::KEYS);
    launch(device, attend_backward_queries<Tiling>,
           s.grid(s.group, Tiling::QUERIES, Tiling::THREADS, shared_bytes), dqkv.data, saved, s);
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
    assert(attention_is_plain(a));
    with_tile_type(qkv.dtype, a->heads, [&](auto element, auto width) {
        using T = decltype(element);
        constexpr int D = decltype(width)::value;
        using Queries = QueryTiling<T, D, 4, D == 64 && sizeof(T) == 2 ? 2 : 1, 2, 1>;
        using Keys = KeyTiling<T, D, 4, (sizeof(T) == 4 ? 1024 : 4096) / D, 1>;
        Sequences<T> s = sequences_of<T>(qkv, *a);
        Saved<T> saved = {static_cast<T *>(y.data), static_cast<T *>(dy.data),
                          static_cast<float *>(log_sum.data),
                          static_cast<float *>(a->scratch.data)};
        launch_for_queries<Queries>(device, dqkv, saved, s);
        launch_for_keys<Keys>(device, dqkv, saved, s);
    });
}
