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

static void keep_lent(void *context, Role role, Message *reply)
{
    PublishedWeights *lent = context;
    lent[role] = reply->weights;
    reply->weights = (PublishedWeights){0};
}

static void submit_load(Run *run, const Plan *plan, Role role, Text config_yaml,
                        PublishedWeights *lent)
{
    const ActorPlan *planned = &plan->actors[role];
    char *folder = run->inputs.folders[role].text;
    Message request = {.type = MESSAGE_LOAD,
                       .config = config_yaml,
                       .folder = {folder, strlen(folder)},
                       .max_length = planned->max_length,
                       .unit_samples = planned->unit_samples,
                       .backward = plan->purpose == FOR_TRAINING,
                       .base_use = plan_base_use(plan, role),
                       .weights = lent[plan_lender(plan, role)],
                       .planned_bytes = (int64_t)(planned->memory.state + planned->memory.working)};
    if (role != REWARD || !planned->has_model)
        cluster_submit(run->cluster, (Call){role, request, NULL, keep_lent, lent});
    for (int i = 0; i < run->inputs.n_reward_models && role == REWARD; i++) {
        RewardModel *model = &run->inputs.reward_models[i];
        request.type = i ? MESSAGE_LOAD_FURTHER : MESSAGE_LOAD;
        request.source = model->source;
        request.folder = (Text){model->folder.text, strlen(model->folder.text)};
        request.by_text = model->by_text;
        request.max_length = model->max_length;
        cluster_submit(run->cluster, (Call){role, request, NULL, i ? NULL : keep_lent, lent});
    }
}

/* Those that map another's base load once it is there. */
static Status launch_actors(Run *run, const Plan *plan, Text config_yaml, PublishedWeights *lent,
                            Error *err)
{
    for (Role role = 0; role < N_ROLES; role++)
        if (plan->actors[role].runs)
            TRY(cluster_launch(run->cluster, role, needs_of(plan, role), err));
    for (int borrowing = 0; borrowing <= 1; borrowing++) {
        for (Role role = 0; role < N_ROLES; role++)
            if (plan->actors[role].runs && (plan_lender(plan, role) != role) == borrowing)
                submit_load(run, plan, role, config_yaml, lent);
        TRY(cluster_wait(run->cluster, err));
    }
    return OK;
}

Status load_actors(Run *run, const Plan *plan, const char *log_folder, Error *err)
{
    const Config *config = run->config;
    DispatchLimits limits = {available_cores(), config->cluster.heartbeat_timeout,
                             config->cluster.stall_timeout, RESEND_SECONDS};
    TRY(cluster_create(&run->cluster, limits, log_folder, err));
    if (log_folder && config->logging.trace)
        TRY(cluster_trace(run->cluster, path_join(config->output, "trace.json").text, err));
    char *yaml = config_dump(config);
    PublishedWeights lent[N_ROLES] = {0};
    Status status = launch_actors(run, plan, (Text){yaml, strlen(yaml)}, lent, err);
    for (Role role = 0; role < N_ROLES; role++)
        text_free(&lent[role].address);
    free(yaml);
    return status;
}
