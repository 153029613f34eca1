#include "actors/algorithms/policy_update.h"

#include <stdlib.h>

#include "actors/algorithms/advantages.h"
#include "actors/algorithms/minibatches.h"
#include "base/log.h"
#include "base/random.h"

static const double IMPORTANCE_CAP = 2;

double importance_cap(const Run *run)
{
    return run->config->rl.recompute_logprobs == SWITCH_ON ? IMPORTANCE_CAP : 0;
}

Loss policy_loss(const Run *run, LossKind kind, const Batch *batch)
{
    const RlConfig *rl = &run->config->rl;
    const Sampling *sampling = &run->config->generator.sampling;
    const double denominators[] = {
        [AVERAGE_TOKEN] = (double)batch_reply_tokens(batch),
        [AVERAGE_SEQUENCE] = batch->n,
        [AVERAGE_SEQUENCE_SUM] = batch->n,
        [AVERAGE_CONSTANT] = (double)batch->n * sampling->max_new_tokens,
    };
    return (Loss){.kind = kind,
                  .denominator = denominators[rl->loss_average],
                  .temperature = sampling->temperature,
                  .mean_of_reply = rl->loss_average == AVERAGE_SEQUENCE,
                  .entropy_coef = rl->entropy_coef,
                  .kl_coef = rl->kl_in == KL_IN_LOSS ? run->kl_coef : 0,
                  .kl_estimator = rl_estimator(rl)};
}

Loss clipped_loss(const Run *run, const Batch *batch)
{
    const RlConfig *rl = &run->config->rl;
    Loss loss =
        policy_loss(run, rl->ratio == RATIO_OF_TOKEN ? LOSS_CLIPPED : LOSS_SEQUENCE_CLIPPED, batch);
    loss.clip_low = rl->clip;
    loss.clip_high = rl->clip_high;
    loss.dual_clip = rl->dual_clip;
    loss.importance_cap = importance_cap(run);
    return loss;
}

/* Ouyang et al. 2022, equation 2. Each update has its own rows. */
static Status submit_mix(Run *run, Rollout *mix, Error *err)
{
    const RlConfig *rl = &run->config->rl;
    mix->indices = NEW(int, rl->lm_batch_size);
    mix->n_rows = data_order_rows(&run->lm_order, run->versions[POLICY] + 1, mix->indices);
    TRY(rollout_read_rows(mix, &run->inputs.lm, err));
    rollout_add_examples(mix);
    Loss loss = {LOSS_LIKELIHOOD, (double)batch_trained_tokens(&mix->batch) / rl->lm_coef,
                 .temperature = 1};
    submit_gradient(run, POLICY, &mix->batch, loss, &run->updates[POLICY].mixed);
    return OK;
}

Status update_policy(Run *run, const Batch *batch, Loss loss, bool ends_step, Error *err)
{
    Rollout mix = {0};
    Status status = run->inputs.lm.n ? submit_mix(run, &mix, err) : OK;
    if (status == OK) {
        submit_update(run, POLICY, batch, loss, ends_step);
        status = wait_for(run, PHASE_UPDATE, err);
    }
    rollout_free(&mix);
    return status;
}

static bool is_trained(const RlConfig *rl, const Sample *sample)
{
    return !sample->left_out && !(sample->truncated && rl->drop_truncated);
}

bool first_update_takes_all(const Run *run, const Batch *batch)
{
    bool all = run->config->rl.minibatch_size >= batch->n;
    for (int i = 0; i < batch->n; i++)
        all &= is_trained(&run->config->rl, &batch->samples[i]);
    return all;
}

Batch samples_to_train(Run *run, const Batch *batch)
{
    const RlConfig *rl = &run->config->rl;
    Batch kept = {0};
    for (const Sample *s = batch->samples; s < batch->samples + batch->n; s++)
        if (is_trained(rl, s))
            *batch_add(&kept) = *s;
    if (rl->drop_truncated || rl->drop_uniform_groups || kept.n < batch->n ||
        scoring_asks_outside(run->scoring))
        metrics_set(&run->metrics, "left_out", 1 - (double)kept.n / batch->n);
    if (!kept.n && !run->warned.all_left_out) {
        log_warning("step %lld: every reply was left out, so nothing was learnt; train/left_out "
                    "shows how often",
                    (long long)run->step);
        run->warned.all_left_out = true;
    }
    return kept;
}

Status for_each_minibatch(Run *run, const Rollout *rollout, MinibatchUpdate *update, Error *err)
{
    const Config *c = run->config;
    Batch batch = samples_to_train(run, &rollout->batch);
    if (c->rl.whiten)
        whiten_advantages(&batch);
    Minibatches minibatches = {&batch, c->rl.passes, c->rl.minibatch_size,
                               random_key((uint64_t)c->seed, STREAM_MINIBATCHES, rollout->step)};
    Status status = OK;
    while (status == OK && batch.n && minibatches_next(&minibatches))
        status = update(run, &minibatches.current, minibatches_at_last(&minibatches), err);
    minibatches_end(&minibatches);
    const Updates *policy = &run->updates[POLICY];
    if (policy->updates)
        metrics_set(&run->metrics, "clip_fraction",
                    policy->stats.clipped_tokens /
                        ((double)batch_reply_tokens(&batch) * c->rl.passes));
    free(batch.samples);
    return status;
}
