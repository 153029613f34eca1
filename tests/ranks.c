#include "tests/ranks.h"

#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/files.h"
#include "kernels/gpus.h"

static const double TIMEOUT = 120;

Ranks ranks;

/* MPI carries NCCL's ids, as the scheduler does in a run. */
static const Collectives *mpi;
static World *mpi_world;
static Channel *everyone;

static void must(Status status, const Error *err)
{
    if (status) {
        fprintf(stderr, "rank %d: %s\n", ranks.rank, err->message);
        exit(1);
    }
}

static int launcher_number(const char *mpich, const char *open_mpi, int alone)
{
    const char *text = getenv(mpich) ? getenv(mpich) : getenv(open_mpi);
    return text ? (int)strtol(text, NULL, 10) : alone;
}

static void find_modules(bool on_gpu)
{
    char *program = realpath("/proc/self/exe", NULL), *folder = dirname(program);
    setenv("TROUPE_MPI_MODULE", path_join(folder, "../libtroupe_mpi.so").text, false);
    setenv("TROUPE_CUDA_MODULE", path_join(folder, "libtroupe_cuda_emulated.so").text, true);
    setenv("TROUPE_EMULATOR_GPUS", "16", true);
    free(program);
    Error err;
    must(cpu_kernels(&ranks.kernels, &err), &err);
    must(collectives_find(&mpi, ranks.kernels, &err), &err);
    if (on_gpu && !(ranks.kernels = gpus_find()->kernels))
        must(FAILED, &gpus_find()->problem);
    must(collectives_find(&ranks.collectives, ranks.kernels, &err), &err);
}

void ranks_start(int argc, char **argv)
{
    ranks.rank = launcher_number("PMI_RANK", "OMPI_COMM_WORLD_RANK", 0);
    ranks.size = launcher_number("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", 1);
    ranks.on_gpu = argc > 1;
    ranks.dtype = ranks.on_gpu && string_is(argv[1], "bf16") ? BF16 : F32;
    /* A rank that went on to its next test would leave the others waiting. */
    setenv("CMOCKA_TEST_ABORT", "1", true);
    if (ranks.rank && !freopen("/dev/null", "w", stdout))
        exit(1);
    find_modules(ranks.on_gpu);
    Error err;
    WorldSpec spec = {ranks.rank, ranks.size, .timeout = TIMEOUT};
    must(mpi->join(&mpi_world, NULL, &spec, &err), &err);
    must(mpi->split(mpi_world, &everyone, 0, &err), &err);
}

static void add_up(void *words, size_t bytes)
{
    Error err;
    mpi->all_reduce(everyone, tensor_place(tensor_shape(I32, 1, (int)(bytes / 4)), words, 0));
    must(mpi->finish(mpi_world, &err), &err);
}

int ranks_end(int failures)
{
    add_up(&failures, sizeof failures);
    mpi->leave(mpi_world);
    return failures != 0;
}

Device *ranks_device(void)
{
    Error err;
    Device *device;
    DeviceSpec spec = {ranks.kernels, ranks.dtype, 1, .gpu = ranks.on_gpu ? ranks.rank : 0};
    must(device_open(&device, spec, &err), &err);
    return device;
}

WorldSpec ranks_spec(void)
{
    Error err;
    WorldSpec spec = {ranks.rank, ranks.size, .timeout = TIMEOUT};
    if (ranks.rank == 0)
        must(ranks.collectives->make_id(&spec.id, &err), &err);
    add_up(&spec.id, sizeof spec.id);
    return spec;
}
