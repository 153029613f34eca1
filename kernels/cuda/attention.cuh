/* What attention's kernels share: where a span's queries and keys lie, and the stream of key tiles.
 *
 * The query heads that share a key head are taken together: query number q of a span is head
 * q % group of its token q / group. So decoding, with one token, still fills a tile. */
#pragma once

#include "kernels/cuda/tiles.cuh"

template <typename T> struct Sequences {
    const T *qkv;
    T *cache;
    const Span *spans;
    const int32_t *pages;
    Heads heads;
    int n_spans, group, qkv_cols;
    int longest_span; /* At least. */
    bool causal;
    float scale;

    /* A block for each key head, tile and span. `per_token` counts a token's rows in a tile. */
    Grid grid(int per_token, int tile_rows, int threads, size_t shared_bytes) const
    {
        size_t tiles = CEIL_DIV(size_t(longest_span) * size_t(per_token), size_t(tile_rows));
        return {size_t(heads.keys) * tiles * size_t(n_spans), threads, shared_bytes};
    }
};

template <typename T> Sequences<T> sequences_of(Tensor qkv, const Attention &a)
{
    /* Spans of one row each do not depend on `longest`, so a recording of them can be replayed. */
    return {static_cast<const T *>(qkv.data),
            static_cast<T *>(a.cache.data),
            static_cast<const Span *>(a.spans.data),
            static_cast<const int32_t *>(a.pages.data),
            a.heads,
            a.spans.rows,
            a.heads.queries / a.heads.keys,
            qkv.cols,
            MIN(a.longest, qkv.rows - a.spans.rows + 1),
            a.causal,
            a.scale};
}

/* Calls body(element, D), where D is the head width that tiles are padded to. */
template <typename Body> void with_tile_type(DType dtype, Heads heads, Body body)
{
    assert(heads.width <= 128);
    with_type(dtype, [&](auto element) {
        if (heads.width <= 64)
            body(element, std::integral_constant<int, 64>{});
        else
            body(element, std::integral_constant<int, 128>{});
    });
}

/* A block's place in Sequences::grid. One key head runs at a time, to keep its keys in the cache.
 */
struct Place {
    int head, tile, tiles, span;

    template <typename T> INLINE explicit Place(const Sequences<T> &s)
    {
        unsigned per_head = gridDim.x / s.heads.keys, index = blockIdx.x % per_head;
        head = int(blockIdx.x / per_head);
        tile = int(index / s.n_spans);
        tiles = int(per_head / s.n_spans);
        span = int(index % s.n_spans);
    }
};

enum Part { KEY, VALUE };

/* One key head of one span. */
template <typename T> struct SpanHead {
    const Sequences<T> &s;
    Span span;
    int head;

    INLINE int n_queries() const
    {
        return span.length * s.group;
    }

    /* In a tensor that has `per_row` heads a row, the first of them the query heads. A number past
     * the last query gives the last, so that a tile never holds anything but finite numbers. */
    INLINE size_t query_index(int query, int per_row) const
    {
        unsigned q = min(query, n_queries() - 1), token = q / s.group;
        return size_t(span.row + token) * per_row + (head * s.group + (q - token * s.group));
    }

    INLINE size_t in_qkv(int query) const
    {
        return query_index(query, s.heads.queries + 2 * s.heads.keys) * s.heads.width;
    }

    INLINE size_t in_stats(int query) const
    {
        return query_index(query, s.heads.queries);
    }

    INLINE size_t in_output(int query) const
    {
        return in_stats(query) * s.heads.width;
    }

    INLINE int keys_seen_by(int query) const
    {
        return span.past + (s.causal ? min(query / s.group + 1, span.length) : span.length);
    }

    INLINE size_t key_in_qkv(int row, Part part) const
    {
        return size_t(row) * s.qkv_cols +
               (s.heads.queries + part * s.heads.keys + head) * s.heads.width;
    }

    INLINE T *key_in_cache(unsigned position, Part part) const
    {
        size_t page = size_t(s.pages[span.source + position / PAGE_TOKENS]) * s.heads.keys + head;
        return s.cache + ((page * PAGE_TOKENS + position % PAGE_TOKENS) * 2 + part) * s.heads.width;
    }

    /* The span's own keys are read from qkv, so no block waits for another to cache them. */
    INLINE const T *key_at(int position, Part part) const
    {
        if (position < span.past && s.cache)
            return key_in_cache(position, part);
        return s.qkv +
               key_in_qkv(position + (position < span.past ? span.source : span.row - span.past),
                          part);
    }
};

/* How a kernel that owns queries is cut: each of WARPS warps has 16 M of them, and SLOTS tiles of
 * keys or values are in shared memory or on their way. Registers leave room for BLOCKS blocks on a
 * multiprocessor. */
template <typename Element, int WIDTH, int N_WARPS, int N_M, int N_SLOTS, int N_BLOCKS>
struct QueryTiling {
    using T = Element;
    static constexpr int D = WIDTH, WARPS = N_WARPS, M = N_M, SLOTS = N_SLOTS, BLOCKS = N_BLOCKS;
    static constexpr int THREADS = WARPS * WARP, QUERIES = WARPS * 16 * M;
    /* The same in every forward kernel and aligned to position, which makes their bits equal. */
    static constexpr int KEYS = sizeof(T) == 2 ? 64 : 16;
};

/* A block's queries. The last tile of a span sees the most keys, so it starts first. */
template <typename Tiling> struct QueryBlock {
    using T = typename Tiling::T;
    SpanHead<T> at;
    int first, warp_first;

    INLINE QueryBlock(const Sequences<T> &s, Place place)
        : at{s, s.spans[place.span], place.head},
          first((place.tiles - 1 - place.tile) * Tiling::QUERIES),
          warp_first(first + warp() * 16 * Tiling::M)
    {
    }

    INLINE bool is_empty() const
    {
        return first >= at.n_queries();
    }

    INLINE int block_keys() const
    {
        return at.keys_seen_by(first + Tiling::QUERIES - 1);
    }

    INLINE int warp_keys() const
    {
        return warp_first < at.n_queries() ? at.keys_seen_by(warp_first + 16 * Tiling::M - 1) : 0;
    }

    /* A warp's scores for the keys from `first_key` on, -inf where a query does not see one. */
    INLINE auto scores(Tile<T, Tiling::D> queries, Tile<T, Tiling::D> keys, int first_key,
                       int seen_by_all) const
    {
        auto out = row_products<Tiling::M, Tiling::KEYS>(queries, keys);
        if (first_key + Tiling::KEYS > seen_by_all) {
            int seen[2 * Tiling::M];
            UNROLL
            for (int i = 0; i < 2 * Tiling::M; i++)
                seen[i] = at.keys_seen_by(warp_first + fragment_row(i)) - first_key;
            out.each([&](int i, int j, float &score) {
                score = fragment_col(j) < seen[i] ? score : -INFINITY;
            });
        }
        return out;
    }
};

/* Gives a block the tiles of keys and of values by turns, starting with FIRST. */
template <typename Tiling, Part FIRST> struct KeyStream {
    using T = typename Tiling::T;
    const SpanHead<T> &at;
    Tile<T, Tiling::D> slots;
    int n_keys;
    unsigned taken = 0;

    INLINE Tile<T, Tiling::D> slot(unsigned item) const
    {
        return slots.from(int(item % Tiling::SLOTS) * Tiling::KEYS);
    }

    INLINE void request(unsigned item) const
    {
        int first = int(item / 2) * Tiling::KEYS;
        if (first < n_keys)
            slot(item).template fetch<Tiling::KEYS, Tiling::THREADS>(
                at.s.heads.width, [&](int row) {
                    return at.key_at(min(first + row, n_keys - 1), Part((item + FIRST) % 2));
                });
        commit_copies();
    }

    /* Copies that were started before this arrive with the first tile. */
    INLINE void start() const
    {
#pragma unroll 1
        for (unsigned item = 0; item < Tiling::SLOTS - 1; item++)
            request(item);
    }

    /* The barrier also frees the tile before, whose slot the next request takes. */
    INLINE Tile<T, Tiling::D> next()
    {
        await_copies<Tiling::SLOTS - 2>();
        __syncthreads();
        request(taken + Tiling::SLOTS - 1);
        return slot(taken++);
    }
};
