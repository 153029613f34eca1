#include "actors/scheduler/folder/run_folder.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "actors/roles/address.h"
#include "actors/scheduler/folder/step_rows.h"
#include "actors/telemetry/telemetry.h"
#include "base/log.h"
#include "base/memory.h"
#include "engines/store/checkpoint.h"

static const char LOCK[] = ".lock";
static const char METRICS[] = "metrics.jsonl", SAMPLES[] = "samples.jsonl",
                  ANSWERS[] = "eval_samples.jsonl";

static Status open_in(FILE **file, const char *folder, const char *name, Error *err)
{
    Path path = path_join(folder, name);
    *file = fopen(path.text, "ae");
    return *file ? OK : bad_input(err, "cannot write %s: %s", path.text, strerror(errno));
}

static bool has_record(const char *folder)
{
    json_t *record;
    Error ignored;
    Status status = run_record_read(&record, folder, &ignored);
    json_decref(record);
    return status == OK;
}

/* Other trainers name their checkpoints as we do. A copy of a run may lack its hidden files. */
static Status check_not_foreign(const char *output, Error *err)
{
    static const char *const ours[] = {"config.yaml",  RECORD_FILE,     METRICS, SAMPLES, ANSWERS,
                                       "model",        "critic",        "best",  "ema",   "adapter",
                                       "best_adapter", "critic_adapter"};
    CheckpointList list = checkpoint_list(output);
    Path found = list.n ? checkpoint_path(output, list.steps[0]) : (Path){0};
    free(list.steps);
    if (is_file(path_join(output, LOCK).text) || has_record(output) ||
        (list.n && is_checkpoint(found.text)))
        return OK;
    for (size_t i = 0; i < LENGTH(ours) && !found.text[0]; i++)
        if (access(path_join(output, ours[i]).text, F_OK) == 0)
            found = path_join(output, ours[i]);
    if (!found.text[0])
        return OK;
    return bad_input(err,
                     "output: %s holds a %s that no run wrote and that this one would replace; "
                     "choose another folder",
                     output, strrchr(found.text, '/') + 1);
}

/* `troupe status` looks for a run by sharing the lock for an instant, which must not turn a run
 * away. Some cluster file systems have no locks; only a held one is a reason to stop. */
static bool is_held_by_another(FILE *lock)
{
    for (int attempt = 0; attempt < 25; attempt++) {
        if (flock(fileno(lock), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK)
            return false;
        usleep(20000);
    }
    return true;
}

static Status lock(RunFolder *folder, const char *output, Error *err)
{
    if (folder_create(output, err))
        return error_wrap(BAD_INPUT, err, "output");
    TRY(open_in(&folder->lock, output, LOCK, err));
    if (is_held_by_another(folder->lock))
        return bad_input(err, "output: another run is using %s; stop it or choose another folder",
                         output);
    address_forget(output); /* That of a scheduler that was killed. */
    return OK;
}

static Status check_inputs_stay(const char *output, const json_t *catalogue,
                                const StringList *paths, Error *err)
{
    const char *inside = path_is_inside(".", output) ? "the working directory" : NULL, *name;
    json_t *place;
    json_object_foreach((json_t *)catalogue, name, place)
    {
        const char *folder = json_member_string(place, "folder");
        if (!inside && path_is_inside(folder, output))
            inside = folder;
    }
    for (int i = 0; i < paths->n; i++)
        if (paths->items[i][0] && path_is_inside(paths->items[i], output))
            inside = paths->items[i];
    if (!inside)
        return OK;
    return bad_input(
        err, "resume=never would move %s away with the old run in %s; choose another output",
        inside, output);
}

static Status move_aside(RunFolder *folder, const Config *config, const RunInputs *inputs,
                         const json_t *catalogue, Error *err)
{
    const char *output = config->output;
    StringList paths = inputs_paths(inputs, config);
    Status status = check_inputs_stay(output, catalogue, &paths, err);
    string_list_free(&paths);
    TRY(status);
    Path real;
    if (!realpath(output, real.text))
        return bad_input(err, "output: %s: %s", output, strerror(errno));
    char *aside = NULL;
    for (int n = 1; !aside || access(aside, F_OK) == 0; n++) {
        free(aside);
        aside = string_format("%s.old-%d", real.text, n);
    }
    if (rename(real.text, aside) != 0)
        status = bad_input(err, "cannot move %s to %s: %s", output, aside, strerror(errno));
    else
        log_info("moved the earlier run to %s", aside);
    free(aside);
    TRY(status);
    run_folder_close(folder);
    TRY(folder_create(real.text, err));
    return lock(folder, output, err);
}

/* A checkpoint that was copied elsewhere may lie beside another run's rows. */
static bool is_beside_its_rows(const char *checkpoint, const char *parent)
{
    json_t *inner, *outer;
    Error ignored;
    run_record_read(&inner, checkpoint, &ignored);
    run_record_read(&outer, parent, &ignored);
    bool same = json_equal(json_object_get(inner, "began"), json_object_get(outer, "began"));
    json_decref(inner);
    json_decref(outer);
    return same;
}

static Status settle_rows(const char *output, const ResumePoint *from, Error *err)
{
    static const char *const names[] = {METRICS, SAMPLES, ANSWERS};
    Path parent = path_join(from->checkpoint.text, "..");
    bool inherits = from->forked && is_beside_its_rows(from->checkpoint.text, parent.text);
    int64_t last = from->checkpoint.text[0] && !from->forked ? from->step : -1;
    for (size_t i = 0; i < LENGTH(names); i++) {
        Path own = path_join(output, names[i]);
        TRY(inherits
                ? step_rows_copy(path_join(parent.text, names[i]).text, own.text, from->step, err)
                : step_rows_cut(own.text, last, err));
    }
    return OK;
}

/* In an order that the same command can take up again after a kill at any point. */
static Status prepare(RunFolder *folder, const ResumePoint *from, const Config *config, Error *err)
{
    const char *output = config->output;
    if (from->forked || !from->checkpoint.text[0])
        TRY(file_write(path_join(output, UNFINISHED_FILE).text, "", 0, err));
    TRY(run_record_write(folder->record, output, err));
    folder->output = string_copy(output);
    folder->from = *from;
    TRY(folder_create(path_join(output, "logs").text, err));
    TRY(log_copy_to(path_join(output, "logs/scheduler.log").text, err));
    TRY(settle_rows(output, from, err));
    if (from->checkpoint.text[0])
        telemetry_inherit(output, from->checkpoint.text, from->forked);
    TRY(open_in(&folder->metrics, output, METRICS, err));
    if (config_is_online(config) ||
        (config->algorithm == ALGORITHM_PRETRAIN && config->logging.samples))
        TRY(open_in(&folder->samples, output, SAMPLES, err));
    if (config_generates(config) && config_evaluates(config))
        TRY(open_in(&folder->eval_samples, output, ANSWERS, err));
    return OK;
}

Status run_folder_begin(RunFolder *out, ResumePoint *from, const Config *planned,
                        const RunInputs *inputs, const json_t *catalogue, Error *err)
{
    const char *output = planned->output;
    TRY(check_not_foreign(output, err));
    /* Where there is no lock yet, making one waits until the run is sure to begin. */
    if (is_file(path_join(output, LOCK).text))
        TRY(lock(out, output, err));
    if (string_is(planned->resume, "never") && folder_has_results(output))
        TRY(move_aside(out, planned, inputs, catalogue, err));
    TRY(resume_decide(from, &out->record, planned, inputs, catalogue, err));
    if (!out->lock)
        TRY(lock(out, output, err));
    return prepare(out, from, planned, err);
}

Status run_folder_stamp(const RunFolder *folder, const char *partial_checkpoint, Error *err)
{
    FILE *const files[] = {folder->metrics, folder->samples, folder->eval_samples};
    for (size_t i = 0; i < LENGTH(files); i++)
        if (files[i] && fdatasync(fileno(files[i])) != 0 && errno != EINVAL)
            return failure(err, "cannot write the metrics and samples in %s: %s", folder->output,
                           strerror(errno));
    TRY(run_record_write(folder->record, partial_checkpoint, err));
    return telemetry_stamp(folder->output, partial_checkpoint, err);
}

Status run_folder_forget_from(RunFolder *folder, int64_t step, Error *err)
{
    TRY(step_rows_cut(path_join(folder->output, METRICS).text, step - 1, err));
    return step_rows_cut(path_join(folder->output, ANSWERS).text, step - 1, err);
}

/* Forced settings under which no step was taken describe none of the folder's results. */
static void undo_unused_changes(const RunFolder *folder)
{
    const ResumePoint *from = &folder->from;
    if (!from->changed || from->forked || !from->checkpoint.text[0] ||
        step_rows_last(path_join(folder->output, METRICS).text) > from->step)
        return;
    json_t *record;
    Error ignored; /* The next start goes by the checkpoint's record either way. */
    if (run_record_read(&record, from->checkpoint.text, &ignored) == OK)
        run_record_write(record, folder->output, &ignored);
    json_decref(record);
}

void run_folder_close(RunFolder *folder)
{
    undo_unused_changes(folder);
    if (folder->output)
        address_forget(folder->output);
    if (folder->output && is_folder(path_join(folder->output, "model").text))
        unlink(path_join(folder->output, UNFINISHED_FILE).text);
    FILE *files[] = {folder->metrics, folder->samples, folder->eval_samples, folder->lock};
    for (size_t i = 0; i < LENGTH(files); i++)
        if (files[i])
            fclose(files[i]);
    json_decref(folder->record);
    free(folder->output);
    *folder = (RunFolder){0};
}
