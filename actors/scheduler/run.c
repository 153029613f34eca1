#include "actors/scheduler/run.h"

#include <assert.h>
#include <math.h>
#include <string.h>

#include "actors/roles/actor.h"
#include "actors/scheduler/schedule.h"
#include "base/log.h"

enum { MAX_SKIPPED_IN_A_ROW = 5 };

void submit_generate(Run *run, Batch *batch, const Sampling *sampling, int64_t version)
{
    assert(version == run->versions[GENERATOR]);
    Message request = {.type = MESSAGE_GENERATE,
                       .version = version,
                       .weights = run->published,
                       .sampling = *sampling,
                       .batch = *batch,
                       .parts = PART_PROMPT};
    cluster_submit(run->cluster, (Call){GENERATOR, request, batch});
}

static void note_cut_scores(void *context, Role role UNUSED, Message *reply)
{
    Run *run = context;
    if (!reply->cut_samples)
        return;
    metrics_add(&run->metrics, "reward_inputs_cut", reply->cut_samples);
    if (!run->warned.cut_scores)
        log_warning(
            "the reward model is given at most %d tokens, so it saw only the start of %d samples",
            run->inputs.reward_length, reply->cut_samples);
    run->warned.cut_scores = true;
}

void submit_score(Run *run, Batch *batch)
{
    bool by_text = run->inputs.reward_by_text || run->config->reward.rule != RULE_NONE;
    Message request = {.type = MESSAGE_SCORE,
                       .batch = *batch,
                       .parts = by_text ? PART_QUESTION | PART_RESPONSE : PART_TOKENS};
    cluster_submit(run->cluster, (Call){REWARD, request, batch, note_cut_scores, run});
}

void submit_logprobs(Run *run, Role role, Batch *batch, double temperature, Column column)
{
    Message request = {.type = MESSAGE_READ_OUT,
                       .version = run->versions[role],
                       .temperature = temperature,
                       .column = column,
                       .batch = *batch,
                       .parts = PART_TOKENS};
    cluster_submit(run->cluster, (Call){role, request, batch});
}

void submit_values(Run *run, Batch *batch)
{
    submit_logprobs(run, CRITIC, batch, 0, VALUE);
}

static void add_stats(void *context, Role role UNUSED, Message *reply)
{
    LossStats *total = context, *part = &reply->stats;
    total->loss += part->loss;
    total->clip_fraction += part->clip_fraction;
    total->accuracy += part->accuracy;
    total->margin += part->margin;
    total->chosen_logprob += part->chosen_logprob;
    total->gap = fmax(total->gap, part->gap);
    total->gap_tokens += part->gap_tokens;
}

static void request_loss(Run *run, Role role, const Batch *batch, Loss loss, bool backward,
                         LossStats *stats)
{
    Message request = {.type = MESSAGE_LOSS,
                       .version = run->versions[role],
                       .loss = loss,
                       .backward = backward,
                       .batch = *batch,
                       .parts = PART_TOKENS | PART_COLUMNS};
    cluster_submit(run->cluster, (Call){role, request, NULL, add_stats, stats});
}

void submit_loss(Run *run, Role role, const Batch *batch, Loss loss, LossStats *stats)
{
    request_loss(run, role, batch, loss, false, stats);
}

static void count_update(void *context, Role role, Message *reply)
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

void submit_update(Run *run, Role role, const Batch *batch, Loss loss)
{
    const TrainerConfig *trainer = role_trainer(run->config, role);
    request_loss(run, role, batch, loss, true, &run->updates[role].stats);
    Message request = {.type = MESSAGE_STEP,
                       .version = run->versions[role]++,
                       .lr = learning_rate(trainer, run->step, run->n_steps)};
    cluster_submit(run->cluster, (Call){role, request, NULL, count_update, run});
}

Status wait_for(Run *run, Phase phase, Error *err)
{
    double start = clock_seconds();
    TRY(cluster_wait(run->cluster, err));
    run->seconds[phase] += clock_seconds() - start;
    for (Role role = 0; role < N_ROLES; role++)
        if (run->skipped_in_a_row[role] >= MAX_SKIPPED_IN_A_ROW)
            return failure(err, "the %s's gradient was not finite %d times in a row; lower %s.lr",
                           role_name(role), MAX_SKIPPED_IN_A_ROW, role_name(role));
    return OK;
}

static void keep_published(void *context, Role role UNUSED, Message *reply)
{
    PublishedWeights *published = context;
    text_free(&published->address);
    *published = reply->weights;
    reply->weights = (PublishedWeights){0};
}

Status publish_weights(Run *run, Error *err)
{
    if (run->published.bytes && run->versions[GENERATOR] == run->versions[POLICY])
        return OK;
    run->versions[GENERATOR] = run->versions[POLICY];
    Message request = {.type = MESSAGE_PUBLISH, .version = run->versions[POLICY]};
    cluster_submit(run->cluster, (Call){POLICY, request, NULL, keep_published, &run->published});
    return wait_for(run, PHASE_SYNC, err);
}

/* No step follows the last update to find out that it wrecked the weights. */
static Status try_policy(Run *run, Error *err)
{
    const Tokens *prompt = &run->inputs.train.rows[0].prompt_ids;
    Batch probe = {0};
    Sample *sample = batch_add(&probe);
    sample->prompt = tokens_copy(prompt);
    tokens_push(&sample->reply, prompt->ids[0]);
    submit_logprobs(run, POLICY, &probe, 1, OLD_LOGPROB);
    Status status = cluster_wait(run->cluster, err);
    batch_free(&probe);
    return status ? error_wrap(status, err, "nothing was saved") : OK;
}

static Status save(Run *run, Role role, const char *name, Error *err)
{
    Path folder = path_join(run->config->output, name);
    Message request = {.type = MESSAGE_SAVE,
                       .version = run->versions[role],
                       .folder = {folder.text, strlen(folder.text)}};
    cluster_submit(run->cluster, (Call){role, request});
    TRY(cluster_wait(run->cluster, err));
    if (role == POLICY)
        TRY(inputs_save_chat_template(&run->inputs, run->config, folder.text, err));
    log_info("saved the %s after step %lld to %s", role_name(role), (long long)run->step,
             folder.text);
    if (!is_file(path_join(folder.text, "tokenizer.json").text) &&
        !is_file(path_join(folder.text, "vocab.txt").text))
        log_warning("%s has no tokenizer, because %s lost its files during the run; copy them in",
                    folder.text, run->inputs.folders[role].text);
    return OK;
}

Status save_models(Run *run, Error *err)
{
    TRY(try_policy(run, err));
    TRY(save(run, POLICY, "model", err));
    return run->config->critic.save ? save(run, CRITIC, "critic", err) : OK;
}
