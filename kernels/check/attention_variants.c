/* Attention with key windows, a position bias and dropout. */
#include <math.h>

#include "kernels/check/attention.h"

/* By seed. A reach or a rate of 0 is none. */
static const struct {
    KeyWindow keys;
    bool causal;
    int reach;
    float rate;
} VARIANTS[] = {
    {KEYS_ALL, true, 9, 0.1F},   {KEYS_REPLY, true, 5, 0.3F}, {KEYS_PROMPT, false, 0, 0.2F},
    {KEYS_ALL, false, 20, 0.1F}, {KEYS_ALL, true, 0, 0.1F},   {KEYS_PROMPT, false, 0, 0},
    {KEYS_REPLY, true, 128, 0},  {KEYS_ALL, false, 1, 0},     {KEYS_PROMPT, false, 40, 0.5F},
};

static void add_bias_noise(Trial *t, Attention *a, int reach)
{
    describe(t, "a bias that reaches %d", reach);
    a->bias = noise(t, 2 * reach + 1, a->heads.queries, 1);
}

static void add_dropout(Trial *t, Attention *a, float rate, int rows)
{
    describe(t, "dropout of %g", rate);
    a->dropout = (Dropout){.rate = rate, .site = (uint32_t)pick(t, 0, 99)};
    a->dropout.keys = random_keys(t, rows);
    a->dropout.first_col = pick(t, 0, 40);
}

/* Each span becomes a reply, to a prompt that the rows do not hold. */
static void make_replies(Trial *t, Span *spans, int n)
{
    for (int i = 0; i < n; i++) {
        spans[i].past = spans[i].prompt = i == 2 ? 2 * PAGE_TOKENS : pick(t, 1, 70);
        spans[i].source = -1;
    }
}

static void check_no_spans(Trial *t, Attention a)
{
    Tensor qkv = tensor_shape(t->dtype, 0, (a.heads.queries + 2 * a.heads.keys) * a.heads.width);
    Tensor y = tensor_shape(t->dtype, 0, a.heads.queries * a.heads.width);
    a.spans = tensor_shape(BYTES, 0, sizeof(Span));
    a.scratch = tensor_shape(F32, 0, a.heads.queries);
    a.longest = 0;
    if (a.bias.size)
        a.dbias = gradient_like(t, a.bias, t->dtype);
    LAUNCH(t->device, attention, y, a.scratch, qkv, &a);
    LAUNCH(t->device, attention_backward, qkv, y, y, a.scratch, qkv, &a);
    expect(t, "dbias of no spans", a.dbias.tensor, EXACT);
}

void varied_attention_case(Trial *t)
{
    Attention a = seeded_attention(t, VARIANTS[t->seed].causal);
    a.keys = VARIANTS[t->seed].keys;
    Span spans[MAX_SPANS] = {0};
    int n = random_spans(t, spans, a.causal || a.keys == KEYS_PROMPT);
    int rows = spans[n - 1].row + spans[n - 1].length;
    for (int i = 0; i < n && a.keys == KEYS_PROMPT; i++)
        spans[i].prompt = spans[i].past ? spans[i].past : spans[i].length;
    if (a.keys == KEYS_REPLY)
        make_replies(t, spans, n);
    describe(t, "key window %d", (int)a.keys);
    describe_spans(t, spans, n);
    set_spans(t, &a, spans, n);
    if (VARIANTS[t->seed].reach)
        add_bias_noise(t, &a, VARIANTS[t->seed].reach);
    if (a.bias.size && a.keys != KEYS_PROMPT) /* There the bias is frozen. */
        a.dbias = gradient_like(t, a.bias, t->dtype);
    if (VARIANTS[t->seed].rate > 0)
        add_dropout(t, &a, VARIANTS[t->seed].rate, rows);
    check_both_passes(t, a, rows);
    check_no_spans(t, a);
}

/* A decoder block's two attentions. `cross` has the prompt's rows and then the reply's. */
typedef struct {
    Attention self, cross;
    Tensor self_qkv, cross_qkv;
    int prompt, reply;
} Decoder;

/* Takes `count` of the reply's rows from `done` on, and with the first of them the prompt's. */
static void decode_rows(Trial *t, Decoder *d, Tensor self_y, Tensor cross_y, int done, int count)
{
    int source = d->self.cache.size ? 1 : 0, supplied = done ? 0 : d->prompt;
    Span spans[] = {{0, d->prompt, 0, source, d->prompt},
                    {0, count, d->prompt + done, source, d->prompt}};
    set_spans(t, &d->self, &spans[1], 1);
    LAUNCH(t->device, attention, tensor_rows(self_y, done, count), NONE,
           tensor_rows(d->self_qkv, done, count), &d->self);
    int first = d->prompt + done - supplied;
    spans[1].row = supplied;
    set_spans(t, &d->cross, supplied ? spans : &spans[1], supplied ? 2 : 1);
    LAUNCH(t->device, attention, tensor_rows(cross_y, first, supplied + count), NONE,
           tensor_rows(d->cross_qkv, first, supplied + count), &d->cross);
}

void decoder_attention_case(Trial *t)
{
    Decoder d = {.self = seeded_attention(t, true)};
    Heads heads = d.self.heads;
    d.cross = (Attention){.heads = heads, .scale = d.self.scale, .keys = KEYS_PROMPT};
    d.self.keys = KEYS_REPLY;
    add_bias_noise(t, &d.self, pick(t, 1, 40));
    d.prompt = t->seed % 3 == 1 ? pick(t, 1, 40) : seeded_length(t);
    d.reply = t->seed % 3 == 1 ? seeded_length(t) + 4 : pick(t, 5, 20);
    describe(t, "a prompt of %d and a reply of %d", d.prompt, d.reply);
    d.self_qkv = qkv_noise(t, d.reply, heads);
    d.cross_qkv = qkv_noise(t, d.prompt + d.reply, heads);
    Tensor self_y = unwritten_result(t, d.reply, heads);
    Tensor cross_y = unwritten_result(t, d.prompt + d.reply, heads);
    decode_rows(t, &d, self_y, cross_y, 0, d.reply);
    require(t, !isnan(tested_values(t, "y", self_y)[0]), "y is NaN");
    require(t, tested_values(t, "cross y", cross_y)[0] == 0, "the prompt's y is not zero");

    Tensor cached_self_y = unwritten(t, self_y), cached_cross_y = unwritten(t, cross_y);
    add_cache(t, &d.self, CEIL_DIV(d.prompt + d.reply, PAGE_TOKENS) + 2);
    d.cross.cache = d.self.cache;
    d.cross.pages = d.self.pages;
    for (int done = 0, n; done < d.reply; done += n) {
        int before_last = d.reply - 2 - done; /* The first row and the last two go alone. */
        n = done && before_last > 0 ? pick(t, 1, MIN(70, before_last)) : 1;
        decode_rows(t, &d, cached_self_y, cached_cross_y, done, n);
    }
    expect_same(t, "cached y", cached_self_y, self_y);
    expect_same(t, "cached cross y", cached_cross_y, cross_y);
}

void dropped_attention_case(Trial *t)
{
    Attention a = seeded_attention(t, true);
    int prompt = seeded_length(t), rows = prompt + pick(t, 2, 20);
    describe(t, "a prompt of %d among %d rows", prompt, rows);
    add_dropout(t, &a, 0.3F, rows);
    Tensor qkv = qkv_noise(t, rows, a.heads), whole = unwritten_result(t, rows, a.heads);
    Tensor shared = unwritten(t, whole);
    set_spans(t, &a, &(Span){0, rows}, 1);
    LAUNCH(t->device, attention, whole, NONE, qkv, &a);
    require(t, !isnan(tested_values(t, "y", whole)[0]), "y is NaN");
    set_spans(t, &a, (Span[]){{0, prompt}, {prompt, rows - prompt, prompt, 0}}, 2);
    LAUNCH(t->device, attention, shared, NONE, qkv, &a);
    expect_same(t, "y after a shared prompt", shared, whole);
}
