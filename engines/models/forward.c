#include "engines/models/forward.h"

#include "engines/models/sharding.h"
#include "engines/parallel/timetable.h"
#include "engines/tensor/mirrored.h"
#include "engines/tensor/split_vocabulary.h"

const Group *row_sharers(const Pass *pass)
{
    return pass->splits_rows ? &pass->mesh->sequence : &MESH_ALONE.sequence;
}

Var *embed_tokens(Pass *pass, const Model *model, const Inputs *inputs)
{
    return gather_across(pass, &pass->mesh->tensor, model->tokens, inputs->ids);
}

/* The balance of the experts is over all rows. */
bool keeps_only_outputs(const Pass *pass, const Model *model, int block)
{
    return block == model->shape.blocks - 1 && !pass->balance;
}

Var *attention_sublayer(Pass *pass, const Model *model, int block, Var *qkv, Var *residual,
                        const Inputs *inputs)
{
    Attention spec = inputs->attention;
    if (inputs->caches)
        spec.cache = inputs->caches[block];
    spec.dropout = attention_dropout(pass, model, block, pass->dropout_keys.all);
    Var *mixed =
        attention(pass, split_heads(pass, qkv, model->heads), NULL, &spec, inputs->attended_pairs);
    if (keeps_only_outputs(pass, model, block)) {
        mixed = gather(pass, mixed, inputs->outputs);
        residual = gather_across(pass, row_sharers(pass), residual, inputs->own_outputs);
    }
    mixed = join_heads(pass, mixed, (Heads){model->heads.queries, 0, model->heads.width});
    return project_and_add(pass, mixed, model->blocks[block].attention_out,
                           own_rows_dropout(pass, model, DROP_ATTENTION_OUT, block), residual);
}

Var *mlp_output(Pass *pass, const Model *model, int block, Var *x, Var *residual)
{
    return project_and_add(pass, x, model->blocks[block].down,
                           own_rows_dropout(pass, model, DROP_MLP_OUT, block), residual);
}

/* Some of the ids, as upload_own_ids numbers them. */
static Tensor upload_within(Pass *pass, const Tokens *ids, Share some, Share own)
{
    Tensor uploaded = pass_lasting(pass, tensor_shape(I32, some.count, 1));
    upload_own_ids(pass->device, uploaded, ids->ids ? ids->ids + some.first : NULL, own);
    return uploaded;
}

static Tensor upload_some(Pass *pass, const Tokens *ids, Share some)
{
    return pass_upload(pass, tensor_shape(I32, some.count, 1),
                       ids->ids ? ids->ids + some.first : NULL);
}

static Tensor upload_positions(Pass *pass, const Architecture *shape, const Packed *batch,
                               Share some)
{
    if (!shape->first_position || !batch->spans)
        return upload_some(pass, &batch->positions, some);
    Tokens positions = {0};
    int pad = shape->first_position - 1;
    for (int row = 0, last = pad; row < batch->ids.n; row++) {
        if (batch->positions.ids[row] == 0)
            last = pad;
        tokens_push(&positions, batch->ids.ids[row] == pad ? pad : ++last);
    }
    Tensor uploaded = upload_some(pass, &positions, some);
    tokens_free(&positions);
    return uploaded;
}

static Tensor rotary_angles(Pass *pass, const Architecture *shape, Tensor positions)
{
    int width = shape->heads.width;
    Tensor frequencies = pass_upload(pass, tensor_shape(F32, 1, width / 2), shape->frequencies);
    Tensor angles = pass_lasting(pass, tensor_shape(F32, positions.rows, width));
    LAUNCH(pass->device, rotary_angles, angles, positions, frequencies);
    return angles;
}

static void upload_rows(Pass *pass, const Packed *batch, Inputs *inputs)
{
    const Architecture *shape = &inputs->model->shape;
    const Mesh *mesh = pass->mesh;
    Share shared = group_share(&mesh->context, batch->ids.n), outputs = {0, batch->outputs.n};
    Share own = group_share(row_sharers(pass), batch->ids.n);
    inputs->ids =
        upload_within(pass, &batch->ids, shared, group_share(&mesh->tensor, shape->vocabulary));
    Tensor positions = upload_positions(pass, shape, batch, shared);
    inputs->positions = tensor_rows(positions, own.first - shared.first, own.count);
    if (shape->token_types && batch->types.n) {
        inputs->types = upload_some(pass, &batch->types, own);
    } else if (shape->token_types) {
        inputs->types = pass_lasting(pass, inputs->positions);
        LAUNCH(pass->device, zero, inputs->types);
    }
    inputs->outputs = inputs->own_outputs = upload_some(pass, &batch->outputs, outputs);
    if (row_sharers(pass)->size > 1)
        inputs->own_outputs = upload_within(pass, &batch->outputs, outputs, own);
    if (shape->frequencies)
        inputs->angles = rotary_angles(pass, shape, positions);
}

Tensor upload_pages(Pass *pass, const Packed *batch)
{
    Tensor pages = pass_lasting(pass, tensor_shape(I32, batch->page_room, 1));
    device_upload(pass->device, tensor_rows(pages, 0, batch->pages.n), batch->pages.ids);
    return pages;
}

static void upload_spans(Pass *pass, const Packed *batch, Inputs *inputs)
{
    const Model *model = inputs->model;
    int ranks = pass->mesh->context.size;
    Heads heads = {model->heads.queries / ranks, model->heads.keys / ranks, model->heads.width};
    Attention *a = &inputs->attention;
    *a = (Attention){heads, model->shape.attention_scale, architecture_is_causal(&model->shape),
                     batch->longest};
    a->pages = upload_pages(pass, batch);
    a->spans = pass_upload(pass, tensor_shape(BYTES, batch->n_spans, sizeof(Span)), batch->spans);
    for (int i = 0; i < batch->n_spans && batch->spans; i++) {
        Span span = batch->spans[i];
        double own = a->causal ? (span.length + 1) / 2.0 : span.length;
        inputs->attended_pairs += span.length * (span.past + own);
    }
}

static Var *one_block(Pass *pass, const void *context, int index, Var *x)
{
    const Inputs *inputs = context;
    return inputs->model->shape.family->block(pass, inputs->model, index, x, inputs);
}

Var *model_forward(Pass *pass, const Model *model, const Packed *batch, const Tensor *caches,
                   int stage, Var *x)
{
    const Family *family = model->shape.family;
    if (family->forward)
        return family->forward(pass, model, batch, caches);
    Parallel layout = model->mesh->layout;
    Inputs inputs = {.model = model, .caches = caches};
    upload_rows(pass, batch, &inputs);
    upload_spans(pass, batch, &inputs);
    upload_dropout_keys(pass, model, batch);
    if (stage == 0)
        x = drop(pass, model, DROP_EMBEDDING, 0, family->embed(pass, model, &inputs));
    x = pass_blocks(pass, one_block, &inputs, sizeof inputs,
                    stage_blocks(&model->shape, layout, stage), x);
    if (stage < stage_count(layout) - 1)
        return x;
    if (pass->balance)
        x = gather_across(pass, row_sharers(pass), x, inputs.own_outputs);
    bool is_masked = !architecture_is_causal(&model->shape) && !model->shape.labels;
    return is_masked ? x : family->finish(pass, model, x);
}
