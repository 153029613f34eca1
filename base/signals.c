#include "base/signals.h"

#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

#include "base/error.h"

static atomic_bool requested;

static void on_signal(int signal_number UNUSED)
{
    static const char note[] = "\nstopping after this step; signal again to quit without saving\n";
    requested = true;
    signal(SIGINT, SIG_DFL);
    signal(SIGTERM, SIG_DFL);
    UNUSED ssize_t written = write(STDERR_FILENO, note, sizeof note - 1);
}

void catch_stop_signals(void)
{
    struct sigaction stop = {.sa_handler = on_signal, .sa_flags = SA_RESTART}, hangup;
    sigaction(SIGINT, &stop, NULL);
    sigaction(SIGTERM, &stop, NULL);
    if (sigaction(SIGHUP, NULL, &hangup) == 0 && hangup.sa_handler != SIG_IGN) /* As by nohup. */
        sigaction(SIGHUP, &stop, NULL);
    signal(SIGPIPE, SIG_IGN);
}

void request_stop(void)
{
    requested = true;
}

void forget_stop(void)
{
    requested = false;
}

bool stop_requested(void)
{
    return requested;
}
