/* What goes wrong between two ranks; test_collectives.py runs it and judges the outcome. MISHAP
 * names the case. Rank 0 prints how its world ended, and how often progress rose meanwhile. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/text.h"
#include "tests/ranks.h"

static const Collectives *table;
static Device *device;
static World *world;
static Channel *all;

static bool is(const char *mishap)
{
    return string_is(getenv("MISHAP"), mishap);
}

static Status join(Error *err)
{
    WorldSpec spec = ranks_spec();
    spec.timeout = is("stopped") || is("absent") ? 1 : spec.timeout;
    spec.size += is("other size");
    if (is("absent") && ranks.rank == 1)
        raise(SIGSTOP);
    TRY(table->join(&world, device, &spec, err));
    return table->split(world, &all, 0, err);
}

static Status meet_mishap(Tensor x, Error *err)
{
    TRY(join(err));
    if (is("stopped") && ranks.rank == 1)
        raise(SIGSTOP);
    float host[100] = {0};
    if (is("host pointer"))
        x.data = host;
    if (is("other length"))
        x.size -= 2 * (size_t)ranks.rank;
    Transfer transfer = table->all_reduce(all, x);
    uint64_t before = kernel_launches;
    table->wait(world, transfer);
    device->kernels->download(device, host, x);
    table->wait(world, table->all_reduce(all, x));
    Status status = table->finish(world, err);
    printf("progress %d\n", (int)(kernel_launches - before));
    return status;
}

/* Rank 1 never starts MPI, which ranks_start would. */
static int join_alone(void)
{
    if (string_is(getenv("PMI_RANK"), "1") || string_is(getenv("OMPI_COMM_WORLD_RANK"), "1"))
        raise(SIGSTOP);
    Error err;
    assert_ok(collectives_find(&table, &portable_kernels, &err));
    if (table->join(&world, NULL, &(WorldSpec){0, 2, .timeout = 1}, &err))
        fprintf(stderr, "rank 0: %s\n", err.message);
    return 1;
}

int main(int argc, char **argv)
{
    if (is("never started"))
        return join_alone();
    ranks_start(argc, argv);
    table = ranks.collectives;
    Error err;
    DeviceSpec spec = {ranks.kernels, F32, 1, .gpu = is("one GPU") ? 0 : ranks.rank};
    assert_ok(device_open(&device, spec, &err));
    Tensor x = tensor_shape(F32, 1, 100);
    assert_ok(device_allocate(device, &x, &err));
    Status status = meet_mishap(x, &err);
    if (world)
        table->leave(world);
    device_release(device, &x);
    device_destroy(device);
    fprintf(stderr, "rank %d: %s\n", ranks.rank, status ? err.message : "all is well");
    /* Status 0 takes the longer way out, which waits for the other rank. */
    return status && !is("stopped") ? 1 : 0;
}
