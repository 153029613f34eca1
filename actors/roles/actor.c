#include "actors/roles/actor.h"

#include <stdlib.h>

#include "actors/roles/hardware.h"
#include "base/log.h"
#include "engines/models/weights.h"

const Placement *role_placement(const Config *c, Role role)
{
    const Placement *placements[] = {&c->policy.placement, &c->reference.placement,
                                     &c->reward.placement, &c->critic.placement,
                                     &c->generator.placement};
    return placements[role];
}

const ModelSource *role_model(const Config *c, Role role)
{
    const ModelSource *sources[] = {&c->policy.model, &c->reference.model, &c->reward.model,
                                    &c->critic.model, &c->policy.model};
    return sources[role];
}

const TrainerConfig *role_trainer(const Config *c, Role role)
{
    return role == POLICY ? &c->policy : &c->critic;
}

ModelUse role_model_use(Role role)
{
    return role == REWARD   ? USE_AS_CLASSIFIER
           : role == CRITIC ? USE_AS_CRITIC
                            : USE_AS_LANGUAGE_MODEL;
}

Status actor_create_model(Actor *actor, Error *err)
{
    Placement placement = *role_placement(&actor->config, actor->role);
    TRY(hardware_settle(&placement, "", err));
    TRY(hardware_open(&actor->device, &placement, err));
    log_info("%s: %s kernels on %d threads", actor->folder, actor->device->kernels->name,
             actor->device->threads);
    return model_create(&actor->model, actor->device, actor->folder, role_model_use(actor->role),
                        err);
}

Status actor_fill_model(Actor *actor, Error *err)
{
    bool trains = actor->role == POLICY || actor->role == CRITIC;
    TRY(trains ? model_allocate_trainable(actor->model, err) : model_allocate(actor->model, err));
    if (role_model(&actor->config, actor->role)->init == INIT_PRETRAINED)
        return weights_load(actor->model, actor->folder, err);
    weights_randomize(actor->model, (uint64_t)actor->config.seed);
    return OK;
}

Status actor_create_runner(Actor *actor, const Message *load, Error *err)
{
    RunnerLimits limits = {
        .micro_batch_tokens = role_placement(&actor->config, actor->role)->micro_batch_tokens,
        .max_length = load->max_length,
        .unit_samples = load->unit_samples,
        .trains = actor->optimizer != NULL,
        .recomputes = actor->optimizer && role_trainer(&actor->config, actor->role)->recompute,
    };
    return runner_create(&actor->runner, actor->model, limits, err);
}

Status actor_check_version(const Actor *actor, const Message *request, Error *err)
{
    if (request->version == actor->version)
        return OK;
    return failure(err, "asked for weights of version %lld, but holds version %lld",
                   (long long)request->version, (long long)actor->version);
}

Status actor_read_out(Actor *actor, Message *request, Message *reply, Error *err)
{
    TRY(actor_check_version(actor, request, err));
    reply->parts = PART_COLUMN(request->column);
    return runner_score_tokens(actor->runner, &request->batch, request->temperature,
                               request->column, err);
}

static Status load(Actor *actor, Handler handler, Message *request, Message *reply, Error *err)
{
    TRY(config_parse(&actor->config, request->config.data ? request->config.data : "", err));
    actor->folder = string_copy(request->folder.data ? request->folder.data : "");
    TRY(handler(actor, request, reply, err));
    actor->loaded = true;
    if (actor->model) {
        reply->parameters = model_parameter_count(actor->model);
        /* The policy will make the copy that the generator maps; it counts as the generator's. */
        size_t borrowed = actor->model->owns_weights ? 0 : tensor_bytes(actor->model->weights);
        reply->bytes = (int64_t)(actor->device->allocated + borrowed);
        log_info("%lld parameters; %.3f GB planned", (long long)reply->parameters,
                 (double)reply->bytes / 1e9);
    }
    return OK;
}

static double flops_so_far(const Actor *actor)
{
    return actor->runner      ? runner_flops(actor->runner)
           : actor->generator ? generator_flops(actor->generator)
                              : 0;
}

static Status answer(Actor *actor, Message *request, Message *reply, Error *err)
{
    static const Handler *const roles[] = {policy_handlers, reference_handlers, reward_handlers,
                                           critic_handlers, generator_handlers};
    Handler handler = roles[actor->role][request->type];
    bool loading = request->type == MESSAGE_LOAD;
    if (!handler || (loading ? actor->folder != NULL : !actor->loaded))
        return failure(err, "cannot serve a request of type %d now", request->type);
    return loading ? load(actor, handler, request, reply, err)
                   : handler(actor, request, reply, err);
}

void actor_handle(Actor *actor, Message *request, Message *reply)
{
    Error err;
    double flops_before = flops_so_far(actor);
    *reply = (Message){.type = MESSAGE_REPLY, .ticket = request->ticket};
    reply->status = answer(actor, request, reply, &err);
    /* A kernel's failure explains whatever followed from it. */
    if (actor->device && device_finish(actor->device, &err))
        reply->status = FAILED;
    reply->flops = flops_so_far(actor) - flops_before;
    if (reply->status) {
        log_error("%s", err.message);
        text_appendf(&reply->error, "%s", err.message);
    } else if (reply->parts) {
        reply->batch = request->batch;
        request->batch = (Batch){0};
    }
}

void actor_release(Actor *actor)
{
    rule_destroy(actor->rule);
    generator_destroy(actor->generator);
    runner_destroy(actor->runner);
    optimizer_destroy(actor->optimizer);
    tokenizer_destroy(actor->tokenizer);
    model_destroy(actor->model);
    if (actor->device)
        actor->device->kernels->detach(actor->device, &actor->published);
    device_destroy(actor->device);
    if (actor->folder)
        config_free(&actor->config);
    if (actor->source)
        closedir(actor->source);
    free(actor->folder);
}
