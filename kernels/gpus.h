/* Finding the CUDA module and this host's GPUs. */
#pragma once

#include <limits.h>

#include "kernels/cuda/module.h"

typedef struct {
    const Kernels *kernels; /* NULL if no GPU can be used. */
    const CudaModule *cuda;
    GpuList list;
    Error problem; /* Why not, and what to change. */
    bool expected; /* A driver is there and shows a GPU, or may, so the user should hear why not. */
    char module[PATH_MAX + 1];
} Gpus;

/* Looks once in a process. TROUPE_CUDA_MODULE names another module than the program's own. */
const Gpus *gpus_find(void);
/* Whether TROUPE_RANKS_SHARE_GPU=1 lets an actor's ranks share a GPU, slowly, for tests. */
bool ranks_may_share_gpu(void);
/* The CUDA table's sizes alone, for device_create_shapes on any machine. */
Kernels cuda_shapes(void);
