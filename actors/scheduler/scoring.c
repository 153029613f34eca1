#include "actors/scheduler/scoring.h"

#include <float.h>
#include <stdlib.h>

#include "actors/rewards/answer.h"
#include "actors/rewards/journal.h"
#include "actors/rewards/pool.h"
#include "actors/rewards/question.h"
#include "actors/telemetry/reward_metrics.h"
#include "base/log.h"

enum { LEAST_JUDGED = 32 };

typedef struct {
    JournalKey key;
    bool is_replayed;
} Entry;

/* One source. Until its pool is idle, only that pool's threads touch the answers that it owes. */
typedef struct {
    Scoring *scoring;
    const RewardSource *source;
    RewardName name;
    Pool *pool; /* NULL for a model or a rule. */
    uint64_t fingerprint;
    Entry *entries; /* These two have one for each sample. */
    json_t **answers;
    bool has_warned;
} Term;

struct Scoring {
    const RewardConfig *reward;
    const Tokenizer *tokenizer;
    Journal *journal;
    Term *terms;
    int n_terms;
    bool asks_outside, gave_up;
    uint64_t recent_failures; /* A bit for each of the latest samples. */
    int n_recent;

    Rollout *rollout;
    int64_t n_steps;
    int n;
    bool *offered;
};

/* A failure is journalled only with its step, so a run that it stopped can ask again. */
static void keep_answer(void *term, int id, json_t *answer)
{
    Term *t = term;
    t->answers[id] = answer;
    if (t->scoring->journal && !answer_error(answer))
        journal_record(t->scoring->journal, &t->entries[id].key, answer);
}

static Status try_source(Term *t, json_t *question, Error *err)
{
    json_t *answer;
    t->fingerprint = journal_fingerprint(t->source);
    TRY(pool_create(&t->pool, t->source, keep_answer, t, err));
    TRY(pool_try(t->pool, question, &answer, err));
    if (!answer_error(answer))
        log_info("reward %s gives a trial reply %g", t->name.text, answer_score(answer));
    else if (!answer_is_skipped(answer, t->source))
        log_warning("reward %s gives a trial reply no score: %s", t->name.text,
                    answer_error(answer));
    json_decref(answer);
    return OK;
}

/* The label is the likeliest text to be a reply that the source can read. */
static Status make_trial(const RunInputs *inputs, bool online, json_t **question, Error *err)
{
    Row row;
    TRY(dataset_get(online ? &inputs->train : &inputs->questions, 0, &row, err));
    const Text *response = row.label.length ? &row.label : &(Text){"It is 1.", 8};
    Tokens reply = {0};
    Status status = tokenizer_encode(inputs->tokenizer, response, false, &reply, err);
    if (status == OK)
        *question = question_create(&row, response, &reply, inputs->tokenizer, 0, 1);
    tokens_free(&reply);
    row_free(&row);
    return status;
}

Status scoring_open(Scoring **out, const Config *config, const RunInputs *inputs, Error *err)
{
    Scoring *s = *out = NEW(Scoring, 1);
    *s = (Scoring){&config->reward, inputs->tokenizer, .n_terms = reward_count(&config->reward)};
    s->terms = NEW(Term, s->n_terms);
    json_t *trial = NULL;
    Status status = OK;
    for (int i = 0; i < s->n_terms && status == OK; i++) {
        const RewardSource *source = reward_source(s->reward, i);
        s->terms[i] = (Term){s, source, reward_name(source)};
        if (!source_is_outside(source))
            continue;
        s->asks_outside = true;
        if (!trial)
            TRY(make_trial(inputs, config_is_online(config), &trial, err));
        if ((status = try_source(&s->terms[i], trial, err)))
            error_prefix(err, "reward %s", s->terms[i].name.text);
    }
    json_decref(trial);
    return status;
}

static void forget_answers(Scoring *s)
{
    for (Term *t = s->terms; t < s->terms + s->n_terms; t++) {
        for (int i = 0; i < s->n; i++)
            json_decref(t->answers[i]);
        free(t->answers);
        free(t->entries);
    }
    free(s->offered);
}

void scoring_destroy(Scoring *s)
{
    if (!s)
        return;
    for (int i = 0; i < s->n_terms; i++)
        pool_destroy(s->terms[i].pool);
    forget_answers(s);
    journal_close(s->journal);
    free(s->terms);
    free(s);
}

Status scoring_use_folder(Scoring *s, const char *folder, int64_t first_step, Error *err)
{
    for (const Term *t = s->terms; t < s->terms + s->n_terms; t++) {
        char name[sizeof t->name + 32];
        snprintf(name, sizeof name, "logs/reward-%s.log", t->name.text);
        if (t->pool)
            TRY(pool_log_to(t->pool, path_join(folder, name).text, err));
    }
    if (!s->asks_outside)
        return OK;
    return journal_open(&s->journal, path_join(folder, "scores.jsonl").text, first_step, err);
}

bool scoring_asks_outside(const Scoring *s)
{
    return s->asks_outside;
}

bool scoring_gave_up(const Scoring *s)
{
    return s->gave_up;
}

void scoring_begin(Scoring *s, Rollout *rollout, int64_t n_steps)
{
    forget_answers(s);
    s->rollout = rollout;
    s->n_steps = MAX(n_steps, 1);
    s->n = rollout->batch.n;
    s->offered = NEW(bool, s->n);
    for (Term *t = s->terms; t < s->terms + s->n_terms; t++) {
        t->answers = NEW(json_t *, s->n);
        t->entries = NEW(Entry, s->n);
    }
}

void scoring_offer(Scoring *s, const Sample *finished)
{
    if (!s->asks_outside || finished->id < 0 || finished->id >= s->n || s->offered[finished->id])
        return;
    const Rollout *rollout = s->rollout;
    int id = (int)finished->id;
    s->offered[id] = true;
    json_t *question =
        question_create(&rollout->rows[id / (s->n / rollout->n_rows)], &finished->response,
                        &finished->reply, s->tokenizer, rollout->step, s->n_steps);
    for (Term *t = s->terms; t < s->terms + s->n_terms; t++) {
        Entry *entry = &t->entries[id];
        if (t->pool && s->journal) {
            entry->key = (JournalKey){rollout->step, rollout->evaluating, t->name.text, id};
            journal_digest(&entry->key, t->fingerprint, question);
            entry->is_replayed = (t->answers[id] = journal_find(s->journal, &entry->key));
        }
        if (t->pool && !entry->is_replayed)
            pool_add(t->pool, id, question);
    }
    json_decref(question);
}

void scoring_offer_rest(Scoring *s)
{
    for (int i = 0; i < s->n; i++)
        scoring_offer(s, &s->rollout->batch.samples[i]);
    for (int i = 0; i < s->n_terms; i++)
        if (s->terms[i].pool)
            pool_flush(s->terms[i].pool);
}

void scoring_take(Scoring *s, int source)
{
    for (int i = 0; i < s->n && source < s->n_terms; i++) {
        json_t *value = json_real(s->rollout->batch.samples[i].score);
        json_decref(s->terms[source].answers[i]);
        s->terms[source].answers[i] = answer_from(value);
        json_decref(value);
    }
}

/* NAN, with the reason, if the sample has no score. */
static float total_of(const Scoring *s, int sample, Error *err)
{
    double total = 0;
    int n_applied = 0;
    for (const Term *t = s->terms; t < s->terms + s->n_terms; t++) {
        const json_t *answer = t->answers[sample];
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
static Status judge_failures(Scoring *s, int n_failed, Error *err)
{
    int n_earlier = MIN(s->n_recent, MAX(LEAST_JUDGED - s->n, 0)), n = s->n + n_earlier;
    bool adds_failures = n_failed > 0;
    n_failed += __builtin_popcountll(s->recent_failures & ((1ULL << n_earlier) - 1));
    for (int i = 0; i < s->n; i++)
        s->recent_failures = s->recent_failures << 1 | s->rollout->batch.samples[i].left_out;
    s->n_recent = MIN(s->n_recent + s->n, LEAST_JUDGED);
    if (!adds_failures || n_failed <= s->reward->max_failed * n)
        return OK;
    return error_wrap(FAILED, err,
                      "%d of the last %d samples have no score, more than reward.max_failed (%g)",
                      n_failed, n, s->reward->max_failed);
}

static Status settle(Scoring *s, Error *err)
{
    for (const Term *t = s->terms; t < s->terms + s->n_terms; t++)
        if (t->pool && pool_wait(t->pool, err))
            return error_wrap(FAILED, err, "reward %s", t->name.text);
    int n_failed = 0;
    for (int i = 0; i < s->n; i++) {
        Sample *sample = &s->rollout->batch.samples[i];
        sample->score = total_of(s, i, err);
        n_failed += sample->left_out = !sample_is_scored(sample);
    }
    return judge_failures(s, n_failed, err);
}

static void note_failures(Scoring *s, Term *t)
{
    for (int i = 0; i < s->n; i++) {
        const char *error = answer_error(t->answers[i]);
        if (error && t->pool && s->journal && !t->entries[i].is_replayed)
            journal_record(s->journal, &t->entries[i].key, t->answers[i]);
        if (!error || t->has_warned || answer_is_skipped(t->answers[i], t->source))
            continue;
        t->has_warned = true;
        log_warning("step %lld: samples that reward %s does not score are left out, and counted in "
                    "train/reward_failed; the first: %s",
                    (long long)s->rollout->step, t->name.text, error);
    }
}

Status scoring_finish(Scoring *s, Metrics *metrics, Error *err)
{
    if ((s->gave_up = settle(s, err) != OK))
        return FAILED;
    for (Term *t = s->terms; t < s->terms + s->n_terms; t++) {
        note_failures(s, t);
        report_source(metrics, &s->rollout->batch, t->source, t->answers,
                      reward_is_itemized(s->reward));
    }
    report_unscored(metrics, &s->rollout->batch, s->asks_outside);
    s->gave_up = s->journal && journal_commit(s->journal, err);
    return s->gave_up ? FAILED : OK;
}
