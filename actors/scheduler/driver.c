#include "actors/scheduler/driver.h"

#include <stdlib.h>
#include <string.h>

#include "actors/config/keys.h"
#include "actors/placement/verdict.h"
#include "actors/scheduler/folder/catalogue.h"
#include "actors/scheduler/warnings.h"
#include "actors/telemetry/plan_report.h"
#include "actors/telemetry/telemetry.h"
#include "base/log.h"
#include "base/signals.h"

struct Driver {
    Run run;
    Algorithm algorithm;
    Machine machine;
    Plan plan;
    json_t *catalogue;
    RunFolder folder;
    Training training;
    Telemetry *telemetry;
    bool is_started;
};

/* From here on the run's config holds what `auto` chose. */
static Status make_plan(Driver *d, Purpose purpose, Error *err)
{
    Run *run = &d->run;
    TRY(inputs_load(&run->inputs, run->config, &d->algorithm, NEED_WEIGHTS, err));
    TRY(plan_make(&d->plan, run->config, &d->algorithm, purpose, &run->inputs, &d->machine, err));
    run->config = &d->plan.config;
    Text table = plan_table(&d->plan);
    char *rest;
    for (char *line = strtok_r(table.data, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest))
        log_info("%s", line);
    text_free(&table);
    TRY(plan_verdict(&d->plan, err));
    TRY(cluster_check(&d->plan, err));
    if (run->config->algorithm == ALGORITHM_DPO) {
        run->reference_totals[0] = NEW(ReferenceTotals, run->inputs.train.n);
        run->reference_totals[1] = NEW(ReferenceTotals, run->inputs.eval.n);
    }
    return scoring_open(&run->scoring, run->config, &run->inputs, err);
}

static Status open_run(Driver *d, Error *err)
{
    TRY(make_plan(d, FOR_TRAINING, err));
    Run *run = &d->run;
    const Config *config = run->config;
    if (run->inputs.lm.n)
        run->lm_order = data_order_endless(config, &run->inputs.lm, config->rl.lm_batch_size);
    d->training = (Training){run, &d->algorithm, &d->folder};
    TRY(catalogue_create(&d->catalogue, &run->inputs, config, err));
    TRY(run_folder_begin(&d->folder, &d->training.origin, config, &run->inputs, d->catalogue, err));
    warn_of_fresh_state(config, d->training.origin.checkpoint.text);
    TRY(scoring_log_to(run->scoring, config->output, err));
    return training_open(&d->training, err);
}

static void introduce_run(const Driver *d)
{
    const Run *run = &d->run;
    const Config *config = run->config;
    if (config->rl.critic_warmup >= run->n_steps)
        log_warning("rl.critic_warmup covers the whole run, so the policy will not change");
    bool compares = d->algorithm.baseline_samples || config_compares_replies(config);
    if (compares && config->generator.sampling.temperature == 0)
        log_warning("at generator.temperature 0 every reply is its own baseline, so %s learns "
                    "nothing from the reward",
                    algorithm_name(config->algorithm));
    log_info("rows: %d, batch size: %d, steps: %lld", run->inputs.train.n, config->batch_size,
             (long long)run->n_steps);
}

Status driver_start(Driver *d, Error *err)
{
    Run *run = &d->run;
    TRY(telemetry_create(&d->telemetry, run->config, err));
    TRY(open_run(d, err));
    if (training_is_done(&d->training)) {
        log_info("the run in %s ended at step %lld; to go on, raise the limit that ended it",
                 run->config->output, (long long)run->step);
        return OK;
    }
    run->trainers_take_turns = plan_take_turns(&d->plan, POLICY, CRITIC);
    TRY(cluster_create(&run->cluster, &d->plan, run->config->output, d->catalogue, err));
    TRY(training_start(&d->training, err));
    introduce_run(d);
    warn_of_small_disk(&d->plan);
    d->is_started = true;
    return OK;
}

Training *driver_training(Driver *d)
{
    return &d->training;
}

bool driver_has_steps(const Driver *d)
{
    return d->is_started;
}

void driver_start_telemetry(Driver *d)
{
    telemetry_resume(d->telemetry, d->training.written.metrics);
    telemetry_start(d->telemetry, d->plan.actors[POLICY].memory.parameters);
}

Driver *driver_create(const Config *config)
{
    Driver *d = NEW(Driver, 1);
    d->algorithm = algorithm_for(config);
    d->run.config = config;
    d->run.kl_coef = config->rl.kl_coef;
    return d;
}

static void driver_destroy(Driver *d)
{
    scoring_destroy(d->run.scoring);
    agenda_release(&d->run.agenda);
    metrics_release(&d->run.metrics);
    inputs_release(&d->run.inputs);
    data_order_destroy(&d->run.lm_order);
    for (size_t i = 0; i < LENGTH(d->run.reference_totals); i++)
        free(d->run.reference_totals[i]);
    json_decref(d->catalogue);
    run_folder_close(&d->folder);
    free(d);
}

Status driver_finish(Driver *d, Status status, Error *err)
{
    if (status == OK && d->is_started) {
        lookahead_clear(&d->training.lookahead, &d->run);
        status = cluster_stop(d->run.cluster, err);
    }
    training_close(&d->training);
    /* Its devices are free while W&B is waited for. */
    cluster_destroy(d->run.cluster, status, err);
    telemetry_finish(d->telemetry, status, err);
    driver_destroy(d);
    return status;
}

static Status drive(Driver *d, Error *err)
{
    TRY(driver_start(d, err));
    if (!d->is_started)
        return OK;
    catch_stop_signals();
    driver_start_telemetry(d);
    Training *t = &d->training;
    for (Status learnt = OK;; learnt = d->algorithm.learn(&d->run, &t->rollout, err)) {
        TRY(training_next(t, learnt, err));
        if (!t->is_in_step)
            return OK;
    }
}

Status drive_run(const Config *config, Error *err)
{
    if (config->algorithm == ALGORITHM_CUSTOM)
        return bad_input(err, "`algorithm: custom` is for a program that uses libtroupe; give this "
                              "config to that program, as docs/library.md shows");
    Driver *d = driver_create(config);
    return driver_finish(d, drive(d, err), err);
}

static Status evaluate_alone(Driver *d, Error *err)
{
    TRY(make_plan(d, FOR_EVALUATION, err));
    warn_of_what_is_evaluated(&d->run.inputs, d->run.config);
    TRY(cluster_create(&d->run.cluster, &d->plan, NULL, NULL, err));
    TRY(cluster_start(d->run.cluster, &(TrainerStart){0}, err));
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
    if (config->algorithm == ALGORITHM_CUSTOM && !config_is_online(config))
        return bad_input(err, "only its own program knows the loss of `algorithm: custom`; to "
                              "evaluate as a built-in does, pass algorithm=sft or algorithm=dpo");
    /* The critic's config still bounds the rows, as in the run, but its weights are not fetched. */
    Config alone = *config;
    alone.critic.model.init = INIT_RANDOM;
    Driver *d = driver_create(&alone);
    Status status = evaluate_alone(d, err);
    *metrics = status ? NULL : json_incref(d->run.metrics.row);
    cluster_destroy(d->run.cluster, status, err);
    driver_destroy(d);
    return status;
}
