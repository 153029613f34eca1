/* Times the collectives on the CPU: mpiexec -n 2 build/collectives_speed [MEGABYTES] */
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "base/log.h"
#include "kernels/collectives.h"
#include "kernels/device.h"

typedef struct {
    const Collectives *table;
    WorldSpec spec;
    World *world;
    Channel *all;
    Tensor whole;
} Bench;

static int launcher_number(const char *mpich, const char *open_mpi, int alone)
{
    const char *text = getenv(mpich) ? getenv(mpich) : getenv(open_mpi);
    return text ? (int)strtol(text, NULL, 10) : alone;
}

static Status time_one(const Bench *b, int kind, Error *err)
{
    static const char *const names[] = {"all_reduce", "reduce_scatter", "all_gather"};
    size_t size = b->whole.size / (size_t)b->spec.size;
    Tensor part = tensor_run(b->whole, size * (size_t)b->spec.rank, size);
    double best = 1e9;
    for (int i = 0; i < 7; i++) {
        b->table->wait(b->world, b->table->all_reduce(b->all, tensor_run(b->whole, 0, 1)));
        double start = clock_seconds();
        if (kind == 0)
            b->table->all_reduce(b->all, b->whole);
        else if (kind == 1)
            b->table->reduce_scatter(b->all, part, b->whole);
        else
            b->table->all_gather(b->all, b->whole, part);
        TRY(b->table->finish(b->world, err));
        double seconds = clock_seconds() - start;
        best = MIN(best, seconds);
    }
    if (b->spec.rank == 0)
        printf("%-14s %9.3f ms %6.2f GB/s\n", names[kind], 1e3 * best,
               (double)tensor_bytes(b->whole) / best / 1e9);
    return OK;
}

static Status run(Device *device, double megabytes, Error *err)
{
    Bench b = {.spec = {launcher_number("PMI_RANK", "OMPI_COMM_WORLD_RANK", 0),
                        launcher_number("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", 1), .timeout = 60}};
    TRY(collectives_find(&b.table, device->kernels, err));
    TRY(b.table->join(&b.world, device, &b.spec, err));
    TRY(b.table->split(b.world, &b.all, 0, err));
    b.whole.size = ROUND_UP((size_t)(megabytes * 1e6 / sizeof(float)), (size_t)b.spec.size);
    TRY(device_allocate(device, &b.whole, err));
    LAUNCH(device, zero, b.whole);
    for (int kind = 0; kind < 3; kind++)
        TRY(time_one(&b, kind, err));
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    if (b.spec.rank == 0)
        printf("%s, %d ranks, best of 7, in place; peak memory %.0f MB\n", b.table->name,
               b.spec.size, (double)usage.ru_maxrss * 1024 / 1e6);
    b.table->leave(b.world);
    device_release(device, &b.whole);
    return OK;
}

int main(int argc, char **argv)
{
    Error err;
    double megabytes = argc > 1 ? strtod(argv[1], NULL) : 300;
    Device *device = device_create(&portable_kernels, 1);
    Status status = megabytes >= 1e-3 && megabytes < 1e6
                        ? run(device, megabytes, &err)
                        : bad_input(&err, "give a size in megabytes, at least 0.001");
    device_destroy(device);
    if (status)
        log_error("%s", err.message);
    return (int)status;
}
