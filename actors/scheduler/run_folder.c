#include "actors/scheduler/run_folder.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "actors/roles/actor.h"
#include "base/log.h"
#include "base/memory.h"

/* Its presence also marks a folder as a run's. */
static const char LOCK[] = ".lock";

static Status open_in(FILE **file, const char *folder, const char *name, Error *err)
{
    Path path = path_join(folder, name);
    *file = fopen(path.text, "we");
    return *file ? OK : bad_input(err, "cannot write %s: %s", path.text, strerror(errno));
}

static Status check_not_foreign(const char *output, Error *err)
{
    static const char *const ours[] = {
        "config.yaml", "metrics.jsonl", "samples.jsonl", "eval_samples.jsonl",
        "model",       "critic",        "best",          "ema",
        "adapter",     "best_adapter",  "critic_adapter"};
    for (size_t i = 0; i < LENGTH(ours) && !is_file(path_join(output, LOCK).text); i++)
        if (access(path_join(output, ours[i]).text, F_OK) == 0)
            return bad_input(err,
                             "output: %s holds a %s that no run wrote and that this one would "
                             "replace; choose another folder",
                             output, ours[i]);
    return OK;
}

static Status lock(RunFolder *folder, const char *output, Error *err)
{
    if (folder_create(output, err))
        return error_wrap(BAD_INPUT, err, "output");
    TRY(open_in(&folder->lock, output, LOCK, err));
    /* Some cluster file systems have no locks; only a held one is a reason to stop. */
    if (flock(fileno(folder->lock), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        return bad_input(err, "output: another run is using %s; stop it or choose another folder",
                         output);
    return OK;
}

static bool has_results(const char *output)
{
    struct stat info;
    return (stat(path_join(output, "metrics.jsonl").text, &info) == 0 && info.st_size > 0) ||
           is_folder(path_join(output, "model").text);
}

static bool is_inside(const char *path, const char *real_folder)
{
    Path real;
    return realpath(path, real.text) &&
           starts_with(path_join(real.text, "").text, path_join(real_folder, "").text);
}

static Status check_adapters_stay(const Config *config, Error *err)
{
    Path real;
    for (Role role = 0; role < N_ROLES && realpath(config->output, real.text); role++) {
        const char *adapter = role_model(config, role)->adapter;
        if (adapter && is_inside(adapter, real.text))
            return bad_input(err,
                             "resume=never would move the adapter %s away with the old run; "
                             "choose another output",
                             adapter);
    }
    return OK;
}

static Status move_aside(const char *output, const char *const *inputs, int n_inputs, Error *err)
{
    Path real;
    if (!realpath(output, real.text))
        return bad_input(err, "output: %s: %s", output, strerror(errno));
    for (int i = 0; i <= n_inputs; i++) {
        const char *path = i < n_inputs ? inputs[i] : ".";
        if (is_inside(path, real.text))
            return bad_input(err,
                             "resume=never would move %s away with the old run in %s; choose "
                             "another output",
                             i < n_inputs ? path : "the working directory", output);
    }
    char *aside = NULL;
    for (int n = 1; !aside || access(aside, F_OK) == 0; n++) {
        free(aside);
        aside = string_format("%s.old-%d", real.text, n);
    }
    Status status = OK;
    if (rename(real.text, aside) != 0)
        status = bad_input(err, "cannot move %s to %s: %s", output, aside, strerror(errno));
    else
        log_info("moved the earlier run to %s", aside);
    free(aside);
    return status ? status : folder_create(real.text, err);
}

Status run_folder_open(RunFolder *out, const Config *config, const char *const *inputs,
                       int n_inputs, Error *err)
{
    const char *output = config->output;
    TRY(check_not_foreign(output, err));
    TRY(lock(out, output, err));
    if (has_results(output)) {
        if (!string_is(config->resume, "never"))
            return bad_input(err,
                             "output: %s holds an earlier run, with no checkpoint to resume from; "
                             "pass resume=never to move it aside, or choose another folder",
                             output);
        TRY(check_adapters_stay(config, err));
        TRY(move_aside(output, inputs, n_inputs, err));
        fclose(out->lock);
        out->lock = NULL;
        TRY(lock(out, output, err));
    }

    char *yaml = config_dump(config);
    Status status = file_write(path_join(output, "config.yaml").text, yaml, strlen(yaml), err);
    free(yaml);
    TRY(status);
    TRY(folder_create(path_join(output, "logs").text, err));
    TRY(log_copy_to(path_join(output, "logs/scheduler.log").text, err));
    TRY(open_in(&out->metrics, output, "metrics.jsonl", err));
    if (config_is_online(config))
        TRY(open_in(&out->samples, output, "samples.jsonl", err));
    return OK;
}

Status run_folder_open_answers(RunFolder *folder, const Config *config, Error *err)
{
    return open_in(&folder->eval_samples, config->output, "eval_samples.jsonl", err);
}

void run_folder_close(RunFolder *folder)
{
    FILE *files[] = {folder->metrics, folder->samples, folder->eval_samples, folder->lock};
    for (size_t i = 0; i < LENGTH(files); i++)
        if (files[i])
            fclose(files[i]);
    *folder = (RunFolder){0};
}
