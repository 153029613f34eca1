#include "actors/roles/frozen_base.h"

#include "engines/models/lora.h"
#include "engines/models/weights.h"
#include "engines/store/layout.h"
#include "engines/store/locate.h"

static const LoraConfig *role_lora(const Config *config, Role role)
{
    static const LoraConfig none;
    return role == REFERENCE || role == REWARD ? &none
           : role == CRITIC                    ? &config->critic.lora
                                               : &config->policy.lora;
}

bool role_has_adapter(const Config *config, Role role)
{
    return role_lora(config, role)->rank || role_model(config, role)->adapter;
}

static Status attach_adapter(Actor *actor, const char *folder, Error *err)
{
    const LoraConfig *lora = role_lora(&actor->config, actor->role);
    const char *adapter = role_model(&actor->config, actor->role)->adapter;
    /* An adapter of an adapter would be saved with no base that PEFT can load. */
    if (layout_is_adapter(folder) && actor->purpose == FOR_TRAINING)
        return bad_input(err,
                         "%s is an adapter itself; to train it further, give it as lora.adapter "
                         "and its base as model",
                         folder);
    Path saved;
    if (adapter) {
        TRY(adapter_locate(adapter, &saved, err));
        TRY(adapter_check_model(saved.text, folder, err));
    }
    LoraSettings settings = {lora->rank, lora->alpha, lora->rslora, lora->targets,
                             adapter ? saved.text : NULL};
    return lora_attach(actor->model, &settings, err);
}

static bool keeps_loaded_values(const Actor *actor)
{
    Role role = actor->role;
    return role_model(&actor->config, role)->init == INIT_PRETRAINED &&
           (actor->model->base.size || role == REFERENCE || role == REWARD ||
            (role == GENERATOR && actor->purpose == FOR_EVALUATION));
}

Status base_declare(Actor *actor, const char *folder, Error *err)
{
    const LoraConfig *lora = role_lora(&actor->config, actor->role);
    if (role_has_adapter(&actor->config, actor->role)) {
        if (attach_adapter(actor, folder, err))
            return error_wrap(BAD_INPUT, err, "lora");
    } else if (lora->alpha || lora->lr || lora->rslora || lora->targets.n) {
        return bad_input(err, "lora needs a rank, such as 16, or an adapter to start from");
    } else if (actor->base_use != BASE_OWN) {
        model_freeze(actor->model);
    }
    if (keeps_loaded_values(actor))
        weights_keep_stored_type(actor->model, folder);
    return actor->base_use == BASE_OWN ? model_allocate_base(actor->model, err) : OK;
}

static Status attach_base(Actor *actor, const PublishedWeights *lent, Error *err)
{
    Device *device = actor->device;
    SharedAddress address;
    /* A critic's may be shorter, by the language model's head. */
    if (!shared_address_read(lent, &address) ||
        lent->bytes < (int64_t)tensor_bytes(actor->model->base))
        return failure(err, "the shared base is not of this model");
    return device->kernels->attach(device, &actor->base, &address, (size_t)lent->bytes, err);
}

Status base_map(Actor *actor, const PublishedWeights *lent, Error *err)
{
    Device *device = actor->device;
    size_t bytes = tensor_bytes(actor->model->base);
    if (actor->base_use == BASE_OWN)
        return OK;
    if (actor->base_use == BASE_LENT) {
        TRY(device->kernels->share(device, &actor->base, bytes, err));
    } else {
        actor->unreachable = attach_base(actor, lent, err) != OK;
        if (actor->unreachable)
            return FAILED;
        actor->model->base_is_filled = true;
    }
    model_borrow_base(actor->model, actor->base.data);
    return OK;
}

void base_unmap(Actor *actor)
{
    if (actor->base.data)
        actor->device->kernels->detach(actor->device, &actor->base);
}
