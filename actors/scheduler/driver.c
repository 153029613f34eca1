#include "actors/scheduler/driver.h"

#include <stdlib.h>
#include <string.h>

#include "actors/config/keys.h"
#include "actors/placement/verdict.h"
#include "actors/roles/actor.h"
#include "actors/scheduler/evaluation.h"
#include "actors/scheduler/loading.h"
#include "actors/scheduler/run_folder.h"
#include "actors/scheduler/saving.h"
#include "actors/scheduler/signals.h"
#include "actors/scheduler/warnings.h"
#include "actors/telemetry/plan_report.h"
#include "actors/telemetry/report.h"
#include "actors/telemetry/telemetry.h"
#include "base/log.h"

typedef struct {
    Run run;
    Algorithm algorithm;
    Best best;
    RunFolder folder;
    DataOrder order;
    Machine machine;
    Plan plan;
    Telemetry *telemetry;
    double started;
} Driver;

/* From here on the run's config holds what `auto` chose. */
static Status make_plan(Driver *d, Purpose purpose, Error *err)
{
    Run *run = &d->run;
    Status status = inputs_load(&run->inputs, run->config, &d->algorithm, NEED_WEIGHTS, err);
    warn_of_windows(&run->inputs, run->config);
    TRY(status);
    TRY(plan_make(&d->plan, run->config, &d->algorithm, purpose, &run->inputs, &d->machine, err));
    run->config = &d->plan.config;
    Text table = plan_table(&d->plan);
    char *rest;
    for (char *line = strtok_r(table.data, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest))
        log_info("%s", line);
    text_free(&table);
    TRY(plan_verdict(&d->plan, err));
    return scoring_open(&run->scoring, run->config, &run->inputs, err);
}

static Status start(Driver *d, Error *err)
{
    TRY(make_plan(d, FOR_TRAINING, err));
    Run *run = &d->run;
    const Config *config = run->config;
    d->order = data_order_create(config, &run->inputs.train);
    if (run->inputs.lm.n)
        run->lm_order = data_order_endless(config, &run->inputs.lm, config->rl.lm_batch_size);
    run->n_steps = data_order_steps(&d->order);

    StringList paths = inputs_paths(&run->inputs, config);
    Status status =
        run_folder_open(&d->folder, config, (const char *const *)paths.items, paths.n, err);
    string_list_free(&paths);
    TRY(status);
    if (config_generates(config) && config_evaluates(config))
        TRY(run_folder_open_answers(&d->folder, config, err));
    TRY(scoring_use_folder(run->scoring, config->output, run->step, err));
    TRY(load_actors(&d->run, &d->plan, path_join(config->output, "logs").text, err));
    if (config->rl.critic_warmup >= run->n_steps)
        log_warning("rl.critic_warmup covers the whole run, so the policy will not change");
    bool compares = d->algorithm.baseline_samples || config_compares_replies(config);
    if (compares && config->generator.sampling.temperature == 0)
        log_warning("at generator.temperature 0 every reply is its own baseline, so %s learns "
                    "nothing from the reward",
                    algorithm_name(config->algorithm));
    log_info("rows: %d, batch size: %d, steps: %lld", run->inputs.train.n, config->batch_size,
             (long long)run->n_steps);
    return d->algorithm.roles[GENERATOR] ? publish_weights(run, err) : OK;
}

static Status train_on(Driver *d, Rollout *rollout, Error *err)
{
    Run *run = &d->run;
    double began = clock_seconds(), flops = cluster_flops(run->cluster);
    memset(run->updates, 0, sizeof run->updates);
    memset(run->seconds, 0, sizeof run->seconds);
    run->metrics.scope = "train";
    TRY(rollout_read_rows(rollout, &run->inputs.train, err));
    TRY(d->algorithm.collect(run, rollout, err));
    TRY(d->algorithm.learn(run, rollout, err));
    if (config_is_online(run->config))
        TRY(publish_weights(run, err));
    report_step(run, rollout, clock_seconds() - began, cluster_flops(run->cluster) - flops);
    report_progress(run, clock_seconds() - d->started);
    return d->folder.samples
               ? report_samples(d->folder.samples, run, rollout, run->config->logging.samples, err)
               : OK;
}

static bool evaluation_is_due(const Run *run, bool last)
{
    const Config *config = run->config;
    if (!config_evaluates(config) || stop_requested())
        return false;
    if (run->step == 0)
        return config->eval.at_start;
    return last || (config->eval.every && run->step % config->eval.every == 0);
}

static Status train(Driver *d, Error *err)
{
    if (d->run.step == 1)
        d->started = clock_seconds();
    Rollout rollout = {.step = d->run.step,
                       .version = d->run.versions[GENERATOR],
                       .indices = NEW(int, d->run.config->batch_size)};
    rollout.n_rows = data_order_rows(&d->order, d->run.step, rollout.indices);
    Status status = train_on(d, &rollout, err);
    rollout_free(&rollout);
    return status;
}

static bool reached_kl_stop(const Run *run)
{
    double limit = run->config->rl.kl_stop, kl = metrics_get(&run->metrics, "train/kl");
    if (!(limit > 0 && kl >= limit))
        return false;
    log_info("stopping after step %lld: train/kl is %.3f, and rl.kl_stop is %g",
             (long long)run->step, kl, limit);
    return true;
}

/* Step 0 is the starting evaluation alone. Saving comes first, so no evaluation can cost the model.
 */
static Status take_step(Driver *d, bool *last, Error *err)
{
    Run *run = &d->run;
    metrics_begin(&run->metrics, run->step);
    cluster_mark_step(run->cluster, run->step);
    if (run->step > 0)
        TRY(train(d, err));
    *last = run->step == run->n_steps || stop_requested() || reached_kl_stop(run);
    if (*last)
        TRY(save_models(run, err));
    if (evaluation_is_due(run, *last)) {
        TRY(evaluate_policy(run, &d->algorithm, d->folder.eval_samples, err));
        report_evaluation(run);
        TRY(keep_best(run, &d->best, err));
    } else if (run->step == 0) {
        return OK;
    }
    return metrics_write(&run->metrics, d->folder.metrics, err);
}

/* Scores come before any update, so the models are as their last whole step left them. */
static Status fail_step(Driver *d, bool is_saved, Error *err)
{
    Run *run = &d->run;
    error_prefix(err, "step %lld", (long long)run->step);
    if (!scoring_gave_up(run->scoring))
        return FAILED;
    Error later;
    bool has_trained = !isnan(metrics_get(&run->metrics, "time/step"));
    run->step -= run->step > 0 && !has_trained;
    if ((!is_saved && save_models(run, &later)) ||
        (has_trained && metrics_write(&run->metrics, d->folder.metrics, &later)))
        log_error("%s", later.message);
    return FAILED;
}

static Status drive(Driver *d, Error *err)
{
    TRY(telemetry_create(&d->telemetry, d->run.config, err));
    TRY(start(d, err));
    catch_stop_signals();
    telemetry_start(d->telemetry, d->plan.actors[POLICY].memory.parameters);
    for (bool last = false; !last; d->run.step++)
        if (take_step(d, &last, err))
            return fail_step(d, last, err);
    return cluster_stop(d->run.cluster, err);
}

static Driver *driver_create(const Config *config)
{
    Driver *d = NEW(Driver, 1);
    d->algorithm = algorithm_for(config);
    d->run.config = config;
    d->run.kl_coef = config->rl.kl_coef;
    return d;
}

static void driver_destroy(Driver *d)
{
    cluster_destroy(d->run.cluster);
    scoring_destroy(d->run.scoring);
    metrics_release(&d->run.metrics);
    text_free(&d->run.published.address);
    inputs_release(&d->run.inputs);
    data_order_destroy(&d->order);
    data_order_destroy(&d->run.lm_order);
    for (size_t i = 0; i < LENGTH(d->run.reference_totals); i++)
        free(d->run.reference_totals[i]);
    run_folder_close(&d->folder);
    free(d);
}

Status drive_run(const Config *config, Error *err)
{
    Driver *d = driver_create(config);
    Status status = drive(d, err);
    cluster_destroy(d->run.cluster); /* Their devices are free while W&B is waited for. */
    d->run.cluster = NULL;
    telemetry_finish(d->telemetry, status, err);
    driver_destroy(d);
    return status;
}

static Status evaluate_alone(Driver *d, Error *err)
{
    TRY(make_plan(d, FOR_EVALUATION, err));
    warn_of_what_is_evaluated(&d->run.inputs, d->run.config);
    TRY(load_actors(&d->run, &d->plan, NULL, err));
    log_info("held-out rows: %d", d->run.inputs.eval.n);
    d->run.metrics.row = json_object();
    if (evaluate_policy(&d->run, &d->algorithm, NULL, err))
        return FAILED;
    return cluster_stop(d->run.cluster, err);
}

Status drive_evaluation(const Config *config, json_t **metrics, Error *err)
{
    if (!config_evaluates(config))
        return bad_input(err, "there is nothing to evaluate on; set data.eval or data.split");
    /* The critic's config still bounds the rows, as in the run, but its weights are not fetched. */
    Config without_critic = *config;
    without_critic.critic.model.init = INIT_RANDOM;
    Driver *d = driver_create(&without_critic);
    Status status = evaluate_alone(d, err);
    *metrics = status ? NULL : json_incref(d->run.metrics.row);
    driver_destroy(d);
    return status;
}
