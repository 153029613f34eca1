/* The policy and the critic: the two roles whose weights change. */
#include <stdlib.h>
#include <string.h>

#include "actors/roles/handover.h"
#include "actors/roles/weight_sync.h"
#include "engines/models/weights.h"
#include "engines/store/hub_repo.h"
#include "engines/train/state.h"

static Path role_folder(const Actor *actor, const Message *request)
{
    return path_join(request->checkpoint.data, role_name(actor->role));
}

static Status restore(Actor *actor, const Message *request, Error *err)
{
    Path folder = role_folder(actor, request);
    if (actor->model->base.size)
        TRY(actor_fill_model(actor, err));
    TRY(state_restore(actor->model, actor->optimizer, folder.text, err));
    actor->version = request->version;
    return OK;
}

static Status load(Actor *actor, Message *request, Message *reply UNUSED, Error *err)
{
    actor->source = opendir(actor->folder);
    TRY(actor_take_memory(actor, request, err));
    if (request->checkpoint.length)
        return restore(actor, request, err);
    TRY(actor_fill_model(actor, err));
    if (actor->optimizer)
        optimizer_start_average(actor->optimizer);
    return OK;
}

static double balance_coef(const Actor *actor)
{
    if (actor->role != POLICY)
        return 0;
    double coef = actor->config.policy.balance_coef;
    return coef == FROM_MODEL ? actor->model->shape.experts.balance_coef : coef;
}

static Status loss(Actor *actor, Message *request, Message *reply, Error *err)
{
    TRY(actor_check_version(actor, request, err));
    double share = request->loss.share > 0 ? request->loss.share : 1;
    request->loss.balance_coef = share * balance_coef(actor);
    reply->parts = request->loss.finds_values ? PART_COLUMN(VALUE) : 0;
    TRY(runner_loss(actor->runner, &request->batch, &request->loss, request->backward,
                    actor->version, &reply->stats, err));
    reply->stats.balance *= share;
    return OK;
}

static Status step(Actor *actor, Message *request, Message *reply, Error *err)
{
    TRY(actor_check_version(actor, request, err));
    if (!actor->optimizer)
        return failure(err, "asked to update, but was loaded only to evaluate");
    float scale_before = actor->model->loss_scale;
    const TrainerConfig *trainer = role_trainer(&actor->config, actor->role);
    reply->grad_norm = optimizer_step(actor->optimizer, request->lr_scale * trainer->lr,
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
    return sync_publish_request(actor, request, &reply->weights, err);
}

static Path source_folder(const Actor *actor)
{
    Path source;
    if (actor->source)
        snprintf(source.text, sizeof source.text, "/proc/self/fd/%d", dirfd(actor->source));
    else
        snprintf(source.text, sizeof source.text, "%s", actor->folder);
    return source;
}

/* A base in a folder is named by its full path, so that an adapter works from anywhere. */
static Path base_name(const Actor *actor)
{
    const char *name = role_model(&actor->config, actor->role)->name;
    Path path;
    if (!is_folder(name) || !realpath(source_folder(actor).text, path.text))
        snprintf(path.text, sizeof path.text, "%s", name);
    return path;
}

static Status save_adapter(const Actor *actor, const char *source, const char *folder, Error *err)
{
    if (!actor->model->lora.rank)
        return failure(err, "asked to save an adapter, but has none");
    return weights_export_adapter(actor->model, source, base_name(actor).text,
                                  role_model(&actor->config, actor->role)->revision, folder, err);
}

static Status save_average(const Actor *actor, const char *source, const char *folder, Error *err)
{
    if (!actor->optimizer || !optimizer_average(actor->optimizer).size)
        return failure(err, "asked to save a moving average, but keeps none");
    Model average = model_with_values(actor->model, optimizer_average(actor->optimizer));
    return weights_export(&average, source, folder, err);
}

static Status hand_over(const Actor *actor, const char *folder, Message *reply, Error *err)
{
    const Mesh *mesh = actor_mesh(actor);
    bool wrote_afar = mesh->all.rank == 0 && actor->line && actor->line->remote;
    return mesh_agree(mesh, wrote_afar ? handover_flush(folder, &reply->text, err) : OK, err);
}

static Status save(Actor *actor, Message *request, Message *reply, Error *err)
{
    TRY(actor_check_version(actor, request, err));
    if (!request->folder.length)
        return failure(err, "asked to save, but not where");
    Path held = source_folder(actor);
    const char *source = held.text, *folder = request->folder.data;
    if (request->saved == SAVE_ADAPTER)
        TRY(save_adapter(actor, source, folder, err));
    else if (request->saved == SAVE_AVERAGE)
        TRY(save_average(actor, source, folder, err));
    else
        TRY(weights_export(actor->model, source, folder, err));
    return hand_over(actor, folder, reply, err);
}

/* The Hub's cache names a model's folder after its commit, which a branch may have left since. */
static const char *base_commit(const Actor *actor)
{
    const ModelSource *base = role_model(&actor->config, actor->role);
    const char *last = strrchr(actor->folder, '/');
    bool is_cached = last && !is_folder(base->name) && is_hex(last + 1, SHA1_DIGITS);
    return is_cached ? last + 1 : base->revision;
}

static Status checkpoint(Actor *actor, Message *request, Message *reply, Error *err)
{
    TRY(actor_check_version(actor, request, err));
    if (!actor->optimizer)
        return failure(err, "asked for a checkpoint, but was loaded only to evaluate");
    if (!request->checkpoint.length)
        return failure(err, "asked for a checkpoint, but not where");
    Path source = source_folder(actor), base = base_name(actor);
    ModelOrigin origin = {.folder = source.text,
                          .name = base.text,
                          .revision = base_commit(actor),
                          .is_random = role_model(&actor->config, actor->role)->init == INIT_RANDOM,
                          .seed = (uint64_t)actor->config.seed};
    Path folder = role_folder(actor, request);
    TRY(state_save(actor->model, actor->optimizer, &origin, folder.text, err));
    return hand_over(actor, folder.text, reply, err);
}

#define TRAINER_HANDLERS                                                               \
    [MESSAGE_LOAD] = load, [MESSAGE_READ_OUT] = actor_read_out, [MESSAGE_LOSS] = loss, \
    [MESSAGE_STEP] = step, [MESSAGE_CHECKPOINT] = checkpoint, [MESSAGE_SAVE] = save

const Handlers policy_handlers = {TRAINER_HANDLERS, [MESSAGE_PUBLISH] = publish};
const Handlers critic_handlers = {TRAINER_HANDLERS};
