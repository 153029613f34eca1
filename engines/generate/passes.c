#include "engines/generate/passes.h"

#include <stdlib.h>

static const size_t DEFAULT_CACHE_BYTES = (size_t)2 << 30;
/* A recorded pass is padded to a multiple of this many rows, so that few are needed. */
enum { RECORDED_ROWS = 8 };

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

void generator_copy_pages(Generator *g)
{
    Tokens *copies = &g->sequences.page_copies;
    for (int block = first_cached_block(g); block < g->model->shape.blocks; block++)
        for (int i = 0; i < copies->n; i += 2)
            LAUNCH(g->model->device, copy, tensor_rows(g->block_caches[block], copies->ids[i], 1),
                   tensor_rows(g->block_caches[block], copies->ids[i + 1], 1));
    copies->n = 0;
}

Choice generator_pass(Generator *g)
{
    const Sequences *s = &g->sequences;
    Assumed now = {g->model->weights.data, g->stopping.stop_ids.n, g->candidates};
    if (now.weights != g->assumed.weights || now.stop_ids != g->assumed.stop_ids ||
        now.candidates != g->assumed.candidates)
        forget_recordings(g);
    g->assumed = now;
    Choice choice = s->n_decoding == s->packed.ids.n && can_record(g->model)
                        ? decode_by_recording(g)
                        : forward_and_choose(g, &g->pass, &s->packed);
    generator_copy_pages(g);
    return choice;
}
