/* A user's program on three pipes, in a process group of its own, so that Ctrl-C leaves it to
 * finish the step and its children end with it. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "base/error.h"

/* {0} is not running. */
typedef struct {
    pid_t pid;
    int pipes[3]; /* Our ends of its standard streams; none blocks. */
    pid_t guard;  /* Kills the group once `lifeline` closes; 0 if none could start. */
    int lifeline;
} PipedProcess;

/* Searches PATH, and uses no shell. The process is killed when the calling thread ends. */
Status process_start(PipedProcess *out, char *const *argv, Error *err);
bool process_has_ended(const PipedProcess *process);
/* Kills the group, closes the pipes, and returns the status as waitpid gives it. */
int process_end(PipedProcess *process);
