#include "engines/generate/generator.h"

#include <math.h>
#include <stdlib.h>

#include "base/random.h"
#include "engines/generate/sequences.h"
#include "engines/generate/stop_strings.h"
#include "engines/tensor/head.h"

static const double MIN_TEMPERATURE = 1e-6;
static const size_t DEFAULT_CACHE_BYTES = (size_t)2 << 30;
/* A recorded pass is padded to a multiple of this many rows, so that few are needed. */
enum { RECORDED_ROWS = 8 };

struct Generator {
    const Model *model;
    const Tokenizer *tokenizer;
    Sequences sequences;
    Pass pass;
    Tensor cache, *block_caches;
    Tokens stop_ids; /* Of the current call. */
    /* Passes that only decode, by their rows over RECORDED_ROWS, and what all of them assume. */
    Recording **recordings;
    const void *recorded_weights;
    int recorded_stop_ids;
    double padding_flops;
    ReplyWatcher *watcher;
    void *watcher_context;
    /* On the host, one for each sequence that draws. */
    float *scales;
    Draw *draws;
    int32_t *ids;
    TokenStats *outputs;
};

/* The head has no pass if the rows have no outputs. */
static Head forward_and_draw(Generator *g, Pass *pass, const Packed *packed, const Tokens *banned)
{
    pass_begin(pass, false);
    Var *hidden = model_forward(pass, g->model, packed, g->block_caches, 0, NULL);
    if (!packed->outputs.n)
        return (Head){0};
    Head head = head_begin(pass, hidden, g->model->head.weight, g->model->shape.vocabulary,
                           g->scales, NULL);
    head_sample(&head, g->draws, pass_upload(pass, tensor_shape(I32, banned->n, 1), banned->ids));
    return head;
}

static void worst_case(Pass *pass, void *context)
{
    Generator *g = context;
    const Sequences *s = &g->sequences;
    Packed packed = packed_worst_case(s->max_rows, s->max_sequences, s->packed.page_room);
    forward_and_draw(g, pass, &packed, &(Tokens){.n = g->model->shape.vocabulary});
}

static void forget_recordings(Generator *g)
{
    for (int i = 0; i <= CEIL_DIV(g->sequences.max_sequences, RECORDED_ROWS); i++)
        device_forget(g->model->device, &g->recordings[i]);
}

static Head decode_by_recording(Generator *g)
{
    Sequences *s = &g->sequences;
    int real = s->n_decoding, rows = MIN(ROUND_UP(real, RECORDED_ROWS), s->max_sequences);
    sequences_pad(s, rows);
    for (int i = real; i < rows; i++) {
        g->scales[i] = g->scales[real - 1];
        g->draws[i] = g->draws[real - 1];
    }
    double flops_before = g->pass.flops;
    Recording **recording = &g->recordings[CEIL_DIV(rows, RECORDED_ROWS)];
    device_begin_repeat(g->model->device, recording);
    Head head = forward_and_draw(g, &g->pass, &s->packed, &g->stop_ids);
    device_end_repeat(g->model->device, recording);
    g->padding_flops += (g->pass.flops - flops_before) * (rows - real) / rows;
    return head;
}

static Status prepare(Generator *g, GeneratorLimits limits, Error *err)
{
    Device *device = g->model->device;
    int blocks = g->model->shape.blocks, page_size = device->kernels->page_size(g->model->heads);
    int64_t least = CEIL_DIV(limits.max_length, PAGE_TOKENS), most = least * limits.max_sequences;
    int64_t pages = (int64_t)(DEFAULT_CACHE_BYTES /
                              tensor_bytes(tensor_shape(device->dtype, blocks, page_size)));
    pages = limits.cache_tokens ? CEIL_DIV((int64_t)limits.cache_tokens, PAGE_TOKENS)
                                : MAX(pages, least);
    if (pages < least)
        return bad_input(err, "cache_tokens (%d) must hold one sequence of %d tokens",
                         limits.cache_tokens, limits.max_length);
    if (most * blocks > INT32_MAX)
        return bad_input(err, "max_sequences (%d) is too large", limits.max_sequences);
    int n_pages = (int)MIN(pages, most);
    int rows =
        limits.micro_batch_tokens ? limits.micro_batch_tokens : device->kernels->micro_batch_tokens;
    g->sequences = sequences_create(limits.max_sequences, MAX(rows, limits.max_sequences),
                                    limits.max_length, n_pages);
    g->cache = tensor_shape(device->dtype, blocks * n_pages, page_size);
    TRY(device_allocate_scratch(device, &g->cache, err));
    for (int i = 0; i < blocks; i++)
        g->block_caches[i] = tensor_rows(g->cache, i * n_pages, n_pages);
    const Mesh *mesh = g->model->mesh;
    assert(mesh->tensor.size == mesh->all.size);
    return pass_reserve(&g->pass, device, mesh, pass_measure(device, mesh, worst_case, g), NULL,
                        err);
}

Status generator_create(Generator **out, const Model *model, const Tokenizer *tokenizer,
                        GeneratorLimits limits, Error *err)
{
    Generator *g = NEW(Generator, 1);
    g->model = model;
    g->tokenizer = tokenizer;
    g->block_caches = NEW(Tensor, model->shape.blocks);
    g->recordings = NEW(Recording *, CEIL_DIV(limits.max_sequences, RECORDED_ROWS) + 1);
    g->scales = NEW(float, limits.max_sequences);
    g->draws = NEW(Draw, limits.max_sequences);
    g->ids = NEW(int32_t, limits.max_sequences);
    g->outputs = NEW(TokenStats, limits.max_sequences);
    Status status = prepare(g, limits, err);
    if (status)
        generator_destroy(g);
    else
        *out = g;
    return status;
}

void generator_destroy(Generator *g)
{
    if (!g)
        return;
    forget_recordings(g);
    free(g->recordings);
    pass_release(&g->pass);
    device_release(g->model->device, &g->cache);
    sequences_destroy(&g->sequences);
    tokens_free(&g->stop_ids);
    free(g->block_caches);
    free(g->scales);
    free(g->draws);
    free(g->ids);
    free(g->outputs);
    free(g);
}

double generator_flops(const Generator *g)
{
    return g->pass.flops - g->padding_flops;
}

void generator_watch(Generator *g, ReplyWatcher *watcher, void *context)
{
    g->watcher = watcher;
    g->watcher_context = context;
}

Status sampling_check(const Sampling *sampling, const Architecture *shape, Error *err)
{
    if (architecture_check_ids(shape, &sampling->stop_token_ids, err))
        return error_wrap(BAD_INPUT, err, "stop_token_ids");
    if (sampling->temperature > 0 && sampling->temperature < MIN_TEMPERATURE)
        return bad_input(err, "temperature must be at least %g, or 0 for greedy decoding",
                         MIN_TEMPERATURE);
    if (sampling->max_new_tokens < 1)
        return bad_input(err, "max_new_tokens must be at least 1");
    return OK;
}

static void add_stop_id(Generator *g, int32_t id)
{
    if (id >= 0 && id < g->model->shape.vocabulary && !tokens_contain(&g->stop_ids, id))
        tokens_push(&g->stop_ids, id);
}

static void collect_stop_ids(Generator *g, const Sampling *sampling)
{
    g->stop_ids.n = 0;
    for (int i = 0; i < g->model->shape.eos.n; i++)
        add_stop_id(g, g->model->shape.eos.ids[i]);
    for (int i = 0; i < sampling->stop_token_ids.n; i++)
        add_stop_id(g, sampling->stop_token_ids.ids[i]);
    add_stop_id(g, tokenizer_eos(g->tokenizer));
    /* A special token, such as <|im_end|>, never shows in the text that stop strings search. */
    for (int i = 0; i < sampling->stop.n; i++)
        add_stop_id(g, tokenizer_added_id(g->tokenizer, sampling->stop.items[i]));
}

static void plan_draws(Generator *g, const Sampling *sampling)
{
    for (int i = 0; i < g->sequences.drawing.n; i++) {
        const Sample *sample = g->sequences.running[g->sequences.drawing.ids[i]].sample;
        double temperature = sample->greedy ? 0 : sampling->temperature;
        g->scales[i] = logit_scale(temperature);
        g->draws[i] = (Draw){.uniform = random_uniform(sample->key, (uint64_t)sample->reply.n),
                             .top_p = (float)sampling->top_p,
                             .top_k = sampling->top_k,
                             .greedy = temperature == 0,
                             .ban = sample->reply.n < sampling->min_new_tokens};
    }
}

static void copy_pages(Generator *g)
{
    const Tokens *copies = &g->sequences.page_copies;
    for (int block = 0; block < g->model->shape.blocks; block++)
        for (int i = 0; i < copies->n; i += 2)
            LAUNCH(g->model->device, copy, tensor_rows(g->block_caches[block], copies->ids[i], 1),
                   tensor_rows(g->block_caches[block], copies->ids[i + 1], 1));
}

static void append_value(Floats *column, int capacity, float value)
{
    if (!column->at)
        column->at = NEW(float, capacity);
    column->at[column->n++] = value;
}

static void append_token(Generator *g, Sequence *sequence, int32_t id, TokenStats output,
                         const Sampling *sampling)
{
    Sample *sample = sequence->sample;
    tokens_push(&sample->reply, id);
    append_value(&sample->columns[SAMPLER_LOGPROB], sequence->max_reply, output.logprob);
    append_value(&sample->columns[ENTROPY], sequence->max_reply, output.entropy);
    size_t tail = sample->reply.n >= sampling->min_new_tokens
                      ? stop_string_tail(g->tokenizer, &sample->reply, &sampling->stop)
                      : 0;
    bool stopped = tail > 0 || tokens_contain(&g->stop_ids, id);
    sequence->finished = stopped || sample->reply.n == sequence->max_reply;
    if (!sequence->finished)
        return;
    sample->truncated = !stopped;
    text_truncate(&sample->response, 0);
    tokenizer_decode_reply(g->tokenizer, sample->reply.ids, sample->reply.n, &sample->response);
    text_truncate(&sample->response, sample->response.length - MIN(tail, sample->response.length));
    if (g->watcher)
        g->watcher(g->watcher_context, sample);
}

static Status advance(Generator *g, const Sampling *sampling, Error *err)
{
    Sequences *s = &g->sequences;
    sequences_plan(s);
    plan_draws(g, sampling);
    /* Collectives cannot be recorded. */
    bool records = device_records(g->model->device) && g->model->mesh->all.size == 1;
    Head head = s->n_decoding == s->packed.ids.n && records
                    ? decode_by_recording(g)
                    : forward_and_draw(g, &g->pass, &s->packed, &g->stop_ids);
    copy_pages(g);
    if (head.pass)
        head_read_samples(&head, g->ids, g->outputs);
    TRY(mesh_finish(g->model->mesh, err));
    TRY(device_finish(g->model->device, err));
    for (int i = 0; i < s->drawing.n; i++) {
        if (!isfinite(g->outputs[i].logprob) || !isfinite(g->outputs[i].entropy))
            return failure(err, "the model's logits are NaN or infinite%s",
                           model_overflow_advice(g->model));
        append_token(g, &s->running[s->drawing.ids[i]], g->ids[i], g->outputs[i], sampling);
    }
    return OK;
}

Status generator_run(Generator *g, Batch *batch, const Sampling *sampling, Error *err)
{
    Sequences *s = &g->sequences;
    TRY(sampling_check(sampling, &g->model->shape, err));
    for (int i = 0; i < batch->n; i++) {
        const Sample *sample = &batch->samples[i];
        if (!sample->prompt.n || sample->prompt.n >= s->max_length || sample->reply.n)
            return failure(err, "sample %d needs a prompt of 1 to %d tokens, and no reply", i,
                           s->max_length - 1);
        TRY(architecture_check_ids(&g->model->shape, &sample->prompt, err));
    }
    collect_stop_ids(g, sampling);
    if (g->recorded_weights != g->model->weights.data || g->recorded_stop_ids != g->stop_ids.n)
        forget_recordings(g);
    g->recorded_weights = g->model->weights.data;
    g->recorded_stop_ids = g->stop_ids.n;

    Status status = OK;
    for (int started = 0; status == OK && (started < batch->n || s->n_running > 0);) {
        started += sequences_admit(s, batch->samples + started, batch->n - started,
                                   sampling->max_new_tokens);
        status = advance(g, sampling, err);
        for (int i = 0; i < s->n_running && status; i++)
            s->running[i].finished = true;
        sequences_retire_finished(s);
    }
    return status;
}
