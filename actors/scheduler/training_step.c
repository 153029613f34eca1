/* One step, from taking its rollout to recording what it learnt. */
#include <string.h>

#include "actors/scheduler/report.h"
#include "actors/scheduler/training_parts.h"
#include "base/log.h"

/* Past the last step too if that is checkpointed, so that a run given more steps goes on as if it
 * had had them from the start. */
static int64_t last_to_collect(const Run *run)
{
    int64_t last = run->step + run->config->rl.max_staleness;
    return run->config->checkpoint.keep ? last : MIN(last, run->n_steps);
}

Status training_begin_step(Training *t, Error *err)
{
    Run *run = t->run;
    training_note_state(t, "training", run->step++);
    metrics_begin(&run->metrics, run->step);
    run->metrics.scope = "train";
    memset(run->updates, 0, sizeof run->updates);
    memset(run->seconds, 0, sizeof run->seconds);
    run->agenda.flops = 0;
    t->step_began = clock_seconds();
    kept_state_begin_step(&t->kept);
    TRY(lookahead_fill(&t->lookahead, run, t->algorithm, &t->order, last_to_collect(run), err));
    TRY(lookahead_take(&t->lookahead, run, &t->rollout, err));
    t->is_in_step = t->is_updating = true;
    return OK;
}

static Status record_step(Training *t, Error *err)
{
    Run *run = t->run;
    const Rollout *rollout = &t->rollout;
    if (config_is_online(run->config))
        TRY(publish_weights(run, err));
    t->is_updating = t->progress.models_saved = false;
    double seconds = clock_seconds() - t->step_began;
    int64_t tokens = data_order_tokens(&t->order, run->step);
    if (tokens)
        metrics_set(&run->metrics, "tokens", (double)tokens);
    const Updates *policy = &run->updates[POLICY];
    if (policy->stats.balance > 0)
        metrics_set(&run->metrics, "balance_loss", policy->stats.balance / policy->updates);
    report_step(run, rollout, seconds, run->agenda.flops);
    t->step_seconds += seconds;
    report_progress(run, t->step_seconds / (double)++t->steps_timed);
    if (!t->folder->samples || run->step <= t->written.samples)
        return OK;
    t->written.samples = run->step;
    return report_samples(t->folder->samples, run, rollout, run->config->logging.samples, err);
}

static bool reaches_kl_stop(const Run *run)
{
    double limit = run->config->rl.kl_stop, kl = metrics_get(&run->metrics, "train/kl");
    if (!(limit > 0 && kl >= limit))
        return false;
    log_info("stopping after step %lld: train/kl is %.3f, and rl.kl_stop is %g",
             (long long)run->step, kl, limit);
    return true;
}

Status training_finish_step(Training *t, Status learnt, Error *err)
{
    if (learnt)
        kept_state_undo_step(&t->kept);
    Status status = learnt ? learnt : record_step(t, err);
    rollout_free(&t->rollout);
    t->is_in_step = false;
    t->progress.reached_kl_stop = status == OK && reaches_kl_stop(t->run);
    return status;
}
