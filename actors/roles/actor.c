#include "actors/roles/actor.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "actors/roles/convene.h"
#include "actors/roles/frozen_base.h"
#include "actors/roles/guest.h"
#include "actors/roles/hardware.h"
#include "actors/roles/weight_sync.h"
#include "base/log.h"
#include "engines/models/lora.h"
#include "engines/models/weights.h"

static Status reserve_and_map(Actor *actor, const Message *load, Error *err)
{
    TRY(actor_reserve(actor, actor->folder, load->max_length, load->unit_samples, err));
    TRY(base_map(actor, &load->weights, err));
    return actor->role == POLICY ? sync_share(actor, err) : OK;
}

Status actor_take_memory(Actor *actor, const Message *load, Error *err)
{
    const Placement *placement = &actor->placement;
    if (!load->max_length || !load->unit_samples || placement->micro_batch_tokens == AUTO ||
        (actor->role == GENERATOR && actor->config.generator.max_sequences == AUTO))
        return bad_input(err, "the run has planned no sizes for a %s", role_name(actor->role));
    TRY(hardware_advise(placement, hardware_open(&actor->device, placement, err), err));
    log_info("%s: %s kernels on %d threads", actor->folder, actor->device->kernels->name,
             actor->device->threads);
    TRY(convene_join(actor, load, err));
    Status status = reserve_and_map(actor, load, err);
    TRY(actor->unreachable ? status : hardware_advise(placement, status, err));
    return actor_check_plan(actor, load, err);
}

Status actor_check_plan(const Actor *actor, const Message *load, Error *err)
{
    size_t taken = actor->device->allocated, planned = (size_t)load->planned_bytes;
    if (!planned)
        return OK;
    log_info("its tensors take %zu bytes of %zu planned", taken, planned);
    if (taken > planned)
        return failure(err, "took %zu bytes where %zu were planned; has %s changed?", taken,
                       planned, actor->folder);
    return OK;
}

Status actor_fill_model(Actor *actor, Error *err)
{
    uint64_t seed = (uint64_t)actor->config.seed;
    if (role_model(&actor->config, actor->role)->init == INIT_PRETRAINED)
        TRY(weights_load(actor->model, actor->folder, err));
    else
        weights_randomize(actor->model, seed);
    weights_start_head(actor->model, seed);
    bool is_sent = actor->role == GENERATOR && actor->purpose == FOR_TRAINING;
    return actor->model->lora.rank && !is_sent ? lora_fill(actor->model, seed, err) : OK;
}

void shared_address_write(const SharedMemory *memory, PublishedWeights *out)
{
    text_appendf(&out->address, "%s", memory->address.text);
    out->bytes = (int64_t)memory->bytes;
}

bool shared_address_read(const PublishedWeights *weights, SharedAddress *out)
{
    *out = (SharedAddress){0};
    if (!weights->address.length || weights->address.length >= sizeof out->text)
        return false;
    snprintf(out->text, sizeof out->text, "%s", weights->address.data);
    return true;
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
    if (request->teaching.vocabulary) {
        reply->parts = PART_TEACHER | PART_COLUMN(ENTROPY);
        return runner_teach(actor->runner, &request->batch, request->teaching, request->temperature,
                            err);
    }
    reply->parts = PART_COLUMN(request->column);
    return runner_score_tokens(actor->runner, &request->batch, request->temperature,
                               request->column, err);
}

static Status take_place(Actor *actor, Message *request, Error *err)
{
    const GuestSettings *own = actor->guest;
    if (request->patience > 0) /* It fills a place in the plan. */
        actor->guest = NULL;
    if (actor->guest)
        TRY(guest_adapt_load(actor, request, err));
    actor->placement =
        placement_of_rank(role_placement(&actor->config, actor->role), request->rank);
    if (!own || actor->guest)
        return OK;
    if (request->directory.length && chdir(request->directory.data) != 0)
        return bad_input(err,
                         "cannot enter %s, where the run was started: %s; its actors need a "
                         "shared file system",
                         request->directory.data, strerror(errno));
    if (!role_model(&actor->config, actor->role)->name)
        return OK;
    return guest_settings_apply_to_rank(own, actor->role, request, &actor->placement, err);
}

static Status load(Actor *actor, Handler handler, Message *request, Message *reply, Error *err)
{
    if (config_parse(&actor->config, request->config.data ? request->config.data : "", err))
        return error_wrap(BAD_INPUT, err,
                          "troupe " TROUPE_VERSION " cannot use the run's settings");
    actor->configured = true;
    actor->purpose = request->backward ? FOR_TRAINING : FOR_EVALUATION;
    actor->base_use = request->base_use;
    Status placed = take_place(actor, request, err);
    reply->misstarted = placed == BAD_INPUT;
    TRY(placed);
    actor->folder = string_copy(request->folder.data ? request->folder.data : "");
    TRY(handler(actor, request, reply, err));
    if (actor->base_use == BASE_LENT)
        shared_address_write(&actor->base, &reply->weights);
    actor->loaded = true;
    return OK;
}

static Status set_asleep(Actor *actor, bool asleep, Error *err)
{
    if (asleep == actor->asleep)
        return OK;
    if (!actor->device || !actor->device->may_sleep)
        return failure(err, "asked to sleep, but does not offload");
    double start = clock_seconds();
    TRY(hardware_advise(&actor->placement, device_set_asleep(actor->device, asleep, err), err));
    actor->asleep = asleep;
    log_info("%s in %.3f s", asleep ? "offloaded" : "back on its GPU", clock_seconds() - start);
    return OK;
}

static double flops_so_far(const Actor *actor)
{
    double flops = actor->generator ? generator_flops(actor->generator) : 0;
    for (; actor && actor->runner; actor = actor->further)
        flops += runner_flops(actor->runner);
    return flops;
}

static Status answer(Actor *actor, Message *request, Message *reply, Error *err)
{
    static const Handler *const roles[] = {policy_handlers, reference_handlers, reward_handlers,
                                           critic_handlers, generator_handlers};
    if (request->type == MESSAGE_CONVENE)
        return convene_make_id(request, reply, err);
    TRY(set_asleep(actor, request->type == MESSAGE_SLEEP, err));
    if (actor->asleep)
        return OK;
    Handler handler = roles[actor->role][request->type];
    bool loading = request->type == MESSAGE_LOAD;
    if (!handler || (loading ? actor->configured : !actor->loaded))
        return failure(err, "cannot serve a request of type %d now", request->type);
    if (actor->guest && request->type == MESSAGE_LOAD_FURTHER)
        TRY(guest_adapt_load(actor, request, err));
    return loading ? load(actor, handler, request, reply, err)
                   : handler(actor, request, reply, err);
}

void actor_handle(Actor *actor, Message *request, Message *reply)
{
    Error err;
    double flops_before = flops_so_far(actor);
    *reply = (Message){.type = MESSAGE_REPLY, .ticket = request->ticket};
    actor->unreachable = false;
    reply->status = answer(actor, request, reply, &err);
    /* A collective's or a kernel's failure explains whatever followed from it. The first has the
     * deadline, so it is asked first. */
    if (!actor->out_of_step && (actor->out_of_step = mesh_finish(actor_mesh(actor), &err)))
        reply->status = FAILED;
    if (actor->device && device_finish(actor->device, &err))
        reply->status = FAILED;
    reply->flops = flops_so_far(actor) - flops_before;
    if (reply->status) {
        reply->unreachable = actor->unreachable;
        reply->out_of_step = actor->out_of_step;
        if (!actor->guest) /* It says so when it has heard what follows. */
            log_error("%s", err.message);
        text_appendf(&reply->error, "%s", err.message);
    } else if (actor_mesh(actor)->all.rank > 0) {
        reply->parts = 0;
    } else if (reply->parts) {
        reply->batch = request->batch;
        request->batch = (Batch){0};
    }
}

void actor_release(Actor *actor)
{
    actor_unreserve(actor);
    tokenizer_destroy(actor->tokenizer);
    sync_detach(actor);
    base_unmap(actor);
    mesh_destroy(actor->mesh);
    device_destroy(actor->device);
    if (actor->configured)
        config_free(&actor->config);
    if (actor->source)
        closedir(actor->source);
    free(actor->folder);
}
