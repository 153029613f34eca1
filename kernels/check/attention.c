/* Rotary embeddings, and attention with and without a cache. */
#include "kernels/check/attention.h"

#include <math.h>
#include <string.h>

#include "base/random.h"

/* By seed. Lengths lie around the edges of pages and tiles, and shrink as heads grow. */
static const struct {
    Heads heads;
    int length;
} SHAPES[] = {
    {{4, 2, 64}, 65},  {{2, 2, 13}, 17},  {{2, 1, 128}, 64},  {{7, 1, 16}, 63},
    {{2, 1, 80}, 127}, {{20, 1, 16}, 16}, {{1, 1, 64}, 321},  {{6, 2, 35}, 15},
    {{14, 2, 64}, 33}, {{2, 1, 6}, 200},  {{1, 1, 128}, 129}, {{3, 3, 32}, 128},
    {{2, 1, 8}, 20},   {{2, 2, 127}, 48}, {{20, 1, 64}, 17},  {{1, 1, 72}, 257},
};

Attention seeded_attention(Trial *t, bool causal)
{
    Heads h = SHAPES[t->seed].heads;
    describe(t, "%d query and %d key heads of %d%s", h.queries, h.keys, h.width,
             causal ? "" : ", not causal");
    return (Attention){.heads = h, .scale = 1.5F / sqrtf((float)h.width), .causal = causal};
}

int seeded_length(const Trial *t)
{
    return SHAPES[t->seed].length;
}

Tensor qkv_noise(Trial *t, int rows, Heads heads)
{
    return noise(t, rows, (heads.queries + 2 * heads.keys) * heads.width, 1);
}

Tensor unwritten_result(Trial *t, int rows, Heads heads)
{
    return unwritten(t, tensor_shape(t->dtype, rows, heads.queries * heads.width));
}

void set_spans(Trial *t, Attention *a, const Span *spans, int n)
{
    a->spans = given(t, tensor_shape(BYTES, n, sizeof(Span)), spans);
    a->longest = 0;
    for (int i = 0; i < n; i++)
        a->longest = MAX(a->longest, spans[i].past + spans[i].length);
}

void describe_spans(Trial *t, const Span *spans, int n)
{
    Text list = {0};
    for (int i = 0; i < MIN(n, 10); i++)
        text_appendf(&list, " %d+%d", spans[i].past, spans[i].length);
    describe(t, "%d spans of past+length%s", n, list.data);
    text_free(&list);
}

void rotary_case(Trial *t)
{
    Heads heads = SHAPES[t->seed].heads;
    heads.width = ROUND_UP(heads.width, 2);
    int rows = pick(t, 1, 50), last = t->seed % 2 ? 5000 : 131072;
    describe(t, "%d rows, %d query and %d key heads of %d", rows, heads.queries, heads.keys,
             heads.width);
    Tensor qkv = qkv_noise(t, rows, heads), positions = random_ids(t, rows, last);
    Tensor angles = unwritten(t, tensor_shape(F32, rows, heads.width));
    Tensor frequencies = noise_of(t, tensor_shape(F32, 1, heads.width / 2), 0.3F);
    LAUNCH(t->device, rotary_angles, angles, positions, frequencies);
    expect(t, "angles", angles, ROUNDED_ONCE);
    LAUNCH(t->device, rotate, qkv, angles, heads, false);
    expect(t, "qkv", qkv, ROUNDED_ONCE);
    LAUNCH(t->device, rotate, qkv, angles, heads, true);
    expect(t, "inverted qkv", qkv, ROUNDED_ONCE);
}

int random_spans(Trial *t, Span *spans, bool causal)
{
    int n = 0, rows = 0, prompts = t->seed == 9 || t->seed == 12 ? 14 : t->seed == 11 ? 36 : 3;
    for (int group = 0; group < prompts; group++) {
        int first = rows, most = prompts > 3 ? 5 : 20;
        int prompt = group == 1 ? SHAPES[t->seed].length
                     : group    ? pick(t, 1, most)
                                : pick(t, 15, 17);
        int replies = !causal ? 0 : group == 1 || prompts > 3 ? pick(t, 2, 3) : pick(t, 0, 2);
        for (int i = 0; i <= replies; i++) {
            int reply =
                group == 1 && i == 1 && t->seed % 4 == 2 ? pick(t, 63, 66) : pick(t, 1, most);
            spans[n] = i ? (Span){rows, reply, prompt, first} : (Span){rows, prompt};
            rows += spans[n++].length;
        }
    }
    return n;
}

void check_both_passes(Trial *t, Attention a, int rows)
{
    Tensor qkv = qkv_noise(t, rows, a.heads), y = unwritten_result(t, rows, a.heads);
    Tensor log_sum = unwritten(t, tensor_shape(F32, rows, a.heads.queries));
    LAUNCH(t->device, attention, y, log_sum, qkv, &a);
    expect(t, "y", y, ROUNDED_TERMS);
    expect(t, "log_sum", log_sum, PRODUCT);

    Tensor dy = noise(t, rows, y.cols, 0.3F), dqkv = unwritten(t, qkv);
    a.scratch = unwritten(t, log_sum);
    Gradient dbias = a.dbias, twin_dbias = dbias.tensor.data ? twin_of(t, dbias) : dbias;
    LAUNCH(t->device, attention_backward, dqkv, dy, y, log_sum, qkv, &a);
    int keys = a.heads.keys * a.heads.width;
    expect_columns(t, "dq", dqkv, 0, y.cols, ROUNDED_TERMS);
    expect_columns(t, "dk", dqkv, y.cols, keys, ROUNDED_TERMS);
    expect_columns(t, "dv", dqkv, y.cols + keys, keys, ROUNDED_TERMS);
    expect(t, "dbias", dbias.tensor, ROUNDED_TERMS);
    if (t->subject)
        return;
    Tensor twin = unwritten(t, qkv);
    a.dbias = twin_dbias;
    LAUNCH(t->device, attention_backward, twin, dy, y, log_sum, qkv, &a);
    expect_same(t, "repeated dqkv", twin, dqkv);
    expect_same(t, "repeated dbias", twin_dbias.tensor, dbias.tensor);
}

void attention_case(Trial *t)
{
    Attention a = seeded_attention(t, t->seed % 4 != 3);
    Span spans[MAX_SPANS] = {0};
    int n = random_spans(t, spans, a.causal), rows = spans[n - 1].row + spans[n - 1].length;
    describe_spans(t, spans, n);
    set_spans(t, &a, spans, n);
    a.longest += t->seed % 3 ? 0 : 70;
    check_both_passes(t, a, rows);
}

void add_cache(Trial *t, Attention *a, int n_pages)
{
    int *pages = HOST(t, int, n_pages);
    random_permutation((uint64_t)t->seed, pages, n_pages);
    a->pages = given(t, tensor_shape(I32, n_pages, 1), pages);
    int page_size = t->device->kernels->page_size(a->heads);
    a->cache = unwritten(t, tensor_shape(t->dtype, n_pages, page_size));
}

/* Moves each sequence on by its span's length, then repeats the last row `padding` times. */
static void check_cached_pass(Trial *t, const char *name, Attention *a, Span *sequences, int n,
                              int padding)
{
    Span spans[MAX_SPANS];
    int rows = 0;
    for (int i = 0; i < n + padding; i++) {
        spans[i] = sequences[MIN(i, n - 1)];
        spans[i].row = rows;
        rows += spans[i].length;
    }
    set_spans(t, a, spans, n + padding);
    a->longest += padding ? 100 : 0;
    Tensor qkv = qkv_noise(t, rows, a->heads), y = unwritten_result(t, rows, a->heads);
    for (int row = rows - padding; row < rows; row++)
        LAUNCH(t->device, copy, tensor_rows(qkv, row, 1), tensor_rows(qkv, row - 1, 1));
    LAUNCH(t->device, attention, y, NONE, qkv, a);
    expect(t, name, y, ROUNDED_TERMS);
    for (int i = 0; i < n; i++) {
        sequences[i].past += sequences[i].length;
        sequences[i].length = 1;
    }
}

void cached_attention_case(Trial *t)
{
    enum { MOST_ADDED = 24 };
    Attention a = seeded_attention(t, true);
    Span sequences[MAX_SPANS];
    int n = t->seed == 3 || t->seed == 9 ? pick(t, 34, 40) : pick(t, 4, 7), n_pages = 1;
    for (int i = 0; i < n; i++) {
        int length = i == 1 ? SHAPES[t->seed].length - 1 : pick(t, 1, i < 4 ? 33 : 4);
        sequences[i] = (Span){.length = length, .source = n_pages};
        n_pages += CEIL_DIV(length + MOST_ADDED, PAGE_TOKENS);
    }
    /* The last two start late: one as a prompt of one token, among rows that decode. */
    sequences[n - 2].length = 1;
    describe_spans(t, sequences, n);
    add_cache(t, &a, n_pages);
    check_cached_pass(t, "prompts' y", &a, sequences, n - 2, 0);
    check_cached_pass(t, "decoded y", &a, sequences, n - 1, 0);
    check_cached_pass(t, "padded decoded y", &a, sequences, n - 1, pick(t, 1, 7));
    sequences[1].length = pick(t, 2, MOST_ADDED - 4);
    check_cached_pass(t, "mixed y", &a, sequences, n, 0);
    check_cached_pass(t, "y decoded after mixed", &a, sequences, n, 0);
}

/* Feeds one sequence through a new cache: `first` rows, then pieces of up to `most`. */
static Tensor through_cache(Trial *t, Attention a, Tensor qkv, int first, int most)
{
    Tensor y = unwritten_result(t, qkv.rows, a.heads);
    add_cache(t, &a, CEIL_DIV(qkv.rows, PAGE_TOKENS) + 2);
    for (int done = 0, n; done < qkv.rows; done += n) {
        n = done ? pick(t, 1, MIN(most, qkv.rows - done)) : first;
        set_spans(t, &a, &(Span){0, n, done, 1}, 1);
        LAUNCH(t->device, attention, tensor_rows(y, done, n), NONE, tensor_rows(qkv, done, n), &a);
    }
    return y;
}

void attention_forms_case(Trial *t)
{
    Attention a = seeded_attention(t, true);
    int prompt = SHAPES[t->seed].length, rows = prompt + pick(t, 2, t->effort.large ? 900 : 20);
    describe(t, "a prompt of %d among %d rows", prompt, rows);
    Tensor qkv = qkv_noise(t, rows, a.heads), whole = unwritten_result(t, rows, a.heads);
    Tensor shared = unwritten(t, whole),
           log_sum = zeros(t, tensor_shape(F32, rows, a.heads.queries));
    set_spans(t, &a, &(Span){0, rows}, 1);
    LAUNCH(t->device, attention, whole, log_sum, qkv, &a);
    require(t, !isnan(tested_values(t, "y", whole)[0]), "y is NaN");
    set_spans(t, &a, (Span[]){{0, prompt}, {prompt, rows - prompt, prompt, 0}}, 2);
    LAUNCH(t->device, attention, shared, NONE, qkv, &a);
    expect_same(t, "y after a shared prompt", shared, whole);
    expect_same(t, "prefilled y", through_cache(t, a, qkv, rows, 1), whole);
    expect_same(t, "y in pieces", through_cache(t, a, qkv, pick(t, 1, prompt), 70), whole);
    int prefilled = t->effort.large || prompt < 70 ? 1 : prompt - 3;
    expect_same(t, "y token by token", through_cache(t, a, qkv, prefilled, 1), whole);
}
