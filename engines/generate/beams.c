#include "engines/generate/beams.h"

#include <math.h>
#include <stdlib.h>

/* A beam with one more token. */
typedef struct {
    int beam;
    float total;
    Candidate token;
} Extension;

/* One search's part of the Beams. */
typedef struct {
    const Stopping *stopping;
    int size, max_reply;
    Sample *best, *drafts;
    float *totals, *ended;
} Search;

Beams beams_create(Batch *batch, const Stopping *stopping)
{
    int size = stopping->sampling->num_beams, n = batch->n * size;
    Beams beams = {stopping, size, batch, {NEW(Sample, n), n}, NEW(float, n), NEW(float, n)};
    for (int i = 0; i < n; i++) {
        beams.drafts.samples[i].prompt = batch->samples[i / size].prompt;
        beams.totals[i] = i % size ? -INFINITY : 0;
        beams.ended[i] = -INFINITY;
    }
    return beams;
}

static void free_draft(Sample *draft)
{
    draft->prompt = (Tokens){0};
    sample_free(draft);
}

void beams_destroy(Beams *beams)
{
    for (int i = 0; i < beams->drafts.n; i++)
        free_draft(&beams->drafts.samples[i]);
    free(beams->drafts.samples);
    free(beams->totals);
    free(beams->ended);
}

/* Enough to fill the beams even if each of them is offered every stop id. */
static int extensions_kept(const Stopping *stopping)
{
    return MAX(2, 1 + stopping->stop_ids.n) * stopping->sampling->num_beams;
}

int beams_candidates(const Beams *beams)
{
    int banned = beams->stopping->stop_ids.n;
    return MIN(extensions_kept(beams->stopping) + banned, MAX_TOP_K);
}

static int likelier_first(const void *left, const void *right)
{
    const Extension *a = left, *b = right;
    if (a->total != b->total)
        return a->total > b->total ? -1 : 1;
    return a->beam != b->beam ? a->beam - b->beam : a->token.id - b->token.id;
}

static int rank_extensions(const Search *search, const Candidate *candidates, int per_beam,
                           Extension *out)
{
    const Stopping *stopping = search->stopping;
    bool bans = search->drafts->reply.n < stopping->sampling->min_new_tokens;
    int n = 0;
    for (int i = 0; i < search->size * per_beam; i++) {
        Candidate token = candidates[i];
        float total = search->totals[i / per_beam] + token.stats.logprob;
        if (token.id >= 0 && isfinite(total) &&
            !(bans && tokens_contain(&stopping->stop_ids, token.id)))
            out[n++] = (Extension){i / per_beam, total, token};
    }
    qsort(out, (size_t)n, sizeof *out, likelier_first);
    return MIN(n, extensions_kept(stopping));
}

static float score_of(const Search *search, float total, int length)
{
    return total / (float)pow(length, search->stopping->sampling->length_penalty);
}

static bool ends_reply(const Search *search, Extension extension)
{
    Tokens *reply = &search->drafts[extension.beam].reply;
    tokens_push(reply, extension.token.id);
    bool ends = reply->n == search->max_reply || reply_stops(search->stopping, reply);
    reply->n--;
    return ends;
}

static void keep_ended(const Search *search, Extension extension)
{
    const Sample *draft = &search->drafts[extension.beam];
    float score = score_of(search, extension.total, draft->reply.n + 1);
    if (score > search->ended[0] || !search->best->reply.n) {
        reply_copy(search->best, draft, search->max_reply);
        reply_append(search->best, search->max_reply, extension.token.id, extension.token.stats);
    }
    for (int i = 0; i < search->size; i++) {
        float lower = MIN(score, search->ended[i]);
        search->ended[i] = MAX(score, search->ended[i]);
        score = lower;
    }
}

/* Whether to go on, when the likeliest beam would have this total and length. */
static bool may_improve(const Search *search, float total, int length)
{
    const Sampling *sampling = search->stopping->sampling;
    float worst = search->ended[search->size - 1];
    if (worst == -INFINITY)
        return true;
    if (sampling->early_stopping == EARLY_STOPPING_NEVER && sampling->length_penalty > 0)
        length = search->max_reply;
    return sampling->early_stopping != EARLY_STOPPING_TRUE &&
           score_of(search, total, length) > worst;
}

/* A beam's likeliest extension stays in its place, and the others take those of dropped beams.
 * Places that remain repeat the first extension, as empty beams. */
static void extend_beams(const Search *search, Sequences *sequences, int first,
                         const Extension *chosen, int n_chosen)
{
    Extension placed[MAX_BEAMS] = {0};
    bool taken[MAX_BEAMS] = {0}, stays[MAX_BEAMS] = {0};
    for (int i = 0; i < n_chosen; i++) {
        stays[i] = !taken[chosen[i].beam];
        taken[chosen[i].beam] = true;
        if (stays[i])
            placed[chosen[i].beam] = chosen[i];
    }
    for (int beam = 0, next = 0; beam < search->size; beam++) {
        if (taken[beam])
            continue;
        while (next < n_chosen && stays[next])
            next++;
        placed[beam] =
            next < n_chosen ? chosen[next++] : (Extension){chosen->beam, -INFINITY, chosen->token};
        reply_copy(&search->drafts[beam], &search->drafts[placed[beam].beam], search->max_reply);
        sequences_fork(sequences, first + beam, first + placed[beam].beam);
    }
    for (int beam = 0; beam < search->size; beam++) {
        Candidate token = placed[beam].token;
        reply_append(&search->drafts[beam], search->max_reply, token.id, token.stats);
        search->totals[beam] = placed[beam].total;
    }
}

Sample *beams_step(Beams *beams, Sequences *sequences, int first, const Candidate *candidates,
                   int per_beam)
{
    Sequence *running = &sequences->running[first];
    int size = beams->size, at = (int)(running->sample - beams->drafts.samples);
    Search search = {beams->stopping,    size,
                     running->max_reply, &beams->batch->samples[at / size],
                     running->sample,    beams->totals + at,
                     beams->ended + at};
    Extension *ranked = NEW(Extension, (size_t)size * (size_t)per_beam), chosen[MAX_BEAMS];
    int n_ranked = rank_extensions(&search, candidates, per_beam, ranked), n_chosen = 0;
    for (int i = 0; i < n_ranked && n_chosen < size; i++) {
        if (!ends_reply(&search, ranked[i]))
            chosen[n_chosen++] = ranked[i];
        else if (i < size) /* A lower one is there only to fill the beams. */
            keep_ended(&search, ranked[i]);
    }
    free(ranked);
    if (n_chosen && may_improve(&search, chosen->total, search.drafts->reply.n + 1)) {
        extend_beams(&search, sequences, first, chosen, n_chosen);
        return NULL;
    }
    for (int beam = 0; beam < size; beam++) {
        running[beam].finished = true;
        free_draft(&search.drafts[beam]);
    }
    return search.best;
}
