/* A replica's processes, as children of this one. They end with the thread that started them. */
#pragma once

#include <sys/types.h>

#include "actors/cluster/starters.h"
#include "base/files.h"

typedef struct {
    pid_t pid;
    bool running;
    int wait_status; /* Once it has ended. */
} Child;

/* One child for each rank, or else the one program that starts them all. {0} has ended. */
typedef struct {
    Starter starter;
    Child *children;
    int n_children;
    bool was_told; /* To end its ranks. */
} Crew;

void launcher_prepare(void); /* Makes sure that children can be waited for. */
/* If the order names no logs, all output goes to the descriptor `log`. */
Status crew_start(Crew *crew, const Starters *starters, const StartOrder *order, int log,
                  Error *err);
int crew_first_ended(Crew *crew); /* The child's number, or -1 if all are running. */
bool crew_has_ended(Crew *crew);
/* Unless forced, a starter gets to kill its ranks and tidy up. Safe to repeat. */
void crew_kill(Crew *crew, bool force);
/* Kills what is still running at `deadline`, a clock_seconds() time, and waits for it. */
void crew_finish(Crew *crew, double deadline);

enum { STARTER_SECONDS = 5 }; /* That a starter has for ending its ranks. */

Path rank_log(const char *logs, int rank);
Path starter_log(const char *logs, Starter starter);
int log_open(const char *path, Error *err); /* For appending. -1 after a failure. */
/* "was killed by signal 9 (Killed)", and so on. The caller frees it. */
char *describe_end(int wait_status);
