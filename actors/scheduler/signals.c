#include "actors/scheduler/signals.h"

#include <signal.h>
#include <unistd.h>

#include "base/error.h"

static volatile sig_atomic_t requested;

static void request_stop(int signal_number UNUSED)
{
    static const char note[] = "\nstopping after this step; signal again to quit without saving\n";
    requested = 1;
    signal(SIGINT, SIG_DFL);
    signal(SIGTERM, SIG_DFL);
    UNUSED ssize_t written = write(STDERR_FILENO, note, sizeof note - 1);
}

void catch_stop_signals(void)
{
    struct sigaction stop = {.sa_handler = request_stop, .sa_flags = SA_RESTART}, hangup;
    sigaction(SIGINT, &stop, NULL);
    sigaction(SIGTERM, &stop, NULL);
    if (sigaction(SIGHUP, NULL, &hangup) == 0 && hangup.sa_handler != SIG_IGN) /* As by nohup. */
        sigaction(SIGHUP, &stop, NULL);
    signal(SIGPIPE, SIG_IGN);
}

bool stop_requested(void)
{
    return requested;
}
