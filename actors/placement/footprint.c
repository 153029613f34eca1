#include "actors/placement/footprint.h"

#include "actors/placement/seat.h"
#include "actors/roles/reward_models.h"
#include "actors/roles/weight_sync.h"

/* Allowances for what no device counts. */
enum {
    GPU_PROCESS_HOST_BYTES = 512 << 20, /* The driver's and cuBLASLt's share of the host. */
    MPI_BYTES = 64 << 20,               /* Its code and shared segments. */
    TOKENIZER_BYTES_A_TOKEN = 512,      /* With what the allocator keeps of its parsed file. */
    THREAD_BYTES = 768 << 10,           /* A block of a product, its sums, and the stack. */
    ATTENTION_COPIES = 8,               /* Of one head's keys, in a thread's backward. */
};

static size_t tokenizer_bytes(const Architecture *shape)
{
    return (size_t)shape->vocabulary * TOKENIZER_BYTES_A_TOKEN;
}

/* Each thread holds a row of logits or a head's keys, and a weight's gradient transposes its input.
 */
static size_t cpu_scratch_bytes(const Actor *actor, const ActorPlan *planned)
{
    const Placement *p = role_placement(&actor->config, actor->role);
    const Model *model = actor->model;
    size_t threads = (size_t)(planned->threads ? planned->threads : available_cores());
    size_t keys = size_product((size_t)planned->max_length, (size_t)model->shape.heads.width);
    size_t floats = threads * MAX(ATTENTION_COPIES * keys, (size_t)model->shape.vocabulary);
    int rows = MAX(p->micro_batch_tokens, planned->unit_samples * planned->max_length), widest = 0;
    for (size_t i = 0; i < model->n_params && actor->optimizer; i++)
        if (model->params[i]->kind == PARAM_MATRIX)
            widest = MAX(widest, model->params[i]->var.value.cols);
    floats += size_product((size_t)rows, (size_t)widest);
    return threads * THREAD_BYTES + size_product(floats, sizeof(float));
}

static size_t collectives_bytes(const Actor *actor, bool on_gpu)
{
    if (!actor->mesh)
        return 0;
    return on_gpu ? nccl_bytes(actor->mesh->n_channels) : MPI_BYTES;
}

static Status reserve_further_models(Actor *actor, const RunInputs *inputs, Error *err)
{
    for (int i = 1; i < inputs->n_reward_models && actor->role == REWARD; i++) {
        const RewardModel *model = &inputs->reward_models[i];
        TRY(reward_reserve_further(actor, model->source, model->folder.text, model->max_length,
                                   err));
    }
    return OK;
}

static Footprint count(const Actor *actor, const Plan *plan)
{
    const Device *device = actor->device;
    Role role = actor->role;
    bool on_gpu = role_placement(&actor->config, role)->device == DEVICE_CUDA;
    bool tokenizes = role == GENERATOR || (role == REWARD && plan->inputs->reward_models->by_text);
    size_t base = PROCESS_BYTES + (tokenizes ? tokenizer_bytes(&actor->model->shape) : 0);
    int64_t parameters = model_parameter_count(actor->model);
    for (const Actor *further = actor->further; further; further = further->further) {
        base += tokenizer_bytes(&further->model->shape);
        parameters += model_parameter_count(further->model);
    }
    Footprint m = {
        .state = device->kept,
        .working = device->allocated - device->kept,
        .lent = actor->base_use == BASE_LENT ? tensor_bytes(actor->model->base) : 0,
        .process = collectives_bytes(actor, on_gpu) +
                   (on_gpu ? device->kernels->own_bytes
                           : base + cpu_scratch_bytes(actor, &plan->actors[role])),
        .host_process = on_gpu ? base + GPU_PROCESS_HOST_BYTES : 0,
        .offloaded = device->offloaded,
        .parameters = parameters,
        .unfrozen = model_unfrozen_count(actor->model),
    };
    SyncRoute route = sync_route(&actor->config, actor->purpose);
    if (route == SYNC_NONE || role != POLICY)
        return m;
    size_t copies = size_product(sync_published_bytes(actor), (size_t)sync_slots(&actor->config));
    bool on_host = on_gpu && route == SYNC_HOST;
    m.published = on_host ? 0 : copies;
    /* Generators of other hosts are sent a copy that the host holds. */
    bool sends = actor->config.cluster.listen || actor->config.cluster.launcher != LAUNCHER_LOCAL;
    m.host_published = on_host || (on_gpu && sends) ? copies : 0;
    return m;
}

Status footprint_measure(const Plan *plan, Role role, SeatKind kind, Footprint *out, Error *err)
{
    const ActorPlan *planned = &plan->actors[role];
    Actor actor = {
        .role = role, .purpose = plan->purpose, .config = plan->config, .base_use = kind.base_use};
    /* Of the generator's GPU, only whether it is the policy's makes a difference. */
    actor.config.generator.placement.devices.first =
        actor.config.policy.placement.devices.first + kind.apart;
    TRY(hardware_open_shapes(&actor.device, role_placement(&plan->config, role), err));
    if (plan_ranks(plan, role) > 1)
        actor.mesh = mesh_imagine(actor.device, plan_layout(plan, role), kind.rank);
    Status status = actor_reserve(&actor, plan->inputs->folders[role].text, planned->max_length,
                                  planned->unit_samples, err);
    if (status == OK)
        status = reserve_further_models(&actor, plan->inputs, err);
    if (status == OK)
        *out = count(&actor, plan);
    actor_unreserve(&actor);
    mesh_destroy(actor.mesh);
    device_destroy(actor.device);
    return status ? error_wrap(status, err, "%s", role_name(role)) : OK;
}

size_t footprint_of_scheduler(const RunInputs *inputs)
{
    return PROCESS_BYTES + tokenizer_bytes(&inputs->shapes[POLICY]) +
           dataset_memory(&inputs->train) + dataset_memory(&inputs->eval) +
           dataset_memory(&inputs->lm);
}
