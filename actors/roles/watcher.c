#include "actors/roles/watcher.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "actors/roles/address.h"
#include "base/log.h"

static const double REPORT_SECONDS = 3, POLL_SECONDS = 0.1;

static void report(PeerId self, const char *target, const char *key_file, int wait_status)
{
    Transport *transport;
    bool remote;
    Error ignored;
    if (run_connect(&transport, &remote, target, key_file, self, &ignored))
        return;
    transport_send(transport, 0, &(Message){MESSAGE_DIED, .wait_status = wait_status}, &ignored);
    double deadline = clock_seconds() + REPORT_SECONDS;
    while (!transport_wait(transport, -1, POLL_SECONDS).message && !transport_trouble(transport) &&
           clock_seconds() < deadline)
        ;
    transport_flush(transport, POLL_SECONDS);
    transport_close(transport);
}

Status watcher_fork(PeerId self, const char *target, const char *key_file, Error *err)
{
    signal(SIGCHLD, SIG_DFL);
    pid_t watcher = getpid(), child = fork();
    if (child < 0)
        return failure(err, "cannot start a process: %s", strerror(errno));
    if (child == 0)
        return prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == watcher
                   ? OK
                   : failure(err, "the process that started this one has gone");
    signal(SIGINT, SIG_IGN); /* Starters signal both. */
    signal(SIGTERM, SIG_IGN);
    int wait_status = 0;
    while (waitpid(child, &wait_status, 0) < 0 && errno == EINTR)
        ;
    if (wait_status)
        report(self, target, key_file, wait_status);
    _exit(WIFSIGNALED(wait_status) ? 128 + WTERMSIG(wait_status) : WEXITSTATUS(wait_status));
}
