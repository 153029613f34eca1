/* The cases that every back end must pass. Each draws awkward sizes and options from its seed. */
#pragma once

#include <math.h>

#include "tests/kernels/trial.h"

/* Starts as noise, so that a kernel that fails to overwrite, or to accumulate, shows. */
static inline Gradient gradient_like(Trial *t, Tensor x)
{
    return (Gradient){noise_of(t, tensor_place(x, NULL, 0), 1), pick(t, 0, 1)};
}

static inline Tensor maybe(Trial *t, Tensor x)
{
    return pick(t, 0, 1) ? x : (Tensor){0};
}

static inline void linear_case(Trial *t)
{
    /* One of the three sizes crosses the depth block, a different one in each product. */
    int large = (int)(t->seed % 4), sizes[3];
    for (int i = 0; i < 3; i++)
        sizes[i] = i == large ? pick(t, 500, 1100) : pick(t, 1, 70);
    int rows = sizes[0], inputs = sizes[1], outputs = sizes[2];
    Tensor x = noise(t, rows, inputs, 1), w = weight_noise(t, outputs, inputs, 0.1F);
    Tensor bias = noise(t, 1, outputs, 1), y = noise(t, rows, outputs, 1);
    Tensor shift = maybe(t, bias), residual = maybe(t, noise(t, rows, outputs, 1));
    LAUNCH(t->device, linear, y, x, w, shift, residual);
    collect(t, y);

    Gradient dx = gradient_like(t, x), dw = gradient_like(t, w), dbias = gradient_like(t, bias);
    Tensor dy = noise(t, rows, outputs, 0.1F);
    LAUNCH(t->device, linear_backward, dx, dw, dbias, dy, x, w);
    collect(t, dx.tensor);
    collect(t, dw.tensor);
    collect(t, dbias.tensor);
}

static inline void gather_case(Trial *t)
{
    int rows = pick(t, 1, 90), cols = pick(t, 1, 150), entries = pick(t, 1, 40);
    Tensor table = pick(t, 0, 1) ? weight_noise(t, entries, cols, 1) : noise(t, entries, cols, 1);
    Tensor ids = random_ids(t, rows, entries), y = noise(t, rows, cols, 1);
    bool accumulate = pick(t, 0, 1);
    LAUNCH(t->device, gather, y, table, ids, accumulate);
    LAUNCH(t->device, gather_backward, table, y, ids);
    collect(t, y);
    collect(t, table);
}

static inline void norm_case(Trial *t)
{
    Norm norm = {.centred = t->seed % 2, .eps = 1e-5F, .first_col = pick(t, 0, 5)};
    norm.groups = pick(t, 1, 3);
    int rows = pick(t, 1, 120), width = pick(t, 3, 100);
    int cols = norm.first_col + norm.groups * width + pick(t, 0, 3);
    Tensor x = noise(t, rows, cols, 3), y = noise(t, rows, cols, 1),
           dy = noise(t, rows, cols, 0.2F);
    Tensor w = noise(t, 1, width, 1), bias = maybe(t, noise(t, 1, width, 1));
    Gradient dx = gradient_like(t, x), dw = gradient_like(t, w), dbias = gradient_like(t, w);
    LAUNCH(t->device, norm, y, x, w, bias, norm);
    LAUNCH(t->device, norm_backward, dx, dw, dbias, dy, x, w, norm);
    collect(t, y);
    collect(t, dx.tensor);
    collect(t, dw.tensor);
    collect(t, dbias.tensor);
}

static inline void activation_case(Trial *t)
{
    Activation kind = (Activation)(t->seed % (TANH + 1));
    int rows = pick(t, 1, 100), width = pick(t, 1, 100), cols = width * pick(t, 1, 2);
    float deviation = t->seed % 3 || cols > width ? 2 : 80; /* Far into the tails. */
    Tensor x = noise(t, rows, cols, deviation), y = noise(t, rows, width, 1);
    Tensor dx = noise(t, rows, cols, 1), dy = noise(t, rows, width, 1);
    LAUNCH(t->device, activate, y, x, kind);
    LAUNCH(t->device, activate_backward, dx, dy, x, kind);
    collect(t, y);
    collect(t, dx);
}

static inline Heads random_heads(Trial *t)
{
    Heads heads = {.keys = pick(t, 1, 2)};
    heads.queries = heads.keys * pick(t, 1, 3);
    heads.width = 2 * pick(t, 1, 36);
    return heads;
}

static inline int qkv_width(Heads heads)
{
    return (heads.queries + 2 * heads.keys) * heads.width;
}

static inline void rotary_case(Trial *t)
{
    Heads heads = random_heads(t);
    int rows = pick(t, 1, 50);
    Tensor qkv = noise(t, rows, qkv_width(heads), 1), angles = noise(t, rows, heads.width, 1);
    Tensor positions = random_ids(t, rows, 5000), frequencies = noise(t, 1, heads.width / 2, 0.3F);
    LAUNCH(t->device, rotary_angles, angles, positions, frequencies);
    LAUNCH(t->device, rotate, qkv, angles, heads, t->seed % 2);
    collect(t, qkv);
}

/* Prompts of one block, one less and one more, alone or shared by replies. */
static inline void attention_case(Trial *t)
{
    Attention a = {.heads = random_heads(t), .scale = 0.3F, .causal = t->seed % 4 != 3};
    Span spans[12];
    int n = 0, rows = 0;
    for (int group = 0; group < 3; group++) {
        int first = rows, prompt = group ? pick(t, 15, 17) : pick(t, 1, t->seed % 8 ? 50 : 200);
        for (int i = 0, replies = a.causal ? pick(t, 0, 2) : 0; i <= replies; i++) {
            spans[n] = i ? (Span){rows, pick(t, 1, 20), prompt, first} : (Span){rows, prompt};
            a.longest = MAX(a.longest, spans[n].past + spans[n].length);
            rows += spans[n++].length;
        }
    }
    a.spans = given(t, tensor_shape(BYTES, n, sizeof(Span)), spans);
    int width = a.heads.queries * a.heads.width;
    Tensor qkv = noise(t, rows, qkv_width(a.heads), 1), dqkv = noise(t, rows, qkv.cols, 1);
    Tensor y = noise(t, rows, width, 1), dy = noise(t, rows, width, 0.3F);
    Tensor log_sum = noise(t, rows, a.heads.queries, 1);
    LAUNCH(t->device, attention, y, log_sum, qkv, &a);
    LAUNCH(t->device, attention_backward, dqkv, dy, y, log_sum, qkv, &a);
    collect(t, y);
    collect(t, log_sum);
    collect(t, dqkv);
}

/* Feeds qkv, one sequence, in a few pieces through a cache of shuffled pages that held noise. */
static inline void attend_through_cache(Trial *t, Tensor y, Tensor qkv, Attention a)
{
    int n_pages = CEIL_DIV(qkv.rows, PAGE_TOKENS) + 2, *pages = NEW(int, n_pages);
    random_permutation(t->seed, pages, n_pages);
    a.pages = given(t, tensor_shape(I32, n_pages, 1), pages);
    free(pages);
    uint64_t counter = t->counter; /* The page size is the back end's own. */
    a.cache = noise(t, n_pages, t->device->kernels->page_size(a.heads), 100);
    t->counter = counter;
    a.spans = zeros(t, tensor_shape(BYTES, 1, sizeof(Span)));
    for (int done = 0, n; done < qkv.rows; done += n) {
        n = pick(t, 0, 1) ? 1 : pick(t, 1, qkv.rows - done);
        Span span = {0, n, done, 1};
        a.longest = done + n;
        LAUNCH(t->device, upload, a.spans, &span);
        LAUNCH(t->device, attention, tensor_rows(y, done, n), (Tensor){0},
               tensor_rows(qkv, done, n), &a);
    }
}

static inline void cached_attention_case(Trial *t)
{
    Attention a = {.heads = random_heads(t), .scale = 0.3F, .causal = true};
    int rows = pick(t, 1, 70);
    Tensor y = noise(t, rows, a.heads.queries * a.heads.width, 1);
    attend_through_cache(t, y, noise(t, rows, qkv_width(a.heads), 1), a);
    collect(t, y);
}

static inline Tensor random_scales(Trial *t, int rows)
{
    float *scales = NEW(float, rows);
    for (int i = 0; i < rows; i++)
        scales[i] = (float)pick(t, 5, 20) / 10;
    Tensor tensor = given(t, tensor_shape(F32, rows, 1), scales);
    free(scales);
    return tensor;
}

static inline void logprobs_case(Trial *t)
{
    int rows = pick(t, 1, 20), vocabulary = pick(t, 1, 3000);
    Tensor logits = noise(t, rows, vocabulary, 3), scales = random_scales(t, rows);
    Tensor targets = random_ids(t, rows, vocabulary), dstats = noise(t, rows, 2, 1);
    Tensor stats = zeros(t, tensor_shape(BYTES, rows, sizeof(TokenStats)));
    LAUNCH(t->device, logprobs, stats, logits, scales, targets);
    LAUNCH(t->device, logprobs_backward, logits, logits, scales, targets, stats, dstats);
    collect(t, stats);
    collect(t, logits);
}

static inline void sample_case(Trial *t)
{
    enum { ROWS = 16 };
    int vocabulary = pick(t, 4, 1200);
    Draw draws[ROWS] = {0};
    for (int i = 0; i < ROWS; i++) {
        draws[i].uniform = random_uniform(t->seed, t->counter++);
        draws[i].top_p = pick(t, 0, 1) ? 1 : (float)pick(t, 1, 99) / 100;
        draws[i].top_k = pick(t, 0, 1) ? 0 : pick(t, 1, 50);
        draws[i].greedy = i < 2;
        draws[i].ban = i % 2;
    }
    Tensor logits = noise(t, ROWS, vocabulary, 2), scales = random_scales(t, ROWS);
    Tensor banned = random_ids(t, vocabulary / 2, vocabulary), ids = random_ids(t, ROWS, 2);
    Tensor plans = given(t, tensor_shape(BYTES, ROWS, sizeof(Draw)), draws);
    Tensor stats = zeros(t, tensor_shape(BYTES, ROWS, sizeof(TokenStats)));
    LAUNCH(t->device, sample, ids, stats, logits, scales, plans, banned);
    collect(t, stats);
    collect(t, ids);
}

static inline void optimizer_case(Trial *t)
{
    int rows = pick(t, 1, 130), cols = pick(t, 1, 130);
    Tensor w = weight_noise(t, rows, cols, 1), total = zeros(t, tensor_shape(F64, 1, 1));
    Tensor mean = weight_noise(t, rows, cols, 0), variance = weight_noise(t, rows, cols, 0);
    for (int step = 1; step <= 3; step++) {
        Tensor dw = weight_noise(t, rows, cols, 1);
        Update update = {0.1F, 0.05F, 0.5F, 0.9, 0.95, 1e-3, step};
        LAUNCH(t->device, add, dw, w);
        LAUNCH(t->device, add_squares, total, dw);
        if (t->seed % 2)
            LAUNCH(t->device, adamw, w, dw, mean, variance, &update);
        else
            LAUNCH(t->device, sgd, w, dw, &update);
    }
    double squares = 0;
    LAUNCH(t->device, download, &squares, total);
    collect(t, given(t, tensor_shape(F32, 1, 1), &(float){(float)squares}));
    collect(t, w);
    collect(t, mean);
    collect(t, variance);
}
