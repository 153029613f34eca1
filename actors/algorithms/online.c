#include "actors/algorithms/online.h"

#include <string.h>

#include "base/log.h"
#include "base/random.h"

/* Every evaluation draws the same numbers, so two differ by the weights alone. */
uint64_t rollout_key(const Run *run, const Rollout *rollout)
{
    uint64_t seed = (uint64_t)run->config->seed;
    return rollout->evaluating ? random_key(seed, STREAM_EVALUATION, 0)
                               : random_key(seed, STREAM_SAMPLING, rollout->step);
}

/* A greedy twin follows its row's samples, so that they share the prompt. */
void rollout_add_prompts(const Run *run, Rollout *rollout, Baseline baseline)
{
    uint64_t key = rollout_key(run, rollout);
    int samples_each = rollout->evaluating ? 1 : run->config->rl.samples_per_prompt;
    for (int i = 0; i < rollout->n_rows; i++) {
        const Row *row = &rollout->rows[i];
        for (int k = 0; k < samples_each + (baseline == GREEDY_BASELINE); k++) {
            Sample *sample = batch_add(&rollout->batch);
            sample->key = random_bits(key, (uint64_t)sample->id);
            sample->greedy = k == samples_each;
            sample->prompt = tokens_copy(&row->prompt_ids);
            sample->prompt_text = text_from(row->prompt.data, row->prompt.length);
            if (row->conversation.length && run->inputs.n_reward_models)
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
    rollout_add_prompts(run, rollout, baseline);
    submit_generate(run, rollout, sampling);
    TRY(wait_for(run, PHASE_GENERATE, err));

    submit_score(run, rollout);
    if (baseline == GREEDY_BASELINE) {
        TRY(wait_for_scores(run, err));
        set_baselines_aside(rollout);
    }
    if (config_has_reference(config))
        submit_logprobs(run, REFERENCE, &rollout->batch, sampling->temperature, REFERENCE_LOGPROB);
    if (baseline == GREEDY_BASELINE || !reward_is_set(&config->reward))
        return wait_for(run, PHASE_SCORE, err);
    return wait_for_scores(run, err);
}

Status collect_replies(Run *run, Rollout *rollout, Error *err)
{
    return sample_and_score(run, rollout, NO_BASELINE, err);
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

/* The ramp is DAPO's (Yu et al. 2025, equation 13). */
double length_penalty(const Run *run, const Sample *sample)
{
    const RlConfig *rl = &run->config->rl;
    int excess =
        sample->reply.n + rl->overlong_buffer - run->config->generator.sampling.max_new_tokens;
    return (sample->truncated ? rl->missing_eos_penalty : 0) +
           (excess > 0 ? rl->overlong_penalty * excess / rl->overlong_buffer : 0);
}

double shaped_score(const Run *run, const Sample *sample)
{
    return clipped(sample->score, run->config->rl.score_clip) - length_penalty(run, sample);
}

KlPenalty kl_in_reward(const Run *run)
{
    const RlConfig *rl = &run->config->rl;
    return (KlPenalty){rl->kl_in == KL_IN_REWARD ? run->kl_coef : 0, rl_estimator(rl)};
}

Summary record_replies(Metrics *metrics, const Batch *batch, bool scored, bool anchored)
{
    Summary sum = {0};
    int n_scored = 0;
    for (const Sample *s = batch->samples; s < batch->samples + batch->n; s++) {
        sum.reward += sample_is_scored(s) ? s->score : 0;
        n_scored += sample_is_scored(s);
        sum.length += s->reply.n;
        sum.truncated += s->truncated;
        sum.empty += !s->truncated && !s->response.length;
        sum.kl += sample_total(s, SAMPLER_LOGPROB) - sample_total(s, REFERENCE_LOGPROB);
        sum.entropy += sample_total(s, ENTROPY);
    }
    double n = batch->n;
    Summary mean = {sum.reward / n_scored, sum.kl / n,        sum.entropy / sum.length,
                    sum.length / n,        sum.truncated / n, sum.empty / n};
    if (scored)
        metrics_set(metrics, "reward", mean.reward);
    if (anchored)
        metrics_set(metrics, "kl", mean.kl);
    metrics_set(metrics, "entropy", mean.entropy);
    metrics_set(metrics, "length", mean.length);
    metrics_set(metrics, "truncated", mean.truncated);
    return mean;
}

static Summary record_summary(Run *run, const Batch *batch)
{
    return record_replies(&run->metrics, batch, reward_is_set(&run->config->reward),
                          config_has_reference(run->config));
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
    Summary summary = record_summary(run, batch);
    metrics_set(&run->metrics, "kl_coef", run->kl_coef);
    warn_once_of_degenerate_replies(run, summary);
    if (run->config->rl.kl_target > 0 && run->updates[POLICY].updates)
        run->kl_coef = adapted_kl_coef(run->kl_coef, summary.kl, run->config->rl.kl_target,
                                       batch->n / run->config->rl.kl_horizon);
}

Status evaluate_replies(Run *run, Rollout *rollout, Error *err)
{
    TRY(collect_replies(run, rollout, err));
    const Batch *batch = &rollout->batch;
    record_summary(run, batch);
    if (!config_is_online(run->config) || !config_has_reference(run->config))
        return OK;
    double logprob = 0;
    for (int i = 0; i < batch->n; i++)
        logprob += sample_total(&batch->samples[i], REFERENCE_LOGPROB);
    metrics_set(&run->metrics, "perplexity", exp(-logprob / (double)batch_reply_tokens(batch)));
    return OK;
}
