#include "engines/generate/generator.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "base/random.h"
#include "engines/generate/beams.h"

static const double MIN_TEMPERATURE = 1e-6;
static const size_t DEFAULT_CACHE_BYTES = (size_t)2 << 30;
/* A recorded pass is padded to a multiple of this many rows, so that few are needed. */
enum { RECORDED_ROWS = 8 };

/* What the launches of a recorded pass depend on, besides its rows. */
typedef struct {
    const void *weights;
    int stop_ids, candidates;
} Assumed;

struct Generator {
    const Model *model;
    const Tokenizer *tokenizer;
    Sequences sequences;
    Pass pass;
    Tensor cache, *block_caches;
    int most_beams;
    /* Of the current call. */
    Stopping stopping;
    Beams beams;
    int candidates; /* That each beam needs; 0 if tokens are drawn. */
    /* Passes that only decode, by their rows over RECORDED_ROWS. */
    Recording **recordings;
    Assumed assumed;
    double padding_flops;
    ReplyWatcher *watcher;
    void *watcher_context;
    /* On the host, one for each sequence that draws. */
    float *scales;
    Draw *draws;
    int32_t *ids, *zeros;
    TokenStats *outputs;
};

/* The head has no pass if the rows have no outputs. */
typedef struct {
    Head head;
    TopTokens top; /* For beams. */
} Choice;

static Choice forward_and_choose(Generator *g, Pass *pass, const Packed *packed)
{
    const Model *model = g->model;
    const Tokens *banned = &g->stopping.stop_ids;
    Choice choice = {0};
    pass_begin(pass, false);
    Var *hidden = model_forward(pass, model, packed, g->block_caches, 0, NULL);
    if (!packed->outputs.n)
        return choice;
    choice.head = head_begin(pass, hidden, model->head.weight, model->shape.vocabulary, g->scales,
                             g->candidates ? g->zeros : NULL);
    if (g->candidates)
        choice.top = top_tokens_find(&choice.head, g->candidates);
    else
        head_sample(&choice.head, g->draws,
                    pass_upload(pass, tensor_shape(I32, banned->n, 1), banned->ids));
    return choice;
}

static void worst_case(Pass *pass, void *context)
{
    Generator *g = context;
    const Sequences *s = &g->sequences;
    Packed packed = packed_worst_case(s->max_rows, s->max_sequences, s->packed.page_room);
    g->stopping.stop_ids = (Tokens){.n = g->model->shape.vocabulary};
    Head head = forward_and_choose(g, pass, &packed).head;
    if (g->most_beams > 1)
        top_tokens_find(&head, MAX_TOP_K);
}

/* Collectives cannot be recorded, nor can experts, whose routing the host reads. */
static bool can_record(const Model *model)
{
    return device_records(model->device) && model->mesh->all.size == 1 &&
           !model->shape.experts.count;
}

/* An encoder keeps no keys. */
static int first_cached_block(const Generator *g)
{
    return g->model->shape.encoder_blocks;
}

static void forget_recordings(Generator *g)
{
    for (int i = 0; i <= CEIL_DIV(g->sequences.max_sequences, RECORDED_ROWS); i++)
        device_forget(g->model->device, &g->recordings[i]);
}

static Choice decode_by_recording(Generator *g)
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
    Choice choice = forward_and_choose(g, &g->pass, &s->packed);
    device_end_repeat(g->model->device, recording);
    g->padding_flops += (g->pass.flops - flops_before) * (rows - real) / rows;
    return choice;
}

static Status prepare(Generator *g, GeneratorLimits limits, Error *err)
{
    Device *device = g->model->device;
    int first = first_cached_block(g), blocks = g->model->shape.blocks - first;
    int page_size = device->kernels->page_size(g->model->heads);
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
    int n_pages = (int)MIN(MAX(pages, least * g->most_beams), most);
    int rows =
        limits.micro_batch_tokens ? limits.micro_batch_tokens : device->kernels->micro_batch_tokens;
    /* An encoder takes a prompt whole, beside the rows that decode. */
    rows = MAX(rows, limits.max_sequences + (first ? limits.max_length - 1 : 0));
    g->sequences = sequences_create(limits.max_sequences, rows, limits.max_length, n_pages,
                                    first ? g->model->shape.decoder_start : -1);
    g->cache = tensor_shape(device->dtype, blocks * n_pages, page_size);
    TRY(device_allocate_scratch(device, &g->cache, err));
    for (int i = 0; i < blocks; i++)
        g->block_caches[first + i] = tensor_rows(g->cache, i * n_pages, n_pages);
    const Mesh *mesh = g->model->mesh;
    assert(mesh->tensor.size == mesh->all.size);
    return pass_reserve(&g->pass, device, mesh, pass_measure(device, mesh, worst_case, g), NULL,
                        err);
}

Status generator_create(Generator **out, const Model *model, const Tokenizer *tokenizer,
                        GeneratorLimits limits, Error *err)
{
    Generator *g = NEW(Generator, 1);
    g->most_beams = MAX(1, limits.num_beams);
    limits.max_sequences = MAX(limits.max_sequences, g->most_beams);
    g->model = model;
    g->tokenizer = tokenizer;
    g->block_caches = NEW(Tensor, model->shape.blocks);
    g->recordings = NEW(Recording *, CEIL_DIV(limits.max_sequences, RECORDED_ROWS) + 1);
    g->scales = NEW(float, limits.max_sequences);
    g->draws = NEW(Draw, limits.max_sequences);
    g->ids = NEW(int32_t, limits.max_sequences);
    g->zeros = NEW(int32_t, limits.max_sequences);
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
    free(g->block_caches);
    free(g->scales);
    free(g->draws);
    free(g->ids);
    free(g->zeros);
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
    if (sampling->num_beams > MAX_BEAMS)
        return bad_input(err, "num_beams must be at most %d", MAX_BEAMS);
    return OK;
}

/* As in Megatron, the first token has top_p itself. */
static double top_p_at(const Sampling *sampling, int position)
{
    if (sampling->top_p_decay == 0)
        return sampling->top_p;
    double decayed = sampling->top_p * pow(sampling->top_p_decay, position);
    return fmax(decayed,
                fmax(sampling->top_p_min, FLT_EPSILON)); /* At 0, no token would be left. */
}

static void plan_draws(Generator *g)
{
    const Sampling *sampling = g->stopping.sampling;
    for (int i = 0; i < g->sequences.drawing.n; i++) {
        const Sample *sample = g->sequences.running[g->sequences.drawing.ids[i]].sample;
        double temperature = sample->greedy || g->candidates ? 0 : sampling->temperature;
        g->scales[i] = logit_scale(temperature);
        g->draws[i] = (Draw){.uniform = random_uniform(sample->key, (uint64_t)sample->reply.n),
                             .top_p = (float)top_p_at(sampling, sample->reply.n),
                             .top_k = sampling->top_k,
                             .greedy = temperature == 0,
                             .ban = sample->reply.n < sampling->min_new_tokens};
    }
}

static void copy_pages(Generator *g)
{
    Tokens *copies = &g->sequences.page_copies;
    for (int block = first_cached_block(g); block < g->model->shape.blocks; block++)
        for (int i = 0; i < copies->n; i += 2)
            LAUNCH(g->model->device, copy, tensor_rows(g->block_caches[block], copies->ids[i], 1),
                   tensor_rows(g->block_caches[block], copies->ids[i + 1], 1));
    copies->n = 0;
}

static Status finish_pass(Generator *g, Error *err)
{
    TRY(mesh_finish(g->model->mesh, err));
    return device_finish(g->model->device, err);
}

static Status check_finite(const Generator *g, TokenStats stats, Error *err)
{
    if (isfinite(stats.logprob) && isfinite(stats.entropy))
        return OK;
    return failure(err, "the model's logits are NaN or infinite%s",
                   model_overflow_advice(g->model));
}

static void close_reply(Generator *g, Sample *sample)
{
    reply_close(sample, &g->stopping);
    if (g->watcher)
        g->watcher(g->watcher_context, sample);
}

static Status append_drawn(Generator *g, const Head *head, Error *err)
{
    Sequences *s = &g->sequences;
    head_read_samples(head, g->ids, g->outputs);
    TRY(finish_pass(g, err));
    for (int i = 0; i < s->drawing.n; i++) {
        TRY(check_finite(g, g->outputs[i], err));
        Sequence *sequence = &s->running[s->drawing.ids[i]];
        Sample *sample = sequence->sample;
        reply_append(sample, sequence->max_reply, g->ids[i], g->outputs[i]);
        sequence->finished =
            sample->reply.n == sequence->max_reply || reply_stops(&g->stopping, &sample->reply);
        if (sequence->finished)
            close_reply(g, sample);
    }
    return OK;
}

static Status step_searches(Generator *g, const Candidate *candidates, int per_row, Error *err)
{
    Sequences *s = &g->sequences;
    TRY(finish_pass(g, err));
    for (int i = 0; i < s->drawing.n; i++)
        TRY(check_finite(g, candidates[(ptrdiff_t)i * per_row].stats, err));
    for (int i = 0; i < s->drawing.n; i += g->beams.size) {
        Sample *ended = beams_step(&g->beams, s, s->drawing.ids[i],
                                   candidates + (ptrdiff_t)i * per_row, per_row);
        if (ended && !ended->reply.n)
            return bad_input(err, "min_new_tokens and the stop tokens leave no token to choose");
        if (ended)
            close_reply(g, ended);
    }
    copy_pages(g);
    return OK;
}

static Status advance(Generator *g, Error *err)
{
    Sequences *s = &g->sequences;
    sequences_plan(s);
    plan_draws(g);
    Choice choice = s->n_decoding == s->packed.ids.n && can_record(g->model)
                        ? decode_by_recording(g)
                        : forward_and_choose(g, &g->pass, &s->packed);
    copy_pages(g);
    if (!choice.head.pass)
        return finish_pass(g, err);
    if (!g->candidates)
        return append_drawn(g, &choice.head, err);
    int per_row;
    Candidate *candidates = top_tokens_read(&choice.head, choice.top, &per_row);
    Status status = step_searches(g, candidates, per_row, err);
    free(candidates);
    return status;
}

static Status check_request(const Generator *g, const Batch *batch, const Sampling *sampling,
                            Error *err)
{
    int max_length = g->sequences.max_length;
    TRY(sampling_check(sampling, &g->model->shape, err));
    if (sampling->num_beams > g->most_beams)
        return bad_input(err, "num_beams is %d, but the generator's memory was planned for %d",
                         sampling->num_beams, g->most_beams);
    for (int i = 0; i < batch->n; i++) {
        const Sample *sample = &batch->samples[i];
        if (!sample->prompt.n || sample->prompt.n >= max_length || sample->reply.n)
            return failure(err, "sample %d needs a prompt of 1 to %d tokens, and no reply", i,
                           max_length - 1);
        TRY(architecture_check_ids(&g->model->shape, &sample->prompt, err));
    }
    return OK;
}

static Status run_sequences(Generator *g, Batch *waiting, int unit, Error *err)
{
    Sequences *s = &g->sequences;
    Assumed now = {g->model->weights.data, g->stopping.stop_ids.n, g->candidates};
    if (now.weights != g->assumed.weights || now.stop_ids != g->assumed.stop_ids ||
        now.candidates != g->assumed.candidates)
        forget_recordings(g);
    g->assumed = now;
    Status status = OK;
    for (int started = 0; status == OK && (started < waiting->n || s->n_running > 0);) {
        started += sequences_admit(s, waiting->samples + started, waiting->n - started, unit,
                                   g->stopping.sampling->max_new_tokens);
        status = advance(g, err);
        for (int i = 0; i < s->n_running && status; i++)
            s->running[i].finished = true;
        sequences_retire_finished(s);
    }
    return status;
}

Status generator_run(Generator *g, Batch *batch, const Sampling *sampling, Error *err)
{
    TRY(check_request(g, batch, sampling, err));
    bool searches = sampling->num_beams > 1;
    g->stopping = stopping_create(g->tokenizer, &g->model->shape, sampling);
    g->beams = searches ? beams_create(batch, &g->stopping) : (Beams){.size = 1};
    g->candidates = searches ? beams_candidates(&g->beams) : 0;
    Status status = run_sequences(g, searches ? &g->beams.drafts : batch, g->beams.size, err);
    beams_destroy(&g->beams);
    tokens_free(&g->stopping.stop_ids);
    return status;
}
