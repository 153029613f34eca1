/* The policy and the critic: the two roles whose weights change. */
#include "actors/roles/weight_sync.h"
#include "engines/models/weights.h"

static Status load(Actor *actor, Message *request, Message *reply UNUSED, Error *err)
{
    actor->source = opendir(actor->folder);
    TRY(actor_take_memory(actor, request, err));
    return actor_fill_model(actor, err);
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
    reply->grad_norm = optimizer_step(
        actor->optimizer, request->lr_scale * role_trainer(&actor->config, actor->role)->lr);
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

static Status save(Actor *actor, Message *request, Message *reply UNUSED, Error *err)
{
    TRY(actor_check_version(actor, request, err));
    if (!request->folder.length)
        return failure(err, "asked to save, but not where");
    char held[32];
    snprintf(held, sizeof held, "/proc/self/fd/%d", actor->source ? dirfd(actor->source) : -1);
    return weights_export(actor->model, actor->source ? held : actor->folder, request->folder.data,
                          err);
}

#define TRAINER_HANDLERS                                                               \
    [MESSAGE_LOAD] = load, [MESSAGE_READ_OUT] = actor_read_out, [MESSAGE_LOSS] = loss, \
    [MESSAGE_STEP] = step, [MESSAGE_SAVE] = save

const Handlers policy_handlers = {TRAINER_HANDLERS, [MESSAGE_PUBLISH] = publish};
const Handlers critic_handlers = {TRAINER_HANDLERS};
