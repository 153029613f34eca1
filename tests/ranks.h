/* For ranks_*.c, programs that ctest runs under mpiexec, once for each number on their lines
 * "Ranks:" and "Emulated ranks:". The latter get the argument fp32 or bf16, an emulated GPU each,
 * and NCCL. Every rank runs every test; the first failure ends them all. */
#pragma once

#include "kernels/collectives.h"
#include "kernels/device.h"
#include "tests/unit.h"

typedef struct {
    int rank, size;
    const Kernels *kernels;
    DType dtype;
    const Collectives *collectives;
    bool on_gpu;
} Ranks;

extern Ranks ranks;

void ranks_start(int argc, char **argv);
int ranks_end(int failures); /* Gives the exit status. */

Device *ranks_device(void);
WorldSpec ranks_spec(void); /* Every rank calls it, before each join. */
