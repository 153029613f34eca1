#include "actors/scheduler/lookahead.h"

#include <stdlib.h>
#include <string.h>

#include "actors/scheduler/rollout_file.h"
#include "base/thread.h"

struct Lane {
    Run run;
    Rollout rollout;
    const Algorithm *algorithm;
    Thread thread;
    Status status;
    Error err;
};

/* NULL past the end of the data. */
static Lane *lane_create(const Run *run, DataOrder *order, int64_t step)
{
    int *indices = NEW(int, run->config->batch_size);
    int n_rows = data_order_rows(order, step, indices);
    if (!n_rows) {
        free(indices);
        return NULL;
    }
    Lane *lane = NEW(Lane, 1);
    lane->run = (Run){.config = run->config,
                      .inputs = run->inputs,
                      .cluster = run->cluster,
                      .scoring = run->scoring,
                      .reference_totals = {run->reference_totals[0], run->reference_totals[1]},
                      .n_steps = run->n_steps,
                      .trainers_take_turns = run->trainers_take_turns,
                      .step = step,
                      .metrics = {json_object(), "train"}};
    lane->rollout = (Rollout){.step = step,
                              .version = run->versions[GENERATOR],
                              .staleness = (int)(step - run->step),
                              .indices = indices,
                              .n_rows = n_rows};
    return lane;
}

static void lane_destroy(Lane *lane)
{
    thread_join(&lane->thread, INFINITY);
    scoresheet_close(lane->run.sheet);
    agenda_release(&lane->run.agenda);
    metrics_release(&lane->run.metrics);
    rollout_free(&lane->rollout);
    free(lane);
}

static void *collect(void *context)
{
    Lane *lane = context;
    lane->status = rollout_read_rows(&lane->rollout, &lane->run.inputs.train, &lane->err);
    if (lane->status == OK && lane->algorithm->collect)
        lane->status = lane->algorithm->collect(&lane->run, &lane->rollout, &lane->err);
    if (!config_is_online(lane->run.config))
        rollout_key_dropout(&lane->rollout, lane->run.config);
    return NULL;
}

Status lookahead_fill(Lookahead *ahead, const Run *run, const Algorithm *algorithm,
                      DataOrder *order, int64_t last, Error *err)
{
    Lane *lane;
    while (run->step + ahead->n <= last && (lane = lane_create(run, order, run->step + ahead->n))) {
        ahead->lanes[ahead->n++] = lane;
        lane->algorithm = algorithm;
        TRY(thread_start(&lane->thread, collect, lane, err));
    }
    return OK;
}

Status lookahead_take(Lookahead *ahead, Run *run, Rollout *out, Error *err)
{
    Lane *lane = ahead->lanes[0];
    thread_join(&lane->thread, INFINITY);
    if (lane->status) {
        *err = lane->err;
        return lane->status;
    }
    json_object_update(run->metrics.row, lane->run.metrics.row);
    for (Phase phase = 0; phase < N_PHASES; phase++)
        run->seconds[phase] += lane->run.seconds[phase];
    run->agenda.flops += lane->run.agenda.flops;
    *out = lane->rollout;
    lane->rollout = (Rollout){0};
    lane_destroy(lane);
    ahead->n--;
    for (int i = 0; i < ahead->n; i++)
        ahead->lanes[i] = ahead->lanes[i + 1];
    return OK;
}

void lookahead_clear(Lookahead *ahead, const Run *run)
{
    if (!ahead->n)
        return;
    scoring_interrupt(run->scoring, true);
    for (int i = 0; i < ahead->n; i++)
        if (ahead->lanes[i]->thread.running) /* Those of a checkpoint are older than the cluster. */
            cluster_cancel(run->cluster, &ahead->lanes[i]->run.agenda);
    while (ahead->n)
        lane_destroy(ahead->lanes[--ahead->n]);
    scoring_interrupt(run->scoring, false);
}

bool lookahead_settle(Lookahead *ahead)
{
    for (int i = 0; i < ahead->n; i++) {
        thread_join(&ahead->lanes[i]->thread, INFINITY);
        if (ahead->lanes[i]->status)
            return false;
    }
    return true;
}

static Path rollout_path(const char *checkpoint, int64_t step)
{
    char name[48];
    snprintf(name, sizeof name, "rollout-%lld.jsonl", (long long)step);
    return path_join(checkpoint, name);
}

Status lookahead_save(const Lookahead *ahead, const char *checkpoint, Error *err)
{
    for (int i = 0; i < ahead->n && ahead->lanes[i]->status == OK; i++) {
        const Lane *lane = ahead->lanes[i];
        TRY(rollout_file_write(rollout_path(checkpoint, lane->rollout.step).text, &lane->rollout,
                               lane->run.metrics.row, err));
    }
    return OK;
}

Status lookahead_load(Lookahead *ahead, const Run *run, DataOrder *order, const char *checkpoint,
                      Error *err)
{
    while (ahead->n < run->config->rl.max_staleness) {
        int64_t step = run->step + 1 + ahead->n;
        Path path = rollout_path(checkpoint, step);
        Lane *lane = is_file(path.text) ? lane_create(run, order, step) : NULL;
        if (!lane)
            return OK;
        bool has_those_rows;
        Status status = rollout_file_read(path.text, &lane->rollout, lane->run.metrics.row,
                                          &has_those_rows, err);
        if (status || !has_those_rows) {
            lane_destroy(lane);
            return status;
        }
        ahead->lanes[ahead->n++] = lane;
        TRY(rollout_read_rows(&lane->rollout, &run->inputs.train, err));
    }
    return OK;
}
