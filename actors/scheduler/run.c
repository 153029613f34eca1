#include "actors/scheduler/run.h"

#include <math.h>

#include "actors/roles/role.h"
#include "base/log.h"

enum { MAX_SKIPPED_IN_A_ROW = 5 };

static void offer_reply(void *sheet, const Sample *sample)
{
    scoresheet_offer(sheet, sample);
}

static void begin_sheet(Run *run, Rollout *rollout)
{
    scoresheet_close(run->sheet);
    run->sheet = scoresheet_open(run->scoring, rollout, run->n_steps);
}

void submit_generate(Run *run, Rollout *rollout, const Sampling *sampling)
{
    begin_sheet(run, rollout);
    Message request = {.type = MESSAGE_GENERATE,
                       .version = rollout->version,
                       .sampling = *sampling,
                       .streams = scoring_asks_outside(run->scoring),
                       .batch = rollout->batch,
                       .parts = PART_PROMPT};
    agenda_add(&run->agenda,
               (Call){GENERATOR, request, &rollout->batch, NULL, run->sheet, offer_reply});
}

static void take_scores(void *context, Role role UNUSED, const Message *reply)
{
    Run *run = context;
    static atomic_flag has_warned = ATOMIC_FLAG_INIT;
    scoresheet_take(run->sheet, reply->source, &reply->batch);
    const RewardModel *model = inputs_reward_model(&run->inputs, reply->source);
    if (!reply->cut_samples || !model)
        return;
    metrics_add(&run->metrics, "reward_inputs_cut", reply->cut_samples);
    if (!atomic_flag_test_and_set(&has_warned))
        log_warning(
            "the reward model is given at most %d tokens, so it saw only the start of %d samples",
            model->max_length, reply->cut_samples);
}

void submit_score(Run *run, Rollout *rollout)
{
    if (!run->sheet || scoresheet_is_outdated(run->sheet))
        begin_sheet(run, rollout);
    scoresheet_offer_rest(run->sheet);
    for (int i = 0; i < reward_count(&run->config->reward); i++) {
        const RewardModel *model = inputs_reward_model(&run->inputs, i);
        Message request = {.type = MESSAGE_SCORE,
                           .source = i,
                           .batch = rollout->batch,
                           .parts = model && !model->by_text ? PART_TOKENS
                                                             : PART_QUESTION | PART_RESPONSE};
        if (!source_is_outside(reward_source(&run->config->reward, i)))
            agenda_add(&run->agenda, (Call){REWARD, request, &rollout->batch, take_scores, run});
    }
}

void submit_logprobs(Run *run, Role role, Batch *batch, double temperature, Column column)
{
    Message request = {.type = MESSAGE_READ_OUT,
                       .version = run->versions[role],
                       .temperature = temperature,
                       .column = column,
                       .batch = *batch,
                       .parts = PART_TOKENS | PART_COLUMN(UNTRAINED)};
    agenda_add(&run->agenda, (Call){role, request, batch});
}

void submit_values(Run *run, Batch *batch)
{
    submit_logprobs(run, CRITIC, batch, 0, VALUE);
}

static void add_stats(void *context, Role role UNUSED, const Message *reply)
{
    loss_stats_add(context, &reply->stats);
}

static Call loss_call(const Run *run, Role role, const Batch *batch, Loss loss, bool backward,
                      LossStats *stats)
{
    Message request = {.type = MESSAGE_LOSS,
                       .version = run->versions[role],
                       .loss = loss,
                       .backward = backward,
                       .batch = *batch,
                       .parts = PART_TOKENS | PART_PAIR | PART_COLUMNS | PART_TEACHER};
    return (Call){role, request, NULL, add_stats, stats};
}

void submit_loss(Run *run, Role role, const Batch *batch, Loss loss, LossStats *stats)
{
    agenda_add(&run->agenda, loss_call(run, role, batch, loss, false, stats));
}

void submit_gradient(Run *run, Role role, const Batch *batch, Loss loss, LossStats *stats)
{
    agenda_add(&run->agenda, loss_call(run, role, batch, loss, true, stats));
}

void submit_values_with_gradient(Run *run, Batch *batch, Loss loss)
{
    loss.finds_values = true;
    Call call = loss_call(run, CRITIC, batch, loss, true, &run->updates[CRITIC].stats);
    call.results = batch;
    agenda_add(&run->agenda, call);
    run->updates[CRITIC].has_gradient = true;
}

static void count_update(void *context, Role role, const Message *reply)
{
    Run *run = context;
    Updates *updates = &run->updates[role];
    updates->updates++;
    updates->loss_scale = reply->loss_scale;
    if (isfinite(reply->grad_norm)) {
        updates->grad_norm += reply->grad_norm;
        run->skipped_in_a_row[role] = 0;
        return;
    }
    updates->skipped++;
    if (reply->rescaled) /* That is how fp16 finds its scale. */
        return;
    run->skipped_in_a_row[role]++;
    log_warning("step %lld: the %s's gradient is not finite, so the update was skipped",
                (long long)run->step, role_name(role));
}

void submit_update(Run *run, Role role, const Batch *batch, Loss loss, bool ends_step)
{
    if (!run->updates[role].has_gradient)
        submit_gradient(run, role, batch, loss, &run->updates[role].stats);
    run->updates[role].has_gradient = false;
    submit_step(run, role, ends_step);
}

void submit_step(Run *run, Role role, bool ends_step)
{
    const TrainerConfig *trainer = role_trainer(run->config, role);
    Message request = {.type = MESSAGE_STEP,
                       .version = run->versions[role]++,
                       .lr_scale = lr_scale(trainer, run->step, run->n_steps),
                       .ends_step = ends_step};
    agenda_add(&run->agenda, (Call){role, request, NULL, count_update, run});
}

Status wait_for_all(Run *run, Error *err)
{
    return cluster_wait(run->cluster, &run->agenda, err);
}

Status wait_for(Run *run, Phase phase, Error *err)
{
    double start = clock_seconds();
    TRY(wait_for_all(run, err));
    run->seconds[phase] += clock_seconds() - start;
    for (Role role = 0; role < N_ROLES; role++)
        if (run->skipped_in_a_row[role] >= MAX_SKIPPED_IN_A_ROW)
            return failure(err, "the %s's gradient was not finite %d times in a row; lower %s.%slr",
                           role_name(role), MAX_SKIPPED_IN_A_ROW, role_name(role),
                           role_trainer(run->config, role)->lora.lr ? "lora." : "");
    return OK;
}

Status wait_for_scores(Run *run, Error *err)
{
    TRY(wait_for(run, PHASE_SCORE, err));
    double start = clock_seconds();
    TRY(scoresheet_finish(run->sheet, &run->metrics, err));
    run->seconds[PHASE_SCORE] += clock_seconds() - start;
    return OK;
}

Status publish_weights(Run *run, Error *err)
{
    if (run->has_published && run->versions[GENERATOR] == run->versions[POLICY])
        return OK;
    run->has_published = true;
    run->versions[GENERATOR] = run->versions[POLICY];
    Message request = {.type = MESSAGE_PUBLISH, .version = run->versions[POLICY]};
    agenda_add(&run->agenda, (Call){POLICY, request});
    return wait_for(run, PHASE_SYNC, err);
}
