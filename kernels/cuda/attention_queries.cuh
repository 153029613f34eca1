/* For attention's kernels that own queries: a block's queries, and its stream of key tiles. */
#pragma once

#include "kernels/cuda/attention.cuh"

/* How a kernel that owns queries is cut: each of WARPS warps has 16 M of them, and SLOTS tiles of
 * keys or values are in shared memory or on their way. Registers leave room for BLOCKS blocks on a
 * multiprocessor. */
template <typename Element, int WIDTH, int N_WARPS, int N_M, int N_SLOTS, int N_BLOCKS,
          bool IS_VARIED = false>
struct QueryTiling {
    using T = Element;
    static constexpr int D = WIDTH, WARPS = N_WARPS, M = N_M, SLOTS = N_SLOTS, BLOCKS = N_BLOCKS;
    static constexpr int THREADS = WARPS * WARP, QUERIES = WARPS * 16 * M;
    /* The same in every forward kernel and aligned to the first key, which makes their bits equal.
     */
    static constexpr int KEYS = sizeof(T) == 2 ? 64 : 16;
    static constexpr bool VARIED = IS_VARIED;
};

/* One 16-row fragment a warp leaves registers for the bias and for dropout's streams. */
template <typename T, int D> using VariedTiling = QueryTiling<T, D, 4, 1, 2, 1, true>;

/* A block's queries. The last tile of a span sees the most keys, so it starts first. */
template <typename Tiling> struct QueryBlock {
    using T = typename Tiling::T;
    SpanHead<T, Tiling::VARIED> at;
    int first, warp_first;
    QueryTraits rows[2 * Tiling::M]; /* This lane's, once `find_traits` has run. */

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

    INLINE void find_traits()
    {
        UNROLL
        for (int i = 0; i < 2 * Tiling::M && Tiling::VARIED; i++)
            rows[i] = at.traits_of(warp_first + fragment_row(i));
    }

    /* What turns `scores` into powers of two. Varied ones are scaled already. */
    INLINE float exponent_scale() const
    {
        return Tiling::VARIED ? LOG2_E : at.s.scale * LOG2_E;
    }

    /* Applies dropout to a warp's values for the keys from `first_key` on. */
    INLINE void drop(Fragments<Tiling::M, Tiling::KEYS> &values, int first_key) const
    {
        if (Tiling::VARIED && at.s.variants.drops())
            values.each([&](int i, int j, float &value) {
                value *= at.s.variants.kept(rows[i], first_key + fragment_col(j));
            });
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
        if constexpr (Tiling::VARIED) {
            out.each([&](int, int, float &score) { score *= at.s.scale; });
            if (at.s.variants.bias)
                out.each([&](int i, int j, float &score) {
                    score += at.s.variants.bias_at(rows[i], first_key + fragment_col(j));
                });
        }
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
    const SpanHead<T, Tiling::VARIED> &at;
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
        int width = at.s.heads.width, past = at.span.past, last = at.last_key() - first;
        if (at.has_window(KEYS_PROMPT))
            past = at.span.prompt;
        bool splits_pages = Tiling::VARIED && at.s.cache && first < past && first % PAGE_TOKENS;
        if (width % tile.PIECE || (first < past && past < first + KEYS) || splits_pages) {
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
        int first = at.first_key() + int(item / 2) * Tiling::KEYS;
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
