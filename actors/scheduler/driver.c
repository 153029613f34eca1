#include "actors/scheduler/driver.h"

#include <stdlib.h>
#include <string.h>

#include "actors/placement/verdict.h"
#include "actors/roles/actor.h"
#include "actors/scheduler/run.h"
#include "actors/scheduler/run_folder.h"
#include "actors/scheduler/schedule.h"
#include "actors/scheduler/signals.h"
#include "actors/scheduler/warnings.h"
#include "actors/telemetry/plan_report.h"
#include "actors/telemetry/report.h"
#include "base/log.h"

static const double RESEND_SECONDS = 5;

typedef struct {
    Run run;
    const Algorithm *algorithm;
    RunFolder folder;
    DataOrder order;
    Machine machine;
    Plan plan;
    double started;
} Driver;

static Needs needs_of(const Plan *plan, Role role)
{
    int gpu = plan_gpu(plan, role), threads = role_placement(&plan->config, role)->threads;
    if (gpu < 0)
        return (Needs){.cores = !plan->actors[role].has_model ? 0
                                : threads                     ? threads
                                                              : available_cores()};
    return (Needs){
        .on_gpu = true,
        .gpu = gpu,
        .room = plan_actor_room(plan, role),
        .moved = plan->actors[role].memory.state,
        .shared_room = machine_gpu_budget(plan->machine, gpu) - plan_gpu_resident(plan, gpu),
    };
}

static Status launch_actors(Driver *d, Text config_yaml, Error *err)
{
    Run *run = &d->run;
    for (Role role = 0; role < N_ROLES; role++) {
        if (!d->plan.actors[role].runs)
            continue;
        const ActorPlan *planned = &d->plan.actors[role];
        char *folder = run->inputs.folders[role].text;
        TRY(cluster_launch(run->cluster, role, needs_of(&d->plan, role), err));
        Message request = {.type = MESSAGE_LOAD,
                           .config = config_yaml,
                           .folder = {folder, strlen(folder)},
                           .max_length = planned->max_length,
                           .unit_samples = planned->unit_samples,
                           .backward = d->plan.purpose == FOR_TRAINING,
                           .by_text = run->inputs.reward_by_text,
                           .planned_bytes =
                               (int64_t)(planned->memory.state + planned->memory.working)};
        cluster_submit(run->cluster, (Call){role, request});
    }
    return cluster_wait(run->cluster, err);
}

static Status load_actors(Driver *d, const char *log_folder, Error *err)
{
    const Config *config = d->run.config;
    DispatchLimits limits = {available_cores(), config->cluster.heartbeat_timeout,
                             config->cluster.stall_timeout, RESEND_SECONDS};
    TRY(cluster_create(&d->run.cluster, limits, log_folder, err));
    char *yaml = config_dump(config);
    Status status = launch_actors(d, (Text){yaml, strlen(yaml)}, err);
    free(yaml);
    return status;
}

/* From here on the run's config holds what `auto` chose. */
static Status make_plan(Driver *d, Purpose purpose, Error *err)
{
    Run *run = &d->run;
    Status status = inputs_load(&run->inputs, run->config, d->algorithm, NEED_WEIGHTS, err);
    warn_of_windows(&run->inputs, run->config);
    TRY(status);
    TRY(plan_make(&d->plan, run->config, d->algorithm, purpose, &run->inputs, &d->machine, err));
    run->config = &d->plan.config;
    Text table = plan_table(&d->plan);
    char *rest;
    for (char *line = strtok_r(table.data, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest))
        log_info("%s", line);
    text_free(&table);
    return plan_verdict(&d->plan, err);
}

static Status start(Driver *d, Error *err)
{
    TRY(make_plan(d, FOR_TRAINING, err));
    Run *run = &d->run;
    const Config *config = run->config;
    d->order = data_order_create(config, run->inputs.train.n);
    run->n_steps = data_order_steps(&d->order);

    const char *template = config->data.format.chat_template;
    const char *paths[N_ROLES + 3] = {
        config->data.train, config->data.eval ? config->data.eval : "", template ? template : ""};
    for (Role role = 0; role < N_ROLES; role++)
        paths[3 + role] = run->inputs.folders[role].text;
    TRY(run_folder_open(&d->folder, config, paths, LENGTH(paths), err));
    TRY(load_actors(d, path_join(config->output, "logs").text, err));
    if (config->rl.critic_warmup >= run->n_steps)
        log_warning("rl.critic_warmup covers the whole run, so the policy will not change");
    if (config->algorithm == ALGORITHM_REMAX && config->generator.sampling.temperature == 0)
        log_warning("at generator.temperature 0 every reply is its own baseline, so ReMax learns "
                    "nothing from the reward");
    log_info("rows: %d, batch size: %d, steps: %lld", run->inputs.train.n, config->batch_size,
             (long long)run->n_steps);
    return d->algorithm->roles[GENERATOR] ? publish_weights(run, err) : OK;
}

static Rollout begin_rollout(const Run *run, bool evaluating)
{
    const Dataset *data = evaluating ? &run->inputs.eval : &run->inputs.train;
    int n_rows = evaluating ? data->n : run->config->batch_size;
    Rollout rollout = {.step = run->step,
                       .version = run->versions[GENERATOR],
                       .evaluating = evaluating,
                       .data = data,
                       .rows = NEW(int, n_rows),
                       .n_rows = n_rows};
    for (int i = 0; i < n_rows && evaluating; i++)
        rollout.rows[i] = i;
    return rollout;
}

static void end_rollout(Rollout *rollout)
{
    free(rollout->rows);
    batch_free(&rollout->batch);
    batch_free(&rollout->baselines);
}

static Status evaluate(Driver *d, Error *err)
{
    double began = clock_seconds();
    Rollout rollout = begin_rollout(&d->run, true);
    d->run.metrics.scope = "eval";
    Status status = d->algorithm->evaluate(&d->run, &rollout, err);
    if (status == OK && d->folder.eval_samples)
        status = report_samples(d->folder.eval_samples, &rollout, ALL, err);
    end_rollout(&rollout);
    TRY(status);
    d->run.metrics.scope = "time";
    metrics_set(&d->run.metrics, "eval", clock_seconds() - began);
    return OK;
}

static Status train_on(Driver *d, Rollout *rollout, Error *err)
{
    Run *run = &d->run;
    double began = clock_seconds(), flops = cluster_flops(run->cluster);
    memset(run->updates, 0, sizeof run->updates);
    memset(run->seconds, 0, sizeof run->seconds);
    run->metrics.scope = "train";
    TRY(d->algorithm->collect(run, rollout, err));
    TRY(d->algorithm->learn(run, rollout, err));
    if (d->algorithm->roles[GENERATOR])
        TRY(publish_weights(run, err));
    report_step(run, rollout, clock_seconds() - began, cluster_flops(run->cluster) - flops);
    report_progress(run, clock_seconds() - d->started);
    return d->folder.samples
               ? report_samples(d->folder.samples, rollout, run->config->logging.samples, err)
               : OK;
}

static bool evaluation_is_due(const Run *run)
{
    const Config *config = run->config;
    if (!config->data.eval || stop_requested())
        return false;
    if (run->step == 0)
        return config->eval.at_start;
    return run->step == run->n_steps || (config->eval.every && run->step % config->eval.every == 0);
}

static Status train(Driver *d, Error *err)
{
    if (d->run.step == 1)
        d->started = clock_seconds();
    Rollout rollout = begin_rollout(&d->run, false);
    rollout.n_rows = data_order_rows(&d->order, d->run.step, rollout.rows);
    Status status = train_on(d, &rollout, err);
    end_rollout(&rollout);
    return status;
}

/* Step 0 is the starting evaluation alone. Saving comes first, so no evaluation can cost the model.
 */
static Status take_step(Driver *d, bool *last, Error *err)
{
    Run *run = &d->run;
    metrics_begin(&run->metrics, run->step);
    if (run->step > 0)
        TRY(train(d, err));
    *last = run->step == run->n_steps || stop_requested();
    if (*last)
        TRY(save_models(run, err));
    if (evaluation_is_due(run)) {
        TRY(evaluate(d, err));
        report_evaluation(run);
    } else if (run->step == 0) {
        return OK;
    }
    return metrics_write(&run->metrics, d->folder.metrics, err);
}

static Status drive(Driver *d, Error *err)
{
    TRY(start(d, err));
    catch_stop_signals();
    for (bool last = false; !last; d->run.step++)
        if (take_step(d, &last, err))
            return error_wrap(FAILED, err, "step %lld", (long long)d->run.step);
    return cluster_stop(d->run.cluster, err);
}

static Driver *driver_create(const Config *config)
{
    Driver *d = NEW(Driver, 1);
    d->algorithm = algorithm_of(config->algorithm);
    d->run.config = config;
    d->run.kl_coef = config->rl.kl_coef;
    return d;
}

static void driver_destroy(Driver *d)
{
    cluster_destroy(d->run.cluster);
    metrics_release(&d->run.metrics);
    text_free(&d->run.published.address);
    inputs_release(&d->run.inputs);
    data_order_destroy(&d->order);
    run_folder_close(&d->folder);
    free(d);
}

Status drive_run(const Config *config, Error *err)
{
    Driver *d = driver_create(config);
    Status status = drive(d, err);
    driver_destroy(d);
    return status;
}

static Status evaluate_alone(Driver *d, Error *err)
{
    TRY(make_plan(d, FOR_EVALUATION, err));
    warn_of_what_is_evaluated(&d->run.inputs, d->run.config);
    TRY(load_actors(d, NULL, err));
    log_info("held-out rows: %d", d->run.inputs.eval.n);
    d->run.metrics.row = json_object();
    if (evaluate(d, err))
        return FAILED;
    return cluster_stop(d->run.cluster, err);
}

Status drive_evaluation(const Config *config, json_t **metrics, Error *err)
{
    if (!config->data.eval)
        return bad_input(
            err, "there is nothing to evaluate on; set data.eval to a file of held-out rows");
    /* The critic's config still bounds the rows, as in the run, but its weights are not fetched. */
    Config without_critic = *config;
    without_critic.critic.model.init = INIT_RANDOM;
    Driver *d = driver_create(&without_critic);
    Status status = evaluate_alone(d, err);
    *metrics = status ? NULL : json_incref(d->run.metrics.row);
    driver_destroy(d);
    return status;
}
