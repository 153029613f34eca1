#include "actors/cluster/launcher.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/log.h"
#include "kernels/device.h"

/* A terminal or a batch system signals the whole group; the scheduler decides how to stop. */
static bool shield_actor(void)
{
    signal(SIGINT, SIG_IGN);
    signal(SIGTERM, SIG_IGN);
    signal(SIGHUP, SIG_IGN);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    return prctl(PR_SET_PDEATHSIG, SIGKILL) == 0;
}

/* mpiexec and srun set handlers of their own, and end their ranks on any of those three signals. So
 * they leave the group, and SIGHUP is kept for that purpose. */
static bool shield_starter(void)
{
    signal(SIGHUP, SIG_DFL);
    sigset_t stops;
    sigemptyset(&stops);
    sigaddset(&stops, SIGINT);
    sigaddset(&stops, SIGTERM);
    sigprocmask(SIG_SETMASK, &stops, NULL);
    int nothing = open("/dev/null", O_RDONLY);
    return nothing >= 0 && dup2(nothing, STDIN_FILENO) >= 0 && setpgid(0, 0) == 0 &&
           prctl(PR_SET_PDEATHSIG, SIGHUP) == 0;
}

/* Between fork and exec, so only async-signal-safe calls. */
static _Noreturn void become(const Command *command, Starter starter, pid_t parent, int log,
                             const cpu_set_t *cpus)
{
    if (CPU_COUNT(cpus) > 0)
        sched_setaffinity(0, sizeof *cpus, cpus);
    if (dup2(log, STDOUT_FILENO) >= 0 && dup2(log, STDERR_FILENO) >= 0 &&
        (starter == START_DIRECTLY ? shield_actor() : shield_starter()) && getppid() == parent)
        execve(command->program, command->words.items, command->environment.items);
    _exit(127);
}

void launcher_prepare(void)
{
    struct sigaction old; /* While it is ignored, exits cannot be waited for. */
    if (sigaction(SIGCHLD, NULL, &old) == 0 && old.sa_handler == SIG_IGN)
        signal(SIGCHLD, SIG_DFL);
}

Path rank_log(const char *logs, int rank)
{
    Path path;
    if (rank)
        snprintf(path.text, sizeof path.text, "%s.rank%d.log", logs, rank);
    else
        snprintf(path.text, sizeof path.text, "%s.log", logs);
    return path;
}

Path starter_log(const char *logs, Starter starter)
{
    Path path;
    snprintf(path.text, sizeof path.text, "%s.%s.log", logs, starter_name(starter));
    return path;
}

int log_open(const char *path, Error *err)
{
    int log = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (log < 0)
        error_set(err, "cannot write %s: %s", path, strerror(errno));
    return log;
}

static Status start_child(Crew *crew, const Starters *starters, const StartOrder *order, int log,
                          Error *err)
{
    int rank = crew->n_children;
    if (order->logs) {
        Path path = crew->starter == START_DIRECTLY ? rank_log(order->logs, rank)
                                                    : starter_log(order->logs, crew->starter);
        if ((log = log_open(path.text, err)) < 0)
            return FAILED;
    }
    Command command = starters_command(starters, order, rank);
    cpu_set_t cpus = all_places();
    pid_t parent = getpid(), pid = fork();
    if (pid == 0)
        become(&command, crew->starter, parent, log, &cpus);
    Status status =
        pid > 0 ? OK
                : failure(err, "cannot start the %s: %s", role_name(order->role), strerror(errno));
    if (pid > 0)
        crew->children[crew->n_children++] = (Child){.pid = pid, .running = true};
    if (order->logs)
        close(log);
    command_free(&command);
    return status;
}

Status crew_start(Crew *crew, const Starters *starters, const StartOrder *order, int log,
                  Error *err)
{
    int n = order->starter == START_DIRECTLY ? order->n_ranks : 1;
    Child *earlier = crew->children;
    *crew = (Crew){.starter = order->starter};
    crew->children = NEW(Child, n);
    free(earlier);
    while (crew->n_children < n)
        TRY(start_child(crew, starters, order, log, err));
    return OK;
}

static bool has_ended(Child *child)
{
    if (child->running && waitpid(child->pid, &child->wait_status, WNOHANG) == child->pid)
        child->running = false;
    return !child->running;
}

int crew_first_ended(Crew *crew)
{
    for (int i = 0; i < crew->n_children; i++)
        if (has_ended(&crew->children[i]))
            return i;
    return -1;
}

bool crew_has_ended(Crew *crew)
{
    bool all = true;
    for (int i = 0; i < crew->n_children; i++)
        all &= has_ended(&crew->children[i]);
    return all;
}

void crew_kill(Crew *crew, bool force)
{
    for (Child *child = crew->children; child < crew->children + crew->n_children; child++) {
        if (child->running && (force || crew->starter == START_DIRECTLY)) {
            kill(child->pid, SIGKILL);
        } else if (child->running &&
                   !crew->was_told) { /* A second signal cuts its tidying short. */
            kill(child->pid, SIGHUP);
            kill(child->pid, SIGCONT);
        }
    }
    crew->was_told = true;
}

static bool ends_by(Crew *crew, double deadline)
{
    while (!crew_has_ended(crew) && clock_seconds() < deadline)
        usleep(1000);
    return crew_has_ended(crew);
}

void crew_finish(Crew *crew, double deadline)
{
    if (ends_by(crew, deadline))
        return;
    crew_kill(crew, false);
    if (ends_by(crew, clock_seconds() + STARTER_SECONDS))
        return;
    crew_kill(crew, true);
    for (Child *child = crew->children; child < crew->children + crew->n_children; child++) {
        while (child->running && waitpid(child->pid, &child->wait_status, 0) < 0 && errno == EINTR)
            ;
        child->running = false;
    }
}

char *describe_end(int wait_status)
{
    if (!WIFSIGNALED(wait_status))
        return string_format("exited with status %d", WEXITSTATUS(wait_status));
    int signal_number = WTERMSIG(wait_status);
    return string_format("was killed by signal %d (%s)%s", signal_number, strsignal(signal_number),
                         signal_number == SIGKILL ? ", perhaps for lack of memory" : "");
}
