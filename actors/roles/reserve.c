/* All the memory that an actor takes. The plan runs this same code on a device that only counts. */
#include <stdlib.h>

#include "actors/roles/frozen_base.h"
#include "actors/roles/weight_sync.h"
#include "engines/models/heads.h"

GeneratorLimits generator_limits(const Config *config, int max_length)
{
    return (GeneratorLimits){
        .max_sequences = config->generator.max_sequences,
        .max_length = max_length,
        .micro_batch_tokens = config->generator.placement.micro_batch_tokens,
        .cache_tokens = config->generator.cache_tokens,
        .num_beams = MAX(config->generator.sampling.num_beams, config->eval.generator.num_beams)};
}

static Status reserve_generator(Actor *actor, int max_length, Error *err)
{
    if (!sync_borrows(actor))
        TRY(model_allocate(actor->model, err));
    return generator_create(&actor->generator, actor->model, actor->tokenizer,
                            generator_limits(&actor->config, max_length), err);
}

static Status reserve_optimizer(Actor *actor, const TrainerConfig *c, Error *err)
{
    OptimizerSettings settings = {.adam = c->optimizer.name == OPTIMIZER_ADAMW,
                                  .beta1 = c->optimizer.betas[0],
                                  .beta2 = c->optimizer.betas[1],
                                  .eps = c->optimizer.eps,
                                  .weight_decay = c->optimizer.weight_decay,
                                  .max_norm = c->grad_clip,
                                  .ema = c->ema,
                                  .on_host = c->placement.offload == OFFLOAD_OPTIMIZER};
    bool in_place = actor->role == POLICY && sync_is_in_place(&actor->config, actor->purpose);
    TRY((in_place ? model_allocate_master : model_allocate_trainable)(actor->model, err));
    return optimizer_create(&actor->optimizer, actor->model, settings, err);
}

static Lessons lessons_of(const Config *config, Role role)
{
    if (config->algorithm != ALGORITHM_DISTILL || (role != POLICY && role != REFERENCE))
        return (Lessons){NO_LESSONS};
    return (Lessons){role == POLICY ? IS_TAUGHT : TEACHES, config->distill.top_k};
}

Status actor_reserve(Actor *actor, const char *folder, int max_length, int unit_samples, Error *err)
{
    Task task = task_of(&actor->config.mlm, &actor->config.classify);
    TRY(model_create_for_task(&actor->model, actor->device, actor_mesh(actor), folder,
                              role_model_use(&actor->config, actor->role), &task, err));
    TRY(base_declare(actor, folder, err));
    if (actor->role == GENERATOR)
        return reserve_generator(actor, max_length, err);
    bool trains = role_trains(actor->role, actor->purpose);
    const TrainerConfig *trainer = role_trainer(&actor->config, actor->role);
    TRY(trains ? reserve_optimizer(actor, trainer, err) : model_allocate(actor->model, err));
    if (trains && actor->role == POLICY)
        model_set_dropout(actor->model, actor->config.policy.dropout);
    RunnerLimits limits = {
        .micro_batch_tokens = role_placement(&actor->config, actor->role)->micro_batch_tokens,
        .max_length = max_length,
        .unit_samples = unit_samples,
        .trains = trains,
        .recomputes = trains && trainer->recompute,
        .lessons = lessons_of(&actor->config, actor->role),
    };
    return runner_create(&actor->runner, actor->model, limits, err);
}

void actor_unreserve(Actor *actor)
{
    for (Actor *further; (further = actor->further); free(further)) {
        actor->further = further->further;
        tokenizer_destroy(further->tokenizer);
        runner_destroy(further->runner);
        model_destroy(further->model);
        free(further->folder);
    }
    generator_destroy(actor->generator);
    runner_destroy(actor->runner);
    optimizer_destroy(actor->optimizer);
    model_destroy(actor->model);
}
