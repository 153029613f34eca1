/* What the attention kernels are told about their rows. */
#pragma once

#include <stdint.h>

#include "kernels/dropout.h"
#include "kernels/tensor.h"

/* A row of qkv holds `queries` query heads, then `keys` key heads, then as many value heads. */
typedef struct {
    int queries, keys, width;
} Heads;

/* Consecutive rows of one sequence, at positions past, past + 1, ... The earlier positions are in
 * the cache if there is one, and `source` indexes the span's first page in `pages`. Otherwise they
 * are the rows from `source` on: a shared prompt, whose span is the nearest before with no past. */
typedef struct {
    int32_t row, length, past, source;
    int32_t prompt; /* Positions that are an encoder's input; unused with KEYS_ALL. */
} Span;

/* Which positions a span's queries see. One cache may serve both of a decoder's windows.
 *
 * KEYS_REPLY   A decoder's self-attention: from `prompt` on. Every span is a reply. Without a cache
 *              its past equals `prompt`, and `source` is unused.
 * KEYS_PROMPT  Cross-attention, never causal. A span with no past only supplies keys and values:
 *              its outputs and its queries' gradients are zeros. Any other sees the positions
 *              before `prompt`, which this call may supply, and its own keys and values are neither
 *              read nor cached. Without a cache, `prompt` is the supplying span's length. */
typedef enum { KEYS_ALL, KEYS_REPLY, KEYS_PROMPT } KeyWindow;

enum { PAGE_TOKENS = 16 };

typedef struct {
    Heads heads;
    float scale;
    bool causal;
    int longest;    /* At least the largest past + length. */
    Tensor spans;   /* A Span a row. */
    Tensor pages;   /* I32 page numbers. */
    Tensor cache;   /* A page a row; the kernel adds the spans' keys and values. */
    Tensor scratch; /* For the backward; shaped as log_sum. */
    KeyWindow keys;
    /* Optional, in the device's type: [2 reach + 1, query heads]. A scaled score gains row
     * reach + clamp(key's position - query's position, -reach, reach). */
    Tensor bias;
    Gradient dbias; /* Optional, for the backward; shaped and typed as the bias. */
    /* Of the weights after the softmax, and never with a cache. The stream is that of the query's
     * row and head, counted from first_col, and the counter is the key's position. */
    Dropout dropout;
} Attention;

static inline bool attention_is_plain(const Attention *a)
{
    return a->keys == KEYS_ALL && !a->bias.data && a->dropout.rate == 0;
}
