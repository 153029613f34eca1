#include "actors/algorithms/reply_metrics.h"

#include "base/log.h"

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
