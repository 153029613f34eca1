/* The kernel of attention's backward that owns keys. */
#pragma once

#include "kernels/cuda/attention.cuh"

template <typename T> struct Saved {
    const T *y, *dy;
    const float *log_sum;
    float *deltas;
};

/* How the kernel that owns keys is cut: each warp has 16, and meets QUERIES queries at a time. */
template <typename Element, int WIDTH, int WARPS, int N_QUERIES, int N_BLOCKS,
          bool IS_VARIED = false>
struct KeyTiling {
    using T = Element;
    static constexpr int D = WIDTH, THREADS = WARPS * WARP, KEYS = WARPS * 16;
    static constexpr int QUERIES = N_QUERIES, BLOCKS = N_BLOCKS;
    static constexpr bool VARIED = IS_VARIED;
    /* Keys and values; then two stages, each of queries and of dy; then their log_sum and delta;
     * then their traits. */
    static constexpr int TILE_ROWS = 2 * KEYS + 4 * QUERIES;
    static constexpr size_t SHARED_BYTES = Tile<T, D>::bytes(TILE_ROWS) +
                                           4 * QUERIES * sizeof(float) +
                                           VARIED * 2 * QUERIES * sizeof(QueryTraits);
};

/* Walks the queries that see a block's keys: its own span's, then those of the spans that share it
 * as their prompt. */
template <typename Tiling, typename T = typename Tiling::T> struct QueryWalk {
    SpanHead<T, Tiling::VARIED> at;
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

    /* Returns whether another follows. */
    INLINE bool skip_span()
    {
        first = at.n_queries();
        advance();
        return !done;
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

/* A tile of queries as one warp meets it. Fragments have a row for each key. */
template <typename Tiling, typename T = typename Tiling::T> struct QueryStage {
    static constexpr int D = Tiling::D, QUERIES = Tiling::QUERIES;
    const Sequences<T> &s;
    Tile<T, D> queries; /* Then dy. */
    const float *stats;
    const QueryTraits *traits;
    int first_key; /* The position of the warp's. */

    INLINE Fragments<1, QUERIES> weights(Tile<T, D> keys) const
    {
        auto out = row_products<1, QUERIES>(keys, queries);
        float scale = Tiling::VARIED ? LOG2_E : s.scale * LOG2_E;
        if constexpr (Tiling::VARIED) {
            out.each([&](int, int, float &score) { score *= s.scale; });
            if (s.variants.bias)
                out.each([&](int i, int j, float &score) {
                    score +=
                        s.variants.bias_at(traits[fragment_col(j)], first_key + fragment_row(i));
                });
        }
        out.each(
            [&](int, int j, float &w) { w = fast_exp2(fmaf(w, scale, -stats[fragment_col(j)])); });
        return out;
    }

    INLINE void add_gradients(Fragments<1, D> &dk, Fragments<1, D> &dv,
                              Fragments<1, QUERIES> &weights, Tile<T, D> values) const
    {
        Tile<T, D> dy = queries.from(QUERIES);
        if constexpr (!Tiling::VARIED)
            add_weighted_rows(dv, weights, dy);
        auto dscores = row_products<1, QUERIES>(values, dy);
        if (Tiling::VARIED && s.variants.drops()) {
            dscores.each([&](int i, int j, float &d) {
                float kept = s.variants.kept(traits[fragment_col(j)], first_key + fragment_row(i));
                d = weights.of(i, j) * (d * kept - stats[QUERIES + fragment_col(j)]);
                weights.of(i, j) *= kept;
            });
        } else {
            dscores.each([&](int i, int j, float &d) {
                d = weights.of(i, j) * (d - stats[QUERIES + fragment_col(j)]);
            });
        }
        if constexpr (Tiling::VARIED)
            add_weighted_rows(dv, weights, dy);
        add_weighted_rows(dk, dscores, queries);
    }
};

template <typename Tiling, typename T = typename Tiling::T>
__global__ void __launch_bounds__(Tiling::THREADS, Tiling::BLOCKS)
    attend_backward_keys(T *dqkv, Saved<T> saved, Sequences<T> s)
{
    constexpr int D = Tiling::D, KEYS = Tiling::KEYS, QUERIES = Tiling::QUERIES;
    Place place(s);
    const SpanHead<T, Tiling::VARIED> at = {s, s.spans[place.span], place.head};
    int first_key = place.tile * KEYS, warp_key = first_key + warp() * 16,
        thread = int(threadIdx.x);
    if (first_key >= at.span.length || (at.has_window(KEYS_PROMPT) && !at.only_supplies()))
        return;
    QueryWalk<Tiling> walk = {at, place.span, s.causal ? first_key * s.group : 0, false,
                              at.span.past == 0 && !at.has_window(KEYS_REPLY)};
    if (at.only_supplies() && !walk.skip_span())
        return;
    Tile<T, D> tiles = {static_cast<T *>(shared_memory())}, own = tiles.from(warp() * 16);
    auto *all_stats = reinterpret_cast<float *>(tiles.at(Tiling::TILE_ROWS));
    for (int part = KEY; part <= VALUE; part++)
        tiles.from(part * KEYS).template fetch<KEYS, Tiling::THREADS>(s.heads.width, [&](int row) {
            return s.qkv + at.key_in_qkv(at.span.row + min(first_key + row, at.span.length - 1),
                                         Part(part));
        });

    auto stage = [&](int turn) { return tiles.from(2 * KEYS + turn * 2 * QUERIES); };
    float stat = walk.request(stage(0), saved);
    Fragments<1, D> dk = {}, dv = {};
    for (int turn = 0; !walk.done; turn ^= 1) {
        float *stats = all_stats + turn * 2 * QUERIES;
        if (thread < 2 * QUERIES)
            stats[thread] = thread < QUERIES ? stat * LOG2_E : stat;
        auto *traits = reinterpret_cast<QueryTraits *>(all_stats + 4 * QUERIES) + turn * QUERIES;
        if (Tiling::VARIED && thread < QUERIES)
            traits[thread] = walk.at.traits_of(walk.first + thread);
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

        QueryStage<Tiling> tile = {s, stage(turn), stats, traits, at.span.past + warp_key};
        auto weights = tile.weights(own);
        if (masked)
            weights.each([&](int i, int j, float &w) { w = fragment_col(j) >= seeing[i] ? w : 0; });
        tile.add_gradients(dk, dv, weights, own.from(KEYS));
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
