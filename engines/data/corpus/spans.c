#include "engines/data/corpus/spans.h"

#include <math.h>
#include <stdlib.h>

#include "base/memory.h"
#include "base/random.h"

typedef struct {
    int tokens, spans;
} Noise;

static Noise noise_in(const Corruption *corruption, int n)
{
    int tokens = (int)fmin(fmax(nearbyint(n * corruption->density), 1), n - 1);
    return (Noise){tokens,
                   (int)fmax(nearbyint(MIN(tokens, n - tokens) / corruption->mean_length), 1)};
}

static int input_length(const Corruption *corruption, int n)
{
    Noise noise = noise_in(corruption, n);
    return n - noise.tokens + noise.spans + 1;
}

Status corruption_settle(Corruption *c, const Tokenizer *tokenizer, int max_input, Error *err)
{
    if (input_length(c, c->window = 2) > max_input)
        return bad_input(err, "span corruption needs a data.max_length of at least 3");
    while (input_length(c, c->window + 1) <= max_input)
        c->window++;
    Noise noise = noise_in(c, c->window);
    c->input_length = input_length(c, c->window);
    c->target_length = noise.tokens + noise.spans + 1;
    tokenizer_sentinels(tokenizer, &c->sentinels);
    if (c->sentinels.n < noise.spans)
        return bad_input(err,
                         "an input has %d spans, and the tokenizer has %d sentinels such as "
                         "<extra_id_0>; lower data.max_length or pretrain.noise_density, or raise "
                         "pretrain.mean_span_length",
                         noise.spans, c->sentinels.n);
    return OK;
}

/* Divides n into parts of at least 1, each division as likely as any other. Free the result. */
static int *random_parts(uint64_t key, int n, int n_parts)
{
    int *lengths = NEW(int, n_parts), part = 0;
    for (int i = 0; i < n; i++) {
        lengths[part]++;
        uint64_t gaps_left = (uint64_t)(n - 1 - i), cuts_left = (uint64_t)(n_parts - 1 - part);
        part += gaps_left && random_bits(key, (uint64_t)i) % gaps_left < cuts_left;
    }
    return lengths;
}

void corrupt_spans(const Corruption *corruption, const Tokens *ids, uint64_t key, Tokens *input,
                   Tokens *target)
{
    Noise noise = noise_in(corruption, ids->n);
    int *kept = random_parts(random_bits(key, 0), ids->n - noise.tokens, noise.spans);
    int *hidden = random_parts(random_bits(key, 1), noise.tokens, noise.spans);
    const int32_t *at = ids->ids;
    for (int i = 0; i < noise.spans; i++) {
        tokens_append(input, at, kept[i]);
        tokens_push(input, corruption->sentinels.ids[i]);
        tokens_push(target, corruption->sentinels.ids[i]);
        tokens_append(target, at + kept[i], hidden[i]);
        at += kept[i] + hidden[i];
    }
    tokens_push(input, corruption->end);
    tokens_push(target, corruption->end);
    free(kept);
    free(hidden);
}
