/* The generator: draws replies from whichever published version of the policy a request names. */
#include "actors/roles/actor.h"

GeneratorLimits generator_limits(const Config *config, int max_length)
{
    return (GeneratorLimits){.max_sequences = config->generator.max_sequences,
                             .max_length = max_length,
                             .micro_batch_tokens = config->generator.placement.micro_batch_tokens,
                             .cache_tokens = config->generator.cache_tokens};
}

static Status load(Actor *actor, Message *request, Message *reply UNUSED, Error *err)
{
    GeneratorLimits limits = generator_limits(&actor->config, request->max_length);
    actor->version = -1;
    TRY(actor_create_model(actor, err));
    TRY(tokenizer_load(&actor->tokenizer, actor->folder, err));
    return generator_create(&actor->generator, actor->model, actor->tokenizer, limits, err);
}

static Status adopt(Actor *actor, const PublishedWeights *weights, int64_t version, Error *err)
{
    const Kernels *kernels = actor->device->kernels;
    SharedAddress address = {0};
    size_t bytes = tensor_bytes(actor->model->weights);
    if (!weights->address.length || weights->address.length >= sizeof address.text ||
        (size_t)weights->bytes != bytes)
        return failure(err, "the published weights are not of this model");
    snprintf(address.text, sizeof address.text, "%s", weights->address.data);

    actor->version = -1;
    if (!actor->published.data || !string_is(address.text, actor->published.address.text)) {
        kernels->detach(actor->device, &actor->published);
        TRY(kernels->attach(actor->device, &actor->published, &address, bytes, err));
        model_borrow(actor->model, actor->published.data);
    }
    uint64_t checksum = 0;
    LAUNCH(actor->device, checksum, &checksum, actor->model->weights);
    if (checksum != weights->checksum)
        return failure(err, "version %lld of the weights fails its checksum", (long long)version);
    actor->version = version;
    return OK;
}

static Status generate(Actor *actor, Message *request, Message *reply, Error *err)
{
    if (request->version != actor->version)
        TRY(adopt(actor, &request->weights, request->version, err));
    for (int i = 0; i < request->batch.n; i++)
        request->batch.samples[i].version = actor->version;
    reply->parts = PART_REPLY | PART_RESPONSE | PART_COLUMN(SAMPLER_LOGPROB) | PART_COLUMN(ENTROPY);
    return generator_run(actor->generator, &request->batch, &request->sampling, err);
}

const Handlers generator_handlers = {[MESSAGE_LOAD] = load, [MESSAGE_GENERATE] = generate};
