/* What attention's cases share. */
#pragma once

#include "kernels/check/cases.h"

enum { MAX_SPANS = 64 };

/* These two know 16 seeds. */
Attention seeded_attention(Trial *t, bool causal);
int seeded_length(const Trial *t);

Tensor qkv_noise(Trial *t, int rows, Heads heads);
Tensor unwritten_result(Trial *t, int rows, Heads heads);
/* Prompts, alone or shared by replies. One has the seed's length. Returns the number of spans. */
int random_spans(Trial *t, Span *spans, bool causal);
void set_spans(Trial *t, Attention *a, const Span *spans, int n);
void describe_spans(Trial *t, const Span *spans, int n);
/* Shuffled pages, full of NaN. */
void add_cache(Trial *t, Attention *a, int n_pages);
/* The forward and the backward on noise, against the reference. */
void check_both_passes(Trial *t, Attention a, int rows);
