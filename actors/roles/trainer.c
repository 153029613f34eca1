/* The policy and the critic: the two roles whose weights change. */
#include "actors/roles/actor.h"
#include "engines/models/weights.h"

static Status load(Actor *actor, Message *request, Message *reply UNUSED, Error *err)
{
    const TrainerConfig *c = role_trainer(&actor->config, actor->role);
    OptimizerSettings settings = {.adam = c->optimizer.name == OPTIMIZER_ADAMW,
                                  .beta1 = c->optimizer.betas[0],
                                  .beta2 = c->optimizer.betas[1],
                                  .eps = c->optimizer.eps,
                                  .weight_decay = c->optimizer.weight_decay,
                                  .max_norm = c->grad_clip};
    actor->source = opendir(actor->folder);
    TRY(actor_create_model(actor, err));
    TRY(actor_fill_model(actor, err));
    TRY(optimizer_create(&actor->optimizer, actor->model, settings, err));
    return actor_create_runner(actor, request, err);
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
    reply->grad_norm = optimizer_step(actor->optimizer, request->lr);
    actor->version++;
    return OK;
}

/* Replaces the version published before, which no request may name any more. */
static Status publish(Actor *actor, Message *request, Message *reply, Error *err)
{
    TRY(actor_check_version(actor, request, err));
    Tensor weights = actor->model->weights;
    if (!actor->published.data)
        TRY(actor->device->kernels->share(actor->device, &actor->published, tensor_bytes(weights),
                                          err));
    LAUNCH(actor->device, copy, tensor_place(weights, actor->published.data, 0), weights);
    LAUNCH(actor->device, checksum, &reply->weights.checksum, weights);
    text_appendf(&reply->weights.address, "%s", actor->published.address.text);
    reply->weights.bytes = (int64_t)actor->published.bytes;
    return OK;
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
