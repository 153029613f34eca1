#include "actors/cluster/launcher.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/log.h"
#include "kernels/device.h"

/* Between fork and exec, so only async-signal-safe calls. */
static _Noreturn void become_actor(char *const *argv, pid_t parent, int log, const cpu_set_t *cpus)
{
    /* A terminal or a batch system signals the whole group; the scheduler decides how to stop. */
    signal(SIGINT, SIG_IGN);
    signal(SIGTERM, SIG_IGN);
    signal(SIGHUP, SIG_IGN);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    if (CPU_COUNT(cpus) > 0)
        sched_setaffinity(0, sizeof *cpus, cpus);
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent &&
        dup2(log, STDOUT_FILENO) >= 0 && dup2(log, STDERR_FILENO) >= 0)
        execv("/proc/self/exe", argv);
    _exit(127);
}

void launcher_prepare(void)
{
    signal(SIGCHLD, SIG_DFL); /* If inherited as ignored, exits could not be waited for. */
    /* OpenMP's idle threads spin for milliseconds by default, on the cores that the next actor, or
     * their own descheduled partner, needs. These bound that in GCC's and LLVM's runtime. */
    setenv("GOMP_SPINCOUNT", "4000", false);
    setenv("KMP_BLOCKTIME", "1", false);
}

Status child_start(Child *out, Role role, const char *address, int log, Error *err)
{
    const char *argv[] = {"troupe", "actor", role_name(role), "--join", address, NULL};
    cpu_set_t cpus = all_places();
    pid_t parent = getpid(), pid = fork();
    if (pid == 0)
        become_actor((char *const *)argv, parent, log, &cpus);
    Status status =
        pid > 0 ? OK : failure(err, "cannot start the %s: %s", role_name(role), strerror(errno));
    *out = (Child){.pid = pid, .running = pid > 0};
    return status;
}

bool child_has_ended(Child *child)
{
    if (child->running && waitpid(child->pid, &child->wait_status, WNOHANG) == child->pid)
        child->running = false;
    return !child->running;
}

void child_finish(Child *child, double deadline)
{
    while (!child_has_ended(child) && clock_seconds() < deadline)
        usleep(1000);
    if (!child->running)
        return;
    kill(child->pid, SIGKILL);
    while (waitpid(child->pid, &child->wait_status, 0) < 0 && errno == EINTR)
        ;
    child->running = false;
}

char *child_describe_end(const Child *child)
{
    if (!WIFSIGNALED(child->wait_status))
        return string_format("exited with status %d", WEXITSTATUS(child->wait_status));
    int signal_number = WTERMSIG(child->wait_status);
    return string_format("was killed by signal %d (%s)%s", signal_number, strsignal(signal_number),
                         signal_number == SIGKILL ? ", perhaps for lack of memory" : "");
}
