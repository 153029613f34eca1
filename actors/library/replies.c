/* The calls to the generator and the reward. */
#include "actors/library/handles.h"
#include "engines/generate/generator.h"

static Status sync_weights(Run *run, Error *err)
{
    if (!config_is_online(run->config))
        return bad_input(err, "this run has no generator; set custom.rows=prompts");
    return publish_weights(run, err);
}

troupe_status troupe_sync(troupe_run *run)
{
    return IN_STEP(run, sync_weights(run->run, &run->err));
}

static Status check_prompts(const troupe_batch *batch, Error *err)
{
    const RunInputs *in = &batch->run->run->inputs;
    const Sampling *sampling = &batch->sampling;
    TRY(sampling_check(sampling, &in->shapes[POLICY], err));
    if (sampling->min_new_tokens > sampling->max_new_tokens)
        return bad_input(err, "min_new_tokens (%d) exceeds max_new_tokens (%d)",
                         sampling->min_new_tokens, sampling->max_new_tokens);
    for (int i = 0; i < batch->rollout.batch.n; i++) {
        const Sample *sample = &batch->rollout.batch.samples[i];
        if (sample->reply.n)
            return bad_input(err, "sequence %d has a reply already", i);
        if (sampling->max_new_tokens > in->longest - sample->prompt.n)
            return bad_input(err,
                             "prompt %d has %d tokens and max_new_tokens is %d, but "
                             "data.max_length and the models allow %d together",
                             i, sample->prompt.n, sampling->max_new_tokens, in->longest);
    }
    return OK;
}

static Status sample(troupe_batch *batch, Error *err)
{
    Run *run = batch->run->run;
    TRY(sync_weights(run, err));
    TRY(check_prompts(batch, err));
    if (!batch->rollout.batch.n)
        return OK;
    for (int i = 0; i < batch->rollout.batch.n; i++) {
        batch_spell_out(batch, i);
        batch->entries[i]->drawn_at = batch->sampling.temperature;
    }
    batch->rollout.version = run->versions[GENERATOR];
    submit_generate(run, &batch->rollout, &batch->sampling);
    Status status = wait_for(run, PHASE_GENERATE, err);
    batch->sheet = run->sheet;
    run->sheet = NULL;
    batch->is_sampled = true;
    batch_refresh(batch);
    return status;
}

troupe_status troupe_sample(troupe_batch *batch)
{
    return ON_BATCH(batch, sample(batch, &batch->run->err));
}

static Status check_replies(troupe_batch *batch, Error *err)
{
    const RewardConfig *reward = &batch->run->run->config->reward;
    if (!reward_is_set(reward))
        return bad_input(err, "this run has no reward; set one, with custom.rows=prompts, or "
                              "write each sequence's score yourself");
    bool by_label = reward_has_rule(reward, RULE_NUMBER) || reward_has_rule(reward, RULE_EXACT);
    for (int i = 0; i < batch->rollout.batch.n; i++) {
        if (!batch->rollout.batch.samples[i].reply.n)
            return bad_input(err, "sequence %d has no reply; call troupe_sample first", i);
        if (by_label && !batch->rollout.rows[i].label.data)
            return bad_input(err, "sequence %d has no label, which reward.rule needs", i);
        batch_spell_out(batch, i);
    }
    return OK;
}

static Status score(troupe_batch *batch, Error *err)
{
    Run *run = batch->run->run;
    TRY(check_replies(batch, err));
    if (!batch->rollout.batch.n)
        return OK;
    run->sheet = batch->sheet;
    submit_score(run, &batch->rollout);
    Status status = wait_for_scores(run, err);
    batch->sheet = run->sheet;
    run->sheet = NULL;
    batch_close_sheet(batch);
    for (int i = 0; i < batch->rollout.batch.n && status == OK; i++)
        batch->entries[i]->view.score = batch->rollout.batch.samples[i].score;
    return status;
}

troupe_status troupe_score(troupe_batch *batch)
{
    return ON_BATCH(batch, score(batch, &batch->run->err));
}
