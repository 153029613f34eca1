/* Actors as child processes on this host. They die with the thread that started them. */
#pragma once

#include <sys/types.h>

#include "protocol/message.h"

typedef struct {
    pid_t pid;
    bool running;
    int wait_status; /* Once it has ended. */
} Child;

void launcher_prepare(void); /* Changes the environment, so call it before threads read that. */
/* Its output goes to the descriptor `log`. */
Status child_start(Child *out, Role role, const char *address, int log, Error *err);
bool child_has_ended(Child *child);
/* Kills it if it is still running at `deadline`, a clock_seconds() time. */
void child_finish(Child *child, double deadline);
/* "was killed by signal 9 (Killed)", and so on. The caller frees it. */
char *child_describe_end(const Child *child);
