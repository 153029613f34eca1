/* The reward: a score for each reply, from one of its classifiers or rules. */
#include <stdlib.h>

#include "actors/roles/hardware.h"
#include "actors/roles/reward_models.h"

Config config_for_reward_source(const Config *config, int source)
{
    Config view = *config;
    view.reward.only = *reward_source(&config->reward, source);
    view.reward.sources.n = 0;
    return view;
}

Status reward_reserve_further(Actor *actor, int source, const char *folder, int max_length,
                              Error *err)
{
    Actor *further = NEW(Actor, 1);
    *further = (Actor){.role = REWARD,
                       .purpose = actor->purpose,
                       .config = config_for_reward_source(&actor->config, source),
                       .folder = string_copy(folder),
                       .device = actor->device,
                       .mesh = actor->mesh,
                       .reward_source = source,
                       .further = actor->further};
    actor->further = further;
    return actor_reserve(further, folder, max_length, 1, err);
}

static Status fill(Actor *actor, const Message *request, Error *err)
{
    const char *label = reward_first_model(&actor->config.reward)->label;
    TRY(architecture_find_label(&actor->model->shape, label, &actor->label, err));
    TRY(actor_fill_model(actor, err));
    actor->reward_source = request->source;
    actor->max_length = request->max_length;
    return request->by_text ? tokenizer_load(&actor->tokenizer, actor->folder, err) : OK;
}

static Status load(Actor *actor, Message *request, Message *reply UNUSED, Error *err)
{
    if (!role_model(&actor->config, REWARD)->name)
        return OK;
    TRY(actor_take_memory(actor, request, err));
    return fill(actor, request, err);
}

static Status load_further(Actor *actor, Message *request, Message *reply UNUSED, Error *err)
{
    if (!actor->model || !request->folder.data ||
        request->source >= reward_count(&actor->config.reward))
        return failure(err, "cannot load a model for source %d", request->source);
    Status status = reward_reserve_further(actor, request->source, request->folder.data,
                                           request->max_length, err);
    TRY(hardware_advise(&actor->placement, status, err));
    TRY(actor_check_plan(actor, request, err));
    return fill(actor->further, request, err);
}

/* Only text passes between tokenizers. */
static Status retokenize(const Actor *actor, Sample *sample, int *n_cut, Error *err)
{
    sample->prompt.n = sample->reply.n = 0;
    bool cut = false;
    TRY(chat_encode_exchange(actor->tokenizer, &sample->conversation, &sample->prompt_text,
                             &sample->response, actor->max_length, &sample->prompt, &cut, err));
    *n_cut += cut;
    return OK;
}

static Status score_by_model(Actor *actor, Batch *batch, Message *reply, Error *err)
{
    for (int i = 0; i < batch->n && actor->tokenizer; i++)
        TRY(retokenize(actor, &batch->samples[i], &reply->cut_samples, err));
    size_t labels = (size_t)actor->model->shape.labels;
    float *logits = NEW(float, size_product((size_t)batch->n, labels));
    Status status = runner_classify(actor->runner, batch, logits, err);
    for (int i = 0; i < batch->n; i++)
        batch->samples[i].score = logits[(size_t)i * labels + (size_t)actor->label];
    free(logits);
    return status;
}

static Status score_by_rule(const RewardSource *source, Batch *batch, Error *err)
{
    Rule *rule;
    TRY(rule_create(&rule, source->rule, source->pattern, err));
    Status status = OK;
    for (Sample *s = batch->samples; s < batch->samples + batch->n && status == OK; s++)
        status = rule_score(rule, &s->response, &s->label, &s->score, err);
    rule_destroy(rule);
    return status;
}

static Status score(Actor *actor, Message *request, Message *reply, Error *err)
{
    const RewardConfig *reward = &actor->config.reward;
    reply->parts = PART_SCORE;
    reply->source = request->source;
    Actor *holder = actor;
    while (holder->further && holder->reward_source != request->source)
        holder = holder->further;
    if (holder->model && holder->reward_source == request->source)
        return score_by_model(holder, &request->batch, reply, err);
    if (request->source >= reward_count(reward) || !reward_source(reward, request->source)->rule)
        return failure(err, "has no model or rule for source %d", request->source);
    return score_by_rule(reward_source(reward, request->source), &request->batch, err);
}

const Handlers reward_handlers = {
    [MESSAGE_LOAD] = load, [MESSAGE_LOAD_FURTHER] = load_further, [MESSAGE_SCORE] = score};
