#include "actors/algorithms/online.h"

#include <string.h>

#include "base/random.h"

/* A greedy twin follows its row's samples, so that they share the prompt. */
void rollout_add_prompts(const Run *run, Rollout *rollout, Baseline baseline)
{
    uint64_t key = rollout_key(rollout, run->config);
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
