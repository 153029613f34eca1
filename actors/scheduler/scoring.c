#include <stdlib.h>

#include "actors/rewards/answer.h"
#include "actors/rewards/question.h"
#include "actors/scheduler/scoring_state.h"
#include "base/log.h"

static Status try_source(Term *t, json_t *question, Error *err)
{
    json_t *answer;
    t->fingerprint = journal_fingerprint(t->source);
    TRY(pool_create(&t->pool, t->source, scoresheet_keep_answer, t, err));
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
    pthread_mutex_init(&s->lock, NULL);
    pthread_cond_init(&s->answered, NULL);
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

void scoring_destroy(Scoring *s)
{
    if (!s)
        return;
    for (int i = 0; i < s->n_terms; i++)
        pool_destroy(s->terms[i].pool);
    while (s->sheets)
        scoresheet_free(s->sheets);
    journal_close(s->journal);
    free(s->terms);
    free(s);
}

Status scoring_log_to(Scoring *s, const char *folder, Error *err)
{
    for (const Term *t = s->terms; t < s->terms + s->n_terms; t++) {
        char name[sizeof t->name + 32];
        snprintf(name, sizeof name, "logs/reward-%s.log", t->name.text);
        if (t->pool)
            TRY(pool_log_to(t->pool, path_join(folder, name).text, err));
    }
    return OK;
}

Status scoring_replay_from(Scoring *s, const char *folder, int64_t first_step, Error *err)
{
    for (const Term *t = s->terms; t < s->terms + s->n_terms; t++)
        if (t->pool)
            pool_wait(t->pool);
    journal_close(s->journal);
    s->journal = NULL;
    s->gave_up = false;
    s->n_recent = 0;
    if (!s->asks_outside)
        return OK;
    return journal_open(&s->journal, path_join(folder, "scores.jsonl").text, first_step, err);
}

void scoring_interrupt(Scoring *s, bool interrupted)
{
    pthread_mutex_lock(&s->lock);
    s->interrupted = interrupted;
    pthread_cond_broadcast(&s->answered);
    pthread_mutex_unlock(&s->lock);
}

bool scoring_asks_outside(const Scoring *s)
{
    return s->asks_outside;
}

bool scoring_gave_up(const Scoring *s)
{
    return s->gave_up;
}
