/* What varied attention does to one pair of a query and a key: the bias, and dropout. */
#pragma once

#include "kernels/cuda/numbers.cuh"

struct alignas(16) QueryTraits {
    int position, head;
    DropStream stream;
};

template <typename T> struct Variants {
    KeyWindow keys;
    const T *bias;
    int reach, bias_cols;
    const uint64_t *row_keys; /* NULL without dropout. */
    uint32_t site, threshold;
    int first_head;
    float kept_scale;

    INLINE bool drops() const
    {
        return row_keys;
    }

    INLINE QueryTraits traits(int row, int position, int head) const
    {
        return {position, head,
                drops() ? drop_stream(row_keys[row], site, uint32_t(first_head + head))
                        : DropStream{}};
    }

    INLINE float bias_at(const QueryTraits &query, int key) const
    {
        int row = reach + max(-reach, min(key - query.position, reach));
        return widen(bias[unsigned(row * bias_cols + query.head)]);
    }

    /* What dropout multiplies the pair's weight by. */
    INLINE float kept(const QueryTraits &query, int key) const
    {
        return drop_keeps(query.stream, uint32_t(key), threshold) ? kept_scale : 0;
    }
};

template <typename T> Variants<T> variants_of(const Attention &a)
{
    const Dropout &d = a.dropout;
    assert(!a.cache.data || d.rate == 0);
    return {a.keys,
            static_cast<const T *>(a.bias.data),
            a.bias.rows / 2,
            a.bias.cols,
            d.rate > 0 ? static_cast<const uint64_t *>(d.keys.data) : nullptr,
            d.site,
            drop_threshold(d.rate),
            d.first_col,
            drop_scale(d.rate)};
}
