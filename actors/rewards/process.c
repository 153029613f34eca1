#include "actors/rewards/process.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

/* The three streams, and one on which the child says why it could not become the program. */
enum { EXCUSE = 3, N_PIPES };

/* Between fork and exec, so only async-signal-safe calls. */
static _Noreturn void become(char *const *argv, pid_t parent, const int *ends)
{
    sigset_t none;
    sigemptyset(&none);
    signal(SIGPIPE, SIG_DFL);
    if (setpgid(0, 0) == 0 && prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent &&
        dup2(ends[0], 0) >= 0 && dup2(ends[1], 1) >= 0 && dup2(ends[2], 2) >= 0 &&
        sigprocmask(SIG_SETMASK, &none, NULL) == 0)
        execvp(argv[0], argv);
    UNUSED ssize_t written = write(ends[EXCUSE], &errno, sizeof errno);
    _exit(127);
}

/* The kernel kills only our own child when we die. A shell in its group waits for a pipe that only
 * we hold to close, and then kills the group. */
static void start_guard(PipedProcess *process)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return;
    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_adddup2(&files, ends[0], STDIN_FILENO);
    posix_spawnattr_t group;
    posix_spawnattr_init(&group);
    posix_spawnattr_setflags(&group, POSIX_SPAWN_SETPGROUP);
    posix_spawnattr_setpgroup(&group, process->pid);
    char *argv[] = {"sh", "-c", "read -r line; kill -s KILL 0", NULL};
    if (posix_spawn(&process->guard, "/bin/sh", &files, &group, argv, (char *[]){NULL}) == 0) {
        process->lifeline = ends[1];
    } else {
        process->guard = 0;
        close(ends[1]);
    }
    close(ends[0]);
    posix_spawnattr_destroy(&group);
    posix_spawn_file_actions_destroy(&files);
}

Status process_start(PipedProcess *out, char *const *argv, Error *err)
{
    int ours[N_PIPES] = {-1, -1, -1, -1}, theirs[N_PIPES], n = 0;
    for (int ends[2]; n < N_PIPES && pipe2(ends, O_CLOEXEC) == 0; n++) {
        ours[n] = ends[n == STDIN_FILENO];
        theirs[n] = ends[n != STDIN_FILENO];
    }
    pid_t parent = getpid(), pid = n == N_PIPES ? fork() : -1;
    if (pid == 0)
        become(argv, parent, theirs);
    int cause = errno;
    for (int i = 0; i < n; i++)
        close(theirs[i]);
    bool started = pid > 0 && read(ours[EXCUSE], &cause, sizeof cause) == 0;
    close(ours[EXCUSE]);
    *out = (PipedProcess){pid, {ours[0], ours[1], ours[2]}};
    if (!started) {
        process_end(out);
        return failure(err, "cannot start %s: %s%s", argv[0], strerror(cause),
                       strchr(argv[0], ' ') ? "; give a program and its arguments as a list" : "");
    }
    for (int i = 0; i < EXCUSE; i++)
        fcntl(ours[i], F_SETFL, O_NONBLOCK);
    start_guard(out);
    return OK;
}

/* Does not reap it, so that its group's id cannot pass to another before process_end. */
bool process_has_ended(const PipedProcess *process)
{
    siginfo_t info = {0};
    return waitid(P_PID, (id_t)process->pid, &info, WEXITED | WNOHANG | WNOWAIT) != 0 ||
           info.si_pid != 0;
}

int process_end(PipedProcess *process)
{
    int status = 0;
    if (process->pid > 0) {
        kill(-process->pid, SIGKILL);
        kill(process->pid, SIGKILL);
        waitpid(process->pid, &status, 0);
    }
    if (process->guard) {
        close(process->lifeline);
        waitpid(process->guard, NULL, 0);
    }
    for (int i = 0; i < EXCUSE; i++)
        if (process->pipes[i] >= 0)
            close(process->pipes[i]);
    *process = (PipedProcess){0};
    return status;
}
