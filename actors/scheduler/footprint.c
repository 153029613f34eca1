#include "actors/scheduler/footprint.h"

#include <stdlib.h>
#include <unistd.h>

#include "actors/roles/actor.h"
#include "base/log.h"

static double machine_bytes(void)
{
    double bytes = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
    Text limit;
    Error absent;
    if (file_read("/sys/fs/cgroup/memory.max", 256, &limit, &absent) != OK)
        return bytes;
    double allowed = strtod(limit.data, NULL); /* 0 for "max". */
    text_free(&limit);
    return allowed > 0 ? MIN(allowed, bytes) : bytes;
}

/* The generator's copy is the one that the policy publishes. */
static int weight_copies(const Config *config, Role role)
{
    if (role != POLICY && role != CRITIC)
        return 1;
    return role_trainer(config, role)->optimizer.name == OPTIMIZER_ADAMW ? 4 : 2;
}

static Status add_role(double *bytes, Device *shapes, const RunInputs *inputs, const Config *config,
                       Role role, Error *err)
{
    Model *model;
    TRY(model_create(&model, shapes, inputs->folders[role].text, role_model_use(role), err));
    *bytes += (double)tensor_bytes(model->weights) * weight_copies(config, role);
    model_destroy(model);
    return OK;
}

Status footprint_check(const RunInputs *inputs, const Config *config, Error *err)
{
    const Kernels *kernels;
    TRY(cpu_kernels(&kernels, err));
    Device *shapes = device_create_shapes(kernels, F32);
    double bytes = 0;
    Status status = OK;
    for (Role role = 0; role < N_ROLES && status == OK; role++)
        if (inputs->shapes[role].family)
            status = add_role(&bytes, shapes, inputs, config, role, err);
    device_destroy(shapes);
    TRY(status);
    if (bytes <= machine_bytes())
        return OK;
    return bad_input(err,
                     "weights, gradients and optimizer state need %.1f GB, and this machine has "
                     "%.1f GB; choose a smaller model than %s, or optimizer.name=sgd",
                     bytes / 1e9, machine_bytes() / 1e9, config->policy.model.name);
}

void footprint_warn_of_plan(double planned_bytes)
{
    if (planned_bytes > machine_bytes())
        log_warning("at worst the actors need %.1f GB, and this machine has %.1f GB; lower "
                    "micro_batch_tokens, data.max_length or generator.cache_tokens",
                    planned_bytes / 1e9, machine_bytes() / 1e9);
}
