/* The generator: draws replies from whichever published version of the policy a request names. */
#include "actors/roles/weight_sync.h"

static Status load(Actor *actor, Message *request, Message *reply UNUSED, Error *err)
{
    if (!config_generates(&actor->config))
        return bad_input(err, "the run has no use for a generator");
    TRY(tokenizer_load(&actor->tokenizer, actor->folder, err));
    TRY(actor_take_memory(actor, request, err));
    if (actor->purpose == FOR_EVALUATION)
        return actor_fill_model(actor, err);
    actor->version = -1;
    /* The policy sends only what it trains. */
    return actor->model->base.size ? actor_fill_model(actor, err) : OK;
}

static void announce(void *context, const Sample *sample)
{
    const Actor *actor = context;
    Message *news = NEW(Message, 1);
    *news = (Message){.type = MESSAGE_FINISHED, .parts = PART_REPLY | PART_RESPONSE};
    *batch_add(&news->batch) =
        (Sample){.id = sample->id,
                 .reply = tokens_copy(&sample->reply),
                 .response = text_from(sample->response.data, sample->response.length)};
    news->ticket = actor->line->ticket;
    line_pass(actor->line->worker.messages, news);
}

static Status generate(Actor *actor, Message *request, Message *reply, Error *err)
{
    TRY(actor->purpose == FOR_TRAINING ? sync_adopt(actor, &request->weights, request->version, err)
                                       : actor_check_version(actor, request, err));
    for (int i = 0; i < request->batch.n; i++)
        request->batch.samples[i].version = actor->version;
    reply->parts = PART_REPLY | PART_RESPONSE | PART_COLUMN(SAMPLER_LOGPROB) | PART_COLUMN(ENTROPY);
    bool announces = request->streams && actor->line && actor_mesh(actor)->all.rank == 0;
    generator_watch(actor->generator, announces ? announce : NULL, actor);
    return generator_run(actor->generator, &request->batch, &request->sampling, err);
}

const Handlers generator_handlers = {[MESSAGE_LOAD] = load, [MESSAGE_GENERATE] = generate};
