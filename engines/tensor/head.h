/* The language-model head, fused with its softmax and run in chunks of rows, so that the logits of
 * a whole batch never exist. Each tensor rank has the weights and logits of its share of the
 * vocabulary. */
#pragma once

#include "engines/tensor/pass.h"

typedef struct {
    Pass *pass;
    Var *hidden, *weight;
    int vocabulary;
    const int32_t *whole_targets; /* On the host. */
    Tensor logits, dlogits;       /* One chunk's. */
    Tensor scales, targets, stats, dstats;
    Tensor drawn; /* The ids that head_sample chose. */
    Gradient dhidden;
    int held_first, held_count; /* The rows whose logits are in place. */
    Var *bias;                  /* Optional; set it after head_begin. */
} Head;

/* Row i has the distribution softmax(hidden[i] weight' * scales[i]). `targets` is NULL if
 * head_sample will choose them, and otherwise must outlast the head. */
Head head_begin(Pass *pass, Var *hidden, Var *weight, int vocabulary, const float *scales,
                const int32_t *targets);

/* How many of the remaining rows the next chunk takes. */
int head_next_chunk(const Head *head, int remaining);

/* These take arrays over all rows, and use rows [first, first + count). */
void head_logprobs(Head *head, int first, int count, TokenStats *stats);
/* Reuses the logits if the rows are one chunk that head_logprobs has just seen. Call it once for
 * every row before pass_backward. */
void head_backward(Head *head, int first, int count, const TokenGradient *gradients);

/* The steps of those two, for rows that fit in one chunk. head_softmax takes other scales, and
 * leaves their stats in `kept` too; both are over all rows. */
Tensor head_logits(Head *head, int first, int count); /* This rank's; computed unless in place. */
void head_count_forward(const Head *head, int rows);  /* In the pass's flops. */
void head_softmax(Head *head, int first, int count, Tensor scales, Tensor kept, TokenStats *stats);
Tensor head_logits_gradient(Head *head, int first, int count, const TokenGradient *gradients);
void head_propagate(Head *head, int first, Tensor dlogits);

/* Draws a token for every row. `banned` lists I32 ids. */
void head_sample(Head *head, const Draw *draws, Tensor banned);
void head_read_samples(const Head *head, int32_t *ids, TokenStats *stats);
