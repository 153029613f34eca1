/* The reward: a score for each reply, from a classifier or a rule. */
#include <stdlib.h>

#include "actors/roles/actor.h"

static Status load(Actor *actor, Message *request, Message *reply UNUSED, Error *err)
{
    const Config *config = &actor->config;
    if (config->reward.rule != RULE_NONE)
        return rule_create(&actor->rule, config->reward.rule, config->reward.pattern, err);
    TRY(actor_take_memory(actor, request, err));
    TRY(architecture_find_label(&actor->model->shape, config->reward.label, &actor->label, err));
    TRY(actor_fill_model(actor, err));
    if (request->by_text)
        TRY(tokenizer_load(&actor->tokenizer, actor->folder, err));
    actor->max_length = request->max_length;
    return OK;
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

static Status score(Actor *actor, Message *request, Message *reply, Error *err)
{
    reply->parts = PART_SCORE;
    if (!actor->rule)
        return score_by_model(actor, &request->batch, reply, err);
    for (int i = 0; i < request->batch.n; i++) {
        Sample *sample = &request->batch.samples[i];
        TRY(rule_score(actor->rule, &sample->response, &sample->label, &sample->score, err));
    }
    return OK;
}

const Handlers reward_handlers = {[MESSAGE_LOAD] = load, [MESSAGE_SCORE] = score};
