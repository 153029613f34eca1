/* The policy and the critic: the two roles whose weights change. */
#include <stdlib.h>

#include "actors/roles/weight_sync.h"
#include "engines/models/weights.h"

static Status load(Actor *actor, Message *request, Message *reply UNUSED, Error *err)
{
    actor->source = opendir(actor->folder);
    TRY(actor_take_memory(actor, request, err));
    TRY(actor_fill_model(actor, err));
    if (actor->optimizer)
        optimizer_start_average(actor->optimizer);
    return OK;
}

static Status loss(Actor *actor, Message *request, Message *reply, Error *err)
{
    TRY(actor_check_version(actor, request, err));
    return runner_loss(actor->runner, &request->batch, &request->loss, request->backward,
                       actor->version, &reply->stats, err);
}

static Status step(Actor *actor, Message *request, Message *reply, Error *err)
{
    TRY(actor_check_version(actor, request, err));
    if (!actor->optimizer)
        return failure(err, "asked to update, but was loaded only to evaluate");
    float scale_before = actor->model->loss_scale;
    const TrainerConfig *trainer = role_trainer(&actor->config, actor->role);
    reply->grad_norm = optimizer_step_with(actor->optimizer, request->lr_scale * trainer->lr,
                                           request->lr_scale * trainer_lr(trainer));
    if (request->ends_step)
        optimizer_update_average(actor->optimizer);
    reply->loss_scale = actor->device->dtype == F16 ? actor->model->loss_scale : 0;
    reply->rescaled = actor->model->loss_scale < scale_before;
    actor->version++;
    return OK;
}

static Status publish(Actor *actor, Message *request, Message *reply, Error *err)
{
    TRY(actor_check_version(actor, request, err));
    return sync_publish(actor, &reply->weights, err);
}

/* A base in a folder is named by its full path, so that the adapter works from anywhere. */
static Status save_adapter(const Actor *actor, const char *source, const char *folder, Error *err)
{
    if (!actor->model->lora.rank)
        return failure(err, "asked to save an adapter, but has none");
    const ModelSource *base = role_model(&actor->config, actor->role);
    char *path = is_folder(base->name) ? realpath(source, NULL) : NULL;
    Status status = weights_export_adapter(actor->model, source, path ? path : base->name,
                                           base->revision, folder, err);
    free(path);
    return status;
}

static Status save_average(const Actor *actor, const char *source, const char *folder, Error *err)
{
    if (!actor->optimizer || !optimizer_average(actor->optimizer).size)
        return failure(err, "asked to save a moving average, but keeps none");
    Model average = model_with_values(actor->model, optimizer_average(actor->optimizer));
    return weights_export(&average, source, folder, err);
}

static Status save(Actor *actor, Message *request, Message *reply UNUSED, Error *err)
{
    TRY(actor_check_version(actor, request, err));
    if (!request->folder.length)
        return failure(err, "asked to save, but not where");
    char held[32];
    snprintf(held, sizeof held, "/proc/self/fd/%d", actor->source ? dirfd(actor->source) : -1);
    const char *source = actor->source ? held : actor->folder, *folder = request->folder.data;
    if (request->saved == SAVE_ADAPTER)
        return save_adapter(actor, source, folder, err);
    if (request->saved == SAVE_AVERAGE)
        return save_average(actor, source, folder, err);
    return weights_export(actor->model, source, folder, err);
}

#define TRAINER_HANDLERS                                                               \
    [MESSAGE_LOAD] = load, [MESSAGE_READ_OUT] = actor_read_out, [MESSAGE_LOSS] = loss, \
    [MESSAGE_STEP] = step, [MESSAGE_SAVE] = save

const Handlers policy_handlers = {TRAINER_HANDLERS, [MESSAGE_PUBLISH] = publish};
const Handlers critic_handlers = {TRAINER_HANDLERS};
