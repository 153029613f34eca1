#include <float.h>
#include <stdlib.h>
#include <xxhash.h>

#include "actors/rewards/answer.h"
#include "actors/rewards/question.h"
#include "actors/scheduler/scoring_state.h"
#include "actors/telemetry/reward_metrics.h"
#include "base/log.h"

enum { LEAST_JUDGED = 32 };

typedef struct {
    JournalKey key;
    bool is_replayed;
    json_t *question; /* While it waits for the rest of its batch. */
} Entry;

/* One source's entries and answers, one for each sample. */
typedef struct {
    Entry *entries;
    json_t **answers;
} Tally;

struct Scoresheet {
    Scoring *scoring;
    Rollout *rollout;
    int64_t n_steps;
    int n, first_id; /* Pools know a sample by first_id + its own. */
    bool *offered;
    uint64_t *digests; /* Of the replies that were offered. */
    Tally *tallies;
    int n_owed;
    bool is_closed;
    Scoresheet *next; /* By first_id. */
};

Scoresheet *scoresheet_open(Scoring *s, Rollout *rollout, int64_t n_steps)
{
    int n = rollout->batch.n;
    Scoresheet *sheet = NEW(Scoresheet, 1), **link = &s->sheets;
    *sheet = (Scoresheet){s, rollout,      MAX(n_steps, 1),  n,
                          0, NEW(bool, n), NEW(uint64_t, n), NEW(Tally, s->n_terms)};
    for (int i = 0; i < s->n_terms; i++)
        sheet->tallies[i] = (Tally){NEW(Entry, n), NEW(json_t *, n)};
    pthread_mutex_lock(&s->lock);
    for (; *link && (*link)->first_id < sheet->first_id + n; link = &(*link)->next)
        sheet->first_id = (*link)->first_id + (*link)->n;
    sheet->next = *link;
    *link = sheet;
    pthread_mutex_unlock(&s->lock);
    return sheet;
}

void scoresheet_free(Scoresheet *sheet)
{
    Scoresheet **link = &sheet->scoring->sheets;
    while (*link != sheet)
        link = &(*link)->next;
    *link = sheet->next;
    for (Tally *t = sheet->tallies; t < sheet->tallies + sheet->scoring->n_terms; t++) {
        for (int i = 0; i < sheet->n; i++) {
            json_decref(t->answers[i]);
            json_decref(t->entries[i].question);
        }
        free(t->answers);
        free(t->entries);
    }
    free(sheet->tallies);
    free(sheet->offered);
    free(sheet->digests);
    free(sheet);
}

void scoresheet_close(Scoresheet *sheet)
{
    if (!sheet)
        return;
    Scoring *s = sheet->scoring;
    pthread_mutex_lock(&s->lock);
    sheet->is_closed = true;
    if (!sheet->n_owed)
        scoresheet_free(sheet);
    pthread_mutex_unlock(&s->lock);
}

/* A failure is journalled only with its step, so a run that it stopped can ask again. */
void scoresheet_keep_answer(void *context, int id, json_t *answer)
{
    const Term *term = context;
    Scoring *s = term->scoring;
    pthread_mutex_lock(&s->lock);
    Scoresheet *sheet = s->sheets;
    while (id >= sheet->first_id + sheet->n)
        sheet = sheet->next;
    Tally *tally = &sheet->tallies[term - s->terms];
    tally->answers[id - sheet->first_id] = answer;
    if (s->journal && !answer_error(answer))
        journal_record(s->journal, &tally->entries[id - sheet->first_id].key, answer);
    if (--sheet->n_owed == 0 && sheet->is_closed)
        scoresheet_free(sheet);
    else if (!sheet->n_owed)
        pthread_cond_broadcast(&s->answered);
    pthread_mutex_unlock(&s->lock);
}

/* Sends the questions that wait among samples [first, end). */
static void ask(Scoresheet *sheet, int source, int first, int end)
{
    Scoring *s = sheet->scoring;
    Entry *entries = sheet->tallies[source].entries;
    int *ids = NEW(int, end - first), n = 0;
    json_t **questions = NEW(json_t *, end - first);
    for (int i = first; i < end; i++) {
        ids[n] = sheet->first_id + i;
        questions[n] = entries[i].question;
        n += entries[i].question != NULL;
        entries[i].question = NULL;
    }
    pthread_mutex_lock(&s->lock);
    sheet->n_owed += n;
    pthread_mutex_unlock(&s->lock);
    if (n)
        pool_ask(s->terms[source].pool, ids, questions, n);
    while (n-- > 0)
        json_decref(questions[n]);
    free(questions);
    free(ids);
}

static void offer_to(Scoresheet *sheet, int source, int id, json_t *question)
{
    const Scoring *s = sheet->scoring;
    const Term *term = &s->terms[source];
    const Rollout *rollout = sheet->rollout;
    Tally *tally = &sheet->tallies[source];
    Entry *entry = &tally->entries[id];
    if (s->journal) {
        entry->key = (JournalKey){rollout->step, rollout->evaluating, term->name.text, id};
        journal_digest(&entry->key, term->fingerprint, question);
        entry->is_replayed = (tally->answers[id] = journal_find(s->journal, &entry->key));
    }
    entry->question = entry->is_replayed ? NULL : json_incref(question);
    if (!pool_batches(term->pool, question))
        ask(sheet, source, id, id + 1);
    int size = pool_batch_size(term->pool), first = id / size * size;
    int end = first + MIN(size, sheet->n - first), last = end;
    while (last > first && sheet->offered[last - 1])
        last--;
    if (last == first)
        ask(sheet, source, first, end);
}

static uint64_t digest_of(const Tokens *reply)
{
    return XXH3_64bits(reply->ids, (size_t)reply->n * sizeof *reply->ids);
}

bool scoresheet_is_outdated(const Scoresheet *sheet)
{
    for (int i = 0; i < sheet->n; i++)
        if (sheet->offered[i] &&
            sheet->digests[i] != digest_of(&sheet->rollout->batch.samples[i].reply))
            return true;
    return false;
}

void scoresheet_offer(Scoresheet *sheet, const Sample *finished)
{
    const Scoring *s = sheet->scoring;
    if (!s->asks_outside || finished->id < 0 || finished->id >= sheet->n ||
        sheet->offered[finished->id])
        return;
    const Rollout *rollout = sheet->rollout;
    int id = (int)finished->id;
    sheet->offered[id] = true;
    sheet->digests[id] = digest_of(&finished->reply);
    json_t *question =
        question_create(&rollout->rows[id / (sheet->n / rollout->n_rows)], &finished->response,
                        &finished->reply, s->tokenizer, rollout->step, sheet->n_steps);
    for (int source = 0; source < s->n_terms; source++)
        if (s->terms[source].pool)
            offer_to(sheet, source, id, question);
    json_decref(question);
}

void scoresheet_offer_rest(Scoresheet *sheet)
{
    for (int i = 0; i < sheet->n; i++)
        scoresheet_offer(sheet, &sheet->rollout->batch.samples[i]);
}

void scoresheet_take(Scoresheet *sheet, int source, const Batch *scored)
{
    if (source >= sheet->scoring->n_terms || sheet->scoring->terms[source].pool)
        return;
    for (const Sample *sample = scored->samples; sample < scored->samples + scored->n; sample++) {
        json_t *value = json_real(sheet->rollout->batch.samples[sample->id].score);
        json_decref(sheet->tallies[source].answers[sample->id]);
        sheet->tallies[source].answers[sample->id] = answer_from(value);
        json_decref(value);
    }
}

/* NAN, with the reason, if the sample has no score. */
static float total_of(const Scoresheet *sheet, int sample, Error *err)
{
    const Scoring *s = sheet->scoring;
    double total = 0;
    int n_applied = 0;
    for (const Term *t = s->terms; t < s->terms + s->n_terms; t++) {
        const json_t *answer = sheet->tallies[t - s->terms].answers[sample];
        if (answer_is_skipped(answer, t->source))
            continue;
        if (isnan(answer_score(answer))) {
            error_set(err, "reward %s: %s", t->name.text,
                      answer ? answer_error(answer) : "no answer");
            return NAN;
        }
        total += t->source->weight * answer_score(answer);
        n_applied++;
    }
    if (n_applied && fabs(total) <= FLT_MAX)
        return (float)total;
    error_set(err, n_applied ? "the weighted sum overflows" : "every source gave null");
    return NAN;
}

/* A small step is judged with the samples before it, so that bad luck ends no run. */
static Status judge_failures(const Scoresheet *sheet, int n_failed, Error *err)
{
    Scoring *s = sheet->scoring;
    pthread_mutex_lock(&s->lock);
    int n_earlier = MIN(s->n_recent, MAX(LEAST_JUDGED - sheet->n, 0)), n = sheet->n + n_earlier;
    bool adds_failures = n_failed > 0;
    n_failed += __builtin_popcountll(s->recent_failures & ((1ULL << n_earlier) - 1));
    for (int i = 0; i < sheet->n; i++)
        s->recent_failures = s->recent_failures << 1 | sheet->rollout->batch.samples[i].left_out;
    s->n_recent = MIN(s->n_recent + sheet->n, LEAST_JUDGED);
    pthread_mutex_unlock(&s->lock);
    if (!adds_failures || n_failed <= s->reward->max_failed * n)
        return OK;
    return error_wrap(FAILED, err,
                      "%d of the last %d samples have no score, more than reward.max_failed (%g)",
                      n_failed, n, s->reward->max_failed);
}

static Status settle(Scoresheet *sheet, Error *err)
{
    const Scoring *s = sheet->scoring;
    for (const Term *t = s->terms; t < s->terms + s->n_terms; t++)
        if (t->pool && pool_verdict(t->pool, err))
            return error_wrap(FAILED, err, "reward %s", t->name.text);
    int n_failed = 0;
    for (int i = 0; i < sheet->n; i++) {
        Sample *sample = &sheet->rollout->batch.samples[i];
        sample->score = total_of(sheet, i, err);
        n_failed += sample->left_out = !sample_is_scored(sample);
    }
    return judge_failures(sheet, n_failed, err);
}

static void note_failures(const Scoresheet *sheet, Term *term, const Tally *tally)
{
    Journal *journal = sheet->scoring->journal;
    for (int i = 0; i < sheet->n; i++) {
        const char *error = answer_error(tally->answers[i]);
        if (error && term->pool && journal && !tally->entries[i].is_replayed)
            journal_record(journal, &tally->entries[i].key, tally->answers[i]);
        if (error && !answer_is_skipped(tally->answers[i], term->source) &&
            !atomic_exchange(&term->has_warned, true))
            log_warning("step %lld: samples that reward %s does not score are left out, and "
                        "counted in train/reward_failed; the first: %s",
                        (long long)sheet->rollout->step, term->name.text, error);
    }
}

static Status add_up(Scoresheet *sheet, Metrics *metrics, Error *err)
{
    const Scoring *s = sheet->scoring;
    Batch *batch = &sheet->rollout->batch;
    TRY(settle(sheet, err));
    for (int i = 0; i < s->n_terms; i++) {
        note_failures(sheet, &s->terms[i], &sheet->tallies[i]);
        report_source(metrics, batch, s->terms[i].source, sheet->tallies[i].answers,
                      reward_is_itemized(s->reward));
    }
    report_unscored(metrics, batch, s->asks_outside);
    return s->journal ? journal_commit(s->journal, err) : OK;
}

Status scoresheet_finish(Scoresheet *sheet, Metrics *metrics, Error *err)
{
    Scoring *s = sheet->scoring;
    pthread_mutex_lock(&s->lock);
    while (sheet->n_owed && !s->interrupted)
        pthread_cond_wait(&s->answered, &s->lock);
    bool is_whole = !sheet->n_owed;
    pthread_mutex_unlock(&s->lock);
    if (!is_whole)
        return failure(err, "cancelled");
    Status status = add_up(sheet, metrics, err);
    if (status)
        s->gave_up = true;
    return status;
}
