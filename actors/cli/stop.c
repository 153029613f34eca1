#include <poll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "actors/cli/commands.h"
#include "actors/cli/live_run.h"
#include "actors/scheduler/folder/run_record.h"
#include "base/files.h"
#include "base/log.h"

static const char HELP[] =
    "Usage: troupe stop RUN_DIR [--key-file FILE]\n\n"
    "Has a live run finish its step, save and exit, as Ctrl-C and SIGTERM do; its own command\n"
    "then resumes it. On the run's host this waits for the exit. Ctrl-C ends only the "
    "waiting.\n\n" TARGET_HELP;

/* A run that has stopped answering may still be uploading its metrics. */
static const double SILENT_SECONDS = 600, ASK_SECONDS = 1;
enum { POLL_MS = 20, EXIT_MS = 5000 };

/* `process` is -1 on a kernel without pidfds, and then this only sleeps. */
static bool exits_within(int process, int milliseconds)
{
    return poll(&(struct pollfd){.fd = process, .events = POLLIN}, 1, milliseconds) > 0;
}

static Status wait_for_exit(LiveRun *run, int process, Error *err)
{
    double heard = clock_seconds();
    while (!exits_within(process, POLL_MS)) {
        RunPresence presence = run_presence(run->target);
        if (presence == RUN_ABSENT) {
            exits_within(process, process < 0 ? 0 : EXIT_MS);
            break;
        }
        if (presence == RUN_HERE && clock_seconds() > heard + ASK_SECONDS &&
            live_run_ask(run, json_pack("{ss}", "command", "status"), err) == OK)
            heard = clock_seconds();
        if (clock_seconds() > heard + SILENT_SECONDS)
            return failure(err,
                           "the run has been silent for %.0f seconds and has not exited; see %s",
                           SILENT_SECONDS, path_join(run->target, "logs/scheduler.log").text);
    }
    return OK;
}

static bool keeps_checkpoints(const char *folder)
{
    json_t *record;
    Config config = {0};
    Error ignored;
    bool is_known = run_record_read(&record, folder, &ignored) == OK &&
                    run_record_config(record, &config, &ignored) == OK;
    bool keeps = !is_known || config.checkpoint.keep;
    if (is_known)
        config_free(&config);
    json_decref(record);
    return keeps;
}

static Status report_end(const char *folder, Error *err)
{
    json_t *end = recorded_status(folder, "not running");
    bool saved = json_is_integer(json_object_get(end, "checkpoint"));
    long long step = member_integer(end, "step"), checkpoint = member_integer(end, "checkpoint");
    json_decref(end);
    Path log = path_join(folder, "logs/scheduler.log");
    if (run_presence(folder) == RUN_ABSENT && is_file(path_join(folder, "address.json").text))
        return failure(err, "the run was killed after step %lld, while it was stopping; see %s",
                       step, log.text);
    if ((!saved || checkpoint < step) && keeps_checkpoints(folder))
        return failure(err, "the run ended after step %lld with no checkpoint of that step; see %s",
                       step, log.text);
    if (saved)
        printf("stopped after step %lld, with checkpoint-%lld\n", step, checkpoint);
    else
        printf("stopped after step %lld, with no checkpoint\n", step);
    return OK;
}

static Status stop(LiveRun *run, Error *err)
{
    TRY(live_run_ask(run, json_pack("{ss}", "command", "stop"), err));
    if (run->remote || !is_folder(run->target)) {
        puts("the run will finish its step, save and exit");
        return OK;
    }
    int process = (int)syscall(SYS_pidfd_open, (pid_t)member_integer(run->status, "pid"), 0);
    log_info("waiting for the run to finish its step and save; Ctrl-C ends only the waiting");
    Status status = wait_for_exit(run, process, err);
    if (process >= 0)
        close(process);
    return status ? status : report_end(run->target, err);
}

Status command_stop(int argc, char **argv, Error *err)
{
    LiveRun run;
    Arguments arguments;
    TRY(live_run_parse(&run, &arguments, (Usage){.command = "stop"}, (Flag){0}, HELP, argc, argv,
                       err));
    if (arguments.help)
        return OK;
    Status status = stop(&run, err);
    live_run_close(&run);
    return status;
}
