/* What the program and the MPI and NCCL modules, which it loads when it runs, agree on. */
#pragma once

#include <stdatomic.h>

#include "kernels/collectives.h"
#include "kernels/cuda/module.h"
#include "kernels/mpi_launch.h"

/* What a module uses of the program. */
typedef struct {
    atomic_uint_fast64_t *progress; /* Rises when data moves, and not while a rank only waits. */
    const SideStreams *side_streams;
    bool ranks_share_gpu;
} ModuleHost;

typedef struct {
    size_t table_bytes; /* With the version, tells a module of another build. */
    const char *version;
    const Collectives *collectives;
    const MpiLaunch *launch;          /* NULL for NCCL. */
    void (*prepare)(ModuleHost host); /* Called once, before all else. */
} CollectivesModule;

#define COLLECTIVES_MODULE_SYMBOL "troupe_collectives_module"
