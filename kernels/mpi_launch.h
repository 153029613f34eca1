/* How to start ranks for the MPI that this build uses. */
#pragma once

#include "base/error.h"

typedef struct {
    const char *version;
    const char *mpiexec; /* Needs no option but `-n`. */
    /* NAME=VALUE for mpiexec, each unless the user has set NAME. Ends with NULL. */
    const char *const *environment;
    const char *srun_plugin; /* For `srun --mpi=`. */
} MpiLaunch;

/* Does not start MPI. BAD_INPUT says what to install. */
Status mpi_launch_find(const MpiLaunch **out, Error *err);
