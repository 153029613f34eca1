#include "actors/algorithms/online.h"

#include <string.h>

#include "actors/algorithms/advantages.h"
#include "base/log.h"
#include "base/random.h"

static const double IMPORTANCE_CAP = 2;

/* A greedy twin follows its row's samples, so that they share the prompt. */
static void add_prompts(const Run *run, Rollout *rollout, int samples_each, Baseline baseline)
{
    /* Every evaluation draws the same numbers, so two differ by the weights alone. */
    uint64_t seed = (uint64_t)run->config->seed;
    uint64_t key = rollout->evaluating ? random_key(seed, STREAM_EVALUATION, 0)
                                       : random_key(seed, STREAM_SAMPLING, rollout->step);
    for (int i = 0; i < rollout->n_rows; i++) {
        const Row *row = rollout_row(rollout, i);
        for (int k = 0; k < samples_each + (baseline == GREEDY_BASELINE); k++) {
            Sample *sample = batch_add(&rollout->batch);
            sample->key = random_bits(key, (uint64_t)sample->id);
            sample->greedy = k == samples_each;
            sample->prompt = tokens_copy(&row->prompt_ids);
            sample->prompt_text = text_from(row->prompt.data, row->prompt.length);
            if (row->conversation.length && run->inputs.reward_by_text)
                sample->conversation = text_from(row->conversation.data, row->conversation.length);
            if (row->label.data)
                sample->label = text_from(row->label.data, row->label.length);
        }
    }
}

static void set_baselines_aside(Rollout *rollout)
{
    Batch *batch = &rollout->batch;
    int kept = 0;
    for (int i = 0; i < batch->n; i++)
        *(batch->samples[i].greedy ? batch_add(&rollout->baselines) : &batch->samples[kept++]) =
            batch->samples[i];
    batch->n = kept;
}

Status sample_and_score(Run *run, Rollout *rollout, Baseline baseline, Error *err)
{
    const Config *config = run->config;
    const Sampling *sampling =
        rollout->evaluating ? &config->eval.generator : &config->generator.sampling;
    add_prompts(run, rollout, rollout->evaluating ? 1 : config->rl.samples_per_prompt, baseline);
    submit_generate(run, &rollout->batch, sampling, rollout->version);
    TRY(wait_for(run, PHASE_GENERATE, err));

    submit_score(run, &rollout->batch);
    if (baseline == GREEDY_BASELINE) {
        TRY(wait_for(run, PHASE_SCORE, err));
        set_baselines_aside(rollout);
    }
    submit_logprobs(run, REFERENCE, &rollout->batch, sampling->temperature, REFERENCE_LOGPROB);
    return wait_for(run, PHASE_SCORE, err);
}

Status take_old_logprobs(Run *run, Batch *batch, Error *err)
{
    if (run->config->rl.recompute_logprobs != SWITCH_ON) {
        for (Sample *s = batch->samples; s < batch->samples + batch->n; s++)
            memcpy(sample_column(s, OLD_LOGPROB), s->columns[SAMPLER_LOGPROB].at,
                   (size_t)s->reply.n * sizeof(float));
        return OK;
    }
    submit_logprobs(run, POLICY, batch, run->config->generator.sampling.temperature, OLD_LOGPROB);
    TRY(wait_for(run, PHASE_SCORE, err));
    LossStats *stats = &run->updates[POLICY].stats;
    for (const Sample *s = batch->samples; s < batch->samples + batch->n; s++)
        for (int t = 0; t < s->reply.n && s->version == run->versions[POLICY]; t++)
            loss_stats_add_gap(stats, s->columns[OLD_LOGPROB].at[t],
                               s->columns[SAMPLER_LOGPROB].at[t]);
    return OK;
}

double importance_cap(const Run *run)
{
    return run->config->rl.recompute_logprobs == SWITCH_ON ? IMPORTANCE_CAP : 0;
}

double eos_penalty(const Run *run, const Sample *sample)
{
    return sample->truncated ? run->config->rl.missing_eos_penalty : 0;
}

Loss policy_loss(const Run *run, LossKind kind, const Batch *batch)
{
    return (Loss){.kind = kind,
                  .denominator = (double)batch_reply_tokens(batch),
                  .temperature = run->config->generator.sampling.temperature,
                  .entropy_coef = run->config->rl.entropy_coef};
}

/* Means over replies. */
typedef struct {
    double reward, kl, entropy, length, truncated, empty;
} Summary;

static Summary record_summary(Metrics *metrics, const Batch *batch)
{
    Summary sum = {0};
    for (const Sample *s = batch->samples; s < batch->samples + batch->n; s++) {
        sum.reward += s->score;
        sum.length += s->reply.n;
        sum.truncated += s->truncated;
        sum.empty += !s->truncated && !s->response.length;
        for (int t = 0; t < s->reply.n; t++) {
            sum.kl += token_kl(s, SAMPLER_LOGPROB, t);
            sum.entropy += s->columns[ENTROPY].at[t];
        }
    }
    double n = batch->n;
    Summary mean = {sum.reward / n, sum.kl / n,        sum.entropy / sum.length,
                    sum.length / n, sum.truncated / n, sum.empty / n};
    metrics_set(metrics, "reward", mean.reward);
    metrics_set(metrics, "kl", mean.kl);
    metrics_set(metrics, "entropy", mean.entropy);
    metrics_set(metrics, "length", mean.length);
    metrics_set(metrics, "truncated", mean.truncated);
    return mean;
}

static void warn_once_of_degenerate_replies(Run *run, Summary summary)
{
    const Sampling *sampling = &run->config->generator.sampling;
    bool fixed_length = sampling->min_new_tokens == sampling->max_new_tokens;
    if (summary.truncated > 0.9 && !fixed_length && !run->warned.truncated) {
        log_warning("step %lld: %.0f%% of the replies were truncated at generator.max_new_tokens "
                    "(%d); raise it if they should end by themselves",
                    (long long)run->step, 100 * summary.truncated, sampling->max_new_tokens);
        run->warned.truncated = true;
    }
    if (summary.empty >= 0.5 && !run->warned.empty) {
        log_warning("step %lld: %.0f%% of the replies are empty; check the prompts, or set "
                    "generator.min_new_tokens",
                    (long long)run->step, 100 * summary.empty);
        run->warned.empty = true;
    }
}

void finish_online_step(Run *run, const Batch *batch)
{
    Summary summary = record_summary(&run->metrics, batch);
    metrics_set(&run->metrics, "kl_coef", run->kl_coef);
    warn_once_of_degenerate_replies(run, summary);
    if (run->config->rl.kl_target > 0 && run->updates[POLICY].updates)
        run->kl_coef = adapted_kl_coef(run->kl_coef, summary.kl, run->config->rl.kl_target,
                                       batch->n / run->config->rl.kl_horizon);
}

Status evaluate_online(Run *run, Rollout *rollout, Error *err)
{
    TRY(sample_and_score(run, rollout, NO_BASELINE, err));
    record_summary(&run->metrics, &rollout->batch);
    return OK;
}
