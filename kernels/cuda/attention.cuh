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
    uint32_t group_inverse; /* 2^31 / group, rounded up. */

    INLINE int token_of(int query) const
    {
        return int(uint64_t(uint32_t(2 * query)) * group_inverse >> 32);
    }

    /* A block for each key head, tile and span. `per_token` counts a token's rows in a tile. */
    Grid grid(int per_token, int tile_rows, int threads, size_t shared_bytes) const
    {
        size_t tiles = CEIL_DIV(size_t(longest_span) * size_t(per_token), size_t(tile_rows));
        return {size_t(heads.keys) * tiles * size_t(n_spans), threads, shared_bytes};
    }
};

template <typename T> Sequences<T> sequences_of(Tensor qkv, const Attention &a)
{
    int group = a.heads.queries / a.heads.keys;
    /* Spans of one row each do not depend on `longest`, so a recording of them can be replayed. */
    int longest_span = MIN(a.longest, qkv.rows - a.spans.rows + 1);
    const uint64_t unit = 1U << 31, inverse = CEIL_DIV(unit, group);
    assert(uint64_t(longest_span + 256) * group * (inverse * group - unit) < unit);
    return {static_cast<const T *>(qkv.data),
            static_cast<T *>(a.cache.data),
            static_cast<const Span *>(a.spans.data),
            static_cast<const int32_t *>(a.pages.data),
            a.heads,
            a.spans.rows,
            group,
            qkv.cols,
            longest_span,
            a.causal,
            a.scale,
            uint32_t(inverse)};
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
    template <typename U> INLINE U *query_at(U *data, int query, int per_row, unsigned width) const
    {
        query = min(query, n_queries() - 1);
        U *first = data + (size_t(span.row) * per_row + head * s.group) * width;
        return first + size_t(unsigned(query + s.token_of(query) * (per_row - s.group))) * width;
    }

    template <typename U> INLINE U *in_qkv(U *qkv, int query) const
    {
        return query_at(qkv, query, s.heads.queries + 2 * s.heads.keys, s.heads.width);
    }

    template <typename U> INLINE U *in_output(U *y, int query) const
    {
        return query_at(y, query, s.heads.queries, s.heads.width);
    }

    template <typename U> INLINE U *in_stats(U *stats, int query) const
    {
        return query_at(stats, query, s.heads.queries, 1);
    }

    INLINE int keys_seen_by(int query) const
    {
        return span.past + (s.causal ? min(s.token_of(query) + 1, span.length) : span.length);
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

    INLINE const T *key_in_rows(int position, Part part) const
    {
        int offset = position < span.past ? span.source : span.row - span.past;
        return s.qkv + key_in_qkv(position + offset, part);
    }

    /* The span's own keys are read from qkv, so no block waits for another to cache them. */
    INLINE const T *key_at(int position, Part part) const
    {
        return position < span.past && s.cache ? key_in_cache(position, part)
                                               : key_in_rows(position, part);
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

    /* Most tiles lie in whole pages or in consecutive rows, where an address costs much less. */
    INLINE void fetch(Tile<T, Tiling::D> tile, int first, Part part) const
    {
        constexpr int KEYS = Tiling::KEYS, THREADS = Tiling::THREADS;
        int width = at.s.heads.width, past = at.span.past, last = past + at.span.length - 1 - first;
        if (width % tile.PIECE || (first < past && past < first + KEYS)) {
            tile.template fetch<KEYS, THREADS, false>(
                width, [&](int row) { return at.key_at(first + min(row, last), part); });
        } else if (first < past && at.s.cache) {
            const T *pages[KEYS / PAGE_TOKENS];
            UNROLL
            for (int i = 0; i < KEYS / PAGE_TOKENS; i++)
                pages[i] = at.key_in_cache(first + i * PAGE_TOKENS, part);
            UNROLL
            for (int i = 0; i < KEYS / PAGE_TOKENS; i++)
                tile.from(i * PAGE_TOKENS)
                    .template fetch_pieces<PAGE_TOKENS, THREADS>(
                        width, [&](int row) { return pages[i] + row * 2 * width; });
        } else {
            const T *start = at.key_in_rows(first, part);
            tile.template fetch_pieces<KEYS, THREADS>(
                width, [&](int row) { return start + unsigned(min(row, last) * at.s.qkv_cols); });
        }
    }

    INLINE void request(unsigned item) const
    {
        int first = int(item / 2) * Tiling::KEYS;
        if (first < n_keys)
            fetch(slot(item), first, Part((item + FIRST) % 2));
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
