/* Strikes at an exact point of a run, as TROUPE_FAULT says: "WHO REQUEST N MOMENT HARM".
 *
 *   WHO      A role, ROLE:RANK for one of its ranks alone, or the scheduler.
 *   REQUEST  As `troupe status` names it, or the scheduler's `commit` or `prune`.
 *   N        Which of the process's requests of that kind, from 1.
 *   MOMENT   `before`, `after` (but ahead of the reply), or `during` the writing of tensors.
 *   HARM     `kill`, `stop`, `hang` (with heartbeats going on), `kill_scheduler`, or `full`: no
 *            file can grow during the request. `differ` kills a generator that has drawn other
 *            replies than its successor will, as one on another card may. `fail` refuses the
 *            request, before it has begun.
 *
 * It strikes only if it can create the file TROUPE_FAULT_MARK, so once; without that, always. */
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "actors/roles/actor.h"
#include "engines/store/safetensors.h"

static struct {
    char who[16], request[16], n[16], moment[16], harm[16];
} fault;
static int seen, appends;
static bool armed, refuses;

static void limit_files(bool limited)
{
    struct rlimit limit;
    getrlimit(RLIMIT_FSIZE, &limit);
    limit.rlim_cur = limited ? 4096 : limit.rlim_max;
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &limit);
}

static void strike(const char *moment)
{
    const char *mark = getenv("TROUPE_FAULT_MARK");
    if (!armed || !string_is(fault.moment, moment) ||
        (mark && close(open(mark, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0600)) != 0))
        return;
    if (string_is(fault.harm, "full")) {
        limit_files(true);
        return;
    }
    if ((refuses = string_is(fault.harm, "fail")))
        return;
    if (string_is(fault.harm, "differ"))
        usleep(200000); /* For the replies that it has announced to leave. */
    if (string_is(fault.harm, "kill_scheduler"))
        kill(getppid(), SIGKILL);
    else if (!string_is(fault.harm, "hang"))
        kill(getpid(), string_is(fault.harm, "stop") ? SIGSTOP : SIGKILL);
    for (;;)
        pause();
}

static void begin(const char *who, int rank, const char *request)
{
    char with_rank[32];
    snprintf(with_rank, sizeof with_rank, "%s:%d", who, rank);
    const char *text = getenv("TROUPE_FAULT");
    armed = text &&
            sscanf(text, "%15s %15s %15s %15s %15s", fault.who, fault.request, fault.n,
                   fault.moment, fault.harm) == 5 &&
            (string_is(fault.who, who) || string_is(fault.who, with_rank)) &&
            string_is(fault.request, request) && ++seen == strtol(fault.n, NULL, 10);
    appends = 0;
    strike("before");
}

// NOLINTBEGIN(*-reserved-*identifier): the linker's names.
typedef void Handle(Actor *, Message *, Message *);
typedef Status Append(ArchiveWriter *, const float *, size_t, Error *);
typedef Status Commit(const char *, int64_t, Error *);
typedef void Prune(const char *, int);
Handle __real_actor_handle, __wrap_actor_handle;
Append __real_archive_writer_append, __wrap_archive_writer_append;
Commit __real_checkpoint_commit, __wrap_checkpoint_commit;
Prune __real_checkpoint_prune, __wrap_checkpoint_prune;

void __wrap_actor_handle(Actor *actor, Message *request, Message *reply)
{
    begin(role_name(actor->role), actor->mesh ? actor->mesh->all.rank : request->rank,
          request_name(request->type));
    if (refuses) {
        *reply = (Message){.type = MESSAGE_REPLY, .ticket = request->ticket, .status = FAILED};
        text_appendf(&reply->error, "struck by a fault");
        refuses = false;
        return;
    }
    const char *mark = getenv("TROUPE_FAULT_MARK");
    if (armed && string_is(fault.harm, "differ") && !(mark && is_file(mark)))
        for (int i = 0; i < request->batch.n; i++)
            request->batch.samples[i].key++;
    __real_actor_handle(actor, request, reply);
    limit_files(false);
    strike("after");
}

Status __wrap_archive_writer_append(ArchiveWriter *writer, const float *values, size_t count,
                                    Error *err)
{
    if (++appends == 5)
        strike("during");
    return __real_archive_writer_append(writer, values, count, err);
}

Status __wrap_checkpoint_commit(const char *folder, int64_t step, Error *err)
{
    begin("scheduler", 0, "commit");
    return __real_checkpoint_commit(folder, step, err);
}

void __wrap_checkpoint_prune(const char *folder, int keep)
{
    begin("scheduler", 0, "prune");
    __real_checkpoint_prune(folder, keep);
}
// NOLINTEND(*-reserved-*identifier)
