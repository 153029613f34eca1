/* What starts each role's ranks, and the command that it is given. */
#pragma once

#include "actors/placement/plan.h"
#include "kernels/mpi_launch.h"

typedef enum { START_DIRECTLY, START_BY_MPIEXEC, START_BY_SRUN, START_BY_HAND } Starter;

const char *starter_name(Starter starter); /* Of the two programs. */
Starter starter_of(const Plan *plan, Role role);
bool role_is_on_gpus(const Plan *plan, Role role);

typedef struct {
    const MpiLaunch *mpi; /* NULL unless a role needs it. */
    Path mpiexec, srun;
    StringList nodes; /* Of the Slurm allocation. */
} Starters;

/* Refuses a plan that could not be started, and starts nothing. Free *out even after a failure. */
Status starters_find(Starters *out, const Plan *plan, Error *err);
void starters_free(Starters *starters);
bool starters_leave_host(const Starters *starters); /* Whether ranks may land on another. */
const char *starters_mpiexec_name(const Starters *starters); /* For the user to type. */

typedef struct {
    Starter starter;
    Role role;
    int n_ranks;
    const int *nodes; /* Of each rank. */
    bool on_gpus;
    uint64_t launch;
    const char *logs; /* The log files' path, without their endings. May be NULL. */
    const char *local_address;
    const char *address, *key_file; /* For other hosts; may be NULL. */
} StartOrder;

/* The lists end with a NULL, which they do not count. */
typedef struct {
    const char *program;
    StringList words, environment;
} Command;

/* `rank` matters only if it is started directly. */
Command starters_command(const Starters *starters, const StartOrder *order, int rank);
void command_free(Command *command);
