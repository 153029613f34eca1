#include "actors/scheduler/loading.h"

#include <stdlib.h>
#include <string.h>

static const double RESEND_SECONDS = 5;

static Needs needs_of(const Plan *plan, Role role)
{
    int gpu = plan_gpu(plan, role), threads = role_placement(&plan->config, role)->threads;
    if (gpu < 0)
        return (Needs){.cores = !plan->actors[role].has_model ? 0
                                : threads                     ? threads
                                                              : available_cores()};
    return (Needs){
        .on_gpu = true,
        .gpu = gpu,
        .room = plan_actor_room(plan, role),
        .moved = plan->actors[role].memory.state,
        .shared_room = machine_gpu_budget(plan->machine, gpu) - plan_gpu_resident(plan, gpu),
    };
}

static Status launch_actors(Run *run, const Plan *plan, Text config_yaml, Error *err)
{
    for (Role role = 0; role < N_ROLES; role++) {
        if (!plan->actors[role].runs)
            continue;
        const ActorPlan *planned = &plan->actors[role];
        char *folder = run->inputs.folders[role].text;
        TRY(cluster_launch(run->cluster, role, needs_of(plan, role), err));
        Message request = {.type = MESSAGE_LOAD,
                           .config = config_yaml,
                           .folder = {folder, strlen(folder)},
                           .max_length = planned->max_length,
                           .unit_samples = planned->unit_samples,
                           .backward = plan->purpose == FOR_TRAINING,
                           .by_text = run->inputs.reward_by_text,
                           .planned_bytes =
                               (int64_t)(planned->memory.state + planned->memory.working)};
        cluster_submit(run->cluster, (Call){role, request});
    }
    return cluster_wait(run->cluster, err);
}

Status load_actors(Run *run, const Plan *plan, const char *log_folder, Error *err)
{
    const Config *config = run->config;
    DispatchLimits limits = {available_cores(), config->cluster.heartbeat_timeout,
                             config->cluster.stall_timeout, RESEND_SECONDS};
    TRY(cluster_create(&run->cluster, limits, log_folder, err));
    char *yaml = config_dump(config);
    Status status = launch_actors(run, plan, (Text){yaml, strlen(yaml)}, err);
    free(yaml);
    return status;
}
