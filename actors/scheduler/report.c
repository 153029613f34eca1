#include "actors/scheduler/report.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "actors/steps/schedule.h"
#include "actors/telemetry/sample_json.h"
#include "base/log.h"

static void report_updates(Run *run)
{
    Metrics *m = &run->metrics;
    const Updates *policy = &run->updates[POLICY], *critic = &run->updates[CRITIC];
    metrics_set(m, "lr",
                trainer_lr(&run->config->policy) *
                    lr_scale(&run->config->policy, run->step, run->n_steps));
    if (policy->updates) {
        metrics_set(m, "loss", policy->stats.loss / policy->updates);
        metrics_set(m, "grad_norm", policy->grad_norm / (policy->updates - policy->skipped));
    }
    if (policy->updates && run->inputs.lm.n)
        metrics_set(m, "lm_loss", policy->mixed.loss / run->config->rl.lm_coef / policy->updates);
    if (policy->stats.gap_tokens > 0)
        metrics_set(m, "logprob_gap", policy->stats.gap);
    if (critic->updates) {
        metrics_set(m, "value_loss", critic->stats.loss / critic->updates);
        metrics_set(m, "value_grad_norm", critic->grad_norm / (critic->updates - critic->skipped));
    }
    if (policy->loss_scale > 0)
        metrics_set(m, "loss_scale", policy->loss_scale);
    if (critic->loss_scale > 0)
        metrics_set(m, "value_loss_scale", critic->loss_scale);
    if (policy->skipped || critic->skipped)
        metrics_set(m, "skipped_updates", policy->skipped + critic->skipped);
}

void report_step(Run *run, const Rollout *rollout, double seconds, double flops)
{
    static const char *const phases[N_PHASES] = {"generate", "score", "update", "sync"};
    Metrics *m = &run->metrics;
    report_updates(run);
    if (run->config->rl.max_staleness)
        metrics_set(m, "staleness", rollout->staleness);

    m->scope = "time";
    metrics_set(m, "step", seconds);
    for (Phase phase = 0; phase < N_PHASES; phase++)
        if (config_is_online(run->config) || phase == PHASE_SCORE || phase == PHASE_UPDATE)
            metrics_set(m, phases[phase], run->seconds[phase]);

    int64_t tokens = batch_reply_tokens(&rollout->batch);
    for (int i = 0; i < rollout->n_rows; i++)
        tokens += rollout->rows[i].prompt_ids.n;
    m->scope = "perf";
    metrics_set(m, "tokens_per_second", (double)tokens / seconds);
    metrics_set(m, "flops_per_second", flops / seconds);
}

static Text headline(const Metrics *metrics, const char *scope)
{
    static const char *const names[] = {"reward", "kl", "loss", "accuracy", "margin"};
    Text line = text_from("", 0);
    for (size_t i = 0; i < LENGTH(names); i++) {
        char *key = string_format("%s/%s", scope, names[i]);
        if (!isnan(metrics_get(metrics, key)))
            text_appendf(&line, "  %s %.3f", names[i], metrics_get(metrics, key));
        free(key);
    }
    return line;
}

void report_progress(const Run *run, double seconds_a_step)
{
    double fraction = (double)run->step / (double)run->n_steps;
    long long left = llround(seconds_a_step * (double)(run->n_steps - run->step));
    Text line = headline(&run->metrics, "train");
    log_progress(fraction, "step %lld/%lld  %lld:%02lld left%s", (long long)run->step,
                 (long long)run->n_steps, left / 60, left % 60, line.data);
    text_free(&line);
}

void report_evaluation(const Run *run)
{
    Text line = headline(&run->metrics, "eval");
    log_info("held out, step %lld:%s", (long long)run->step, line.data);
    text_free(&line);
}

static json_t *json_score(float score)
{
    return isnan(score) ? json_null() : json_real(score);
}

static json_t *json_score_parts(const RewardConfig *reward, const Floats *parts)
{
    json_t *object = json_object();
    for (int i = 0; i < parts->n; i++)
        json_object_set_new(object, reward_name(reward_source(reward, i)).text,
                            json_score(parts->at[i]));
    return object;
}

Status report_samples(FILE *file, const Run *run, const Rollout *rollout, int limit, Error *err)
{
    bool written = true;
    for (int i = 0; i < MIN(limit, rollout->batch.n) && written; i++) {
        const Sample *sample = &rollout->batch.samples[i];
        bool scores =
            reward_is_set(&run->config->reward) || run->config->algorithm == ALGORITHM_CUSTOM;
        json_t *row = json_pack("{sIsoso}", "step", (json_int_t)rollout->step, "reward",
                                scores ? json_score(sample->score) : json_null(), "label",
                                sample->label.data ? json_from_text(&sample->label) : json_null());
        json_add_sample(row, sample);
        if (sample->score_parts.n)
            json_object_set_new(row, "rewards",
                                json_score_parts(&run->config->reward, &sample->score_parts));
        if (rollout->baselines.n) {
            const Sample *baseline = rollout_baseline(rollout, i);
            json_object_set_new(row, "baseline", json_score(baseline->score));
            json_object_set_new(row, "baseline_response_ids", json_from_tokens(&baseline->reply));
        }
        written = json_write_line(file, row);
        json_decref(row);
    }
    return written && fflush(file) == 0 ? OK
                                        : failure(err, "cannot write samples: %s", strerror(errno));
}
