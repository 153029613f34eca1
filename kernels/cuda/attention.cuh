/* What attention's kernels share: where a span's queries and keys lie.
 *
 * The query heads that share a key head are taken together: query number q of a span is head
 * q % group of its token q / group. So decoding, with one token, still fills a tile.
 *
 * Each kernel is compiled twice. Only the VARIED one knows key windows, the bias and dropout, so
 * they cost plain attention nothing. */
#pragma once

#include "kernels/cuda/attention_variants.cuh"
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
    Variants<T> variants;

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
            uint32_t(inverse),
            variants_of<T>(a)};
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

    INLINE Place(int key_head, int index, int n_tiles, int n_spans)
        : head(key_head), tile(index / n_spans), tiles(n_tiles), span(index % n_spans)
    {
    }
};

enum Part { KEY, VALUE };

/* One key head of one span. */
template <typename T, bool VARIED> struct SpanHead {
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

    INLINE bool has_window(KeyWindow keys) const
    {
        return VARIED && s.variants.keys == keys;
    }

    INLINE bool only_supplies() const
    {
        return has_window(KEYS_PROMPT) && span.past == 0;
    }

    INLINE int first_key() const
    {
        return has_window(KEYS_REPLY) ? span.prompt : 0;
    }

    INLINE int last_key() const
    {
        return (has_window(KEYS_PROMPT) ? span.prompt : span.past + span.length) - 1;
    }

    INLINE QueryTraits traits_of(int query) const
    {
        query = min(query, n_queries() - 1);
        int token = s.token_of(query);
        return s.variants.traits(span.row + token, span.past + token,
                                 (head - token) * s.group + query);
    }

    /* The position after the last that the query sees. */
    INLINE int keys_seen_by(int query) const
    {
        if (has_window(KEYS_PROMPT))
            return span.prompt;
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
