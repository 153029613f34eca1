/* T5's forward pass. */
#include "engines/models/families/sides.h"
#include "engines/models/families/t5.h"
#include "engines/models/forward.h"
#include "engines/tensor/slices.h"

typedef struct {
    const Model *model;
    Sides batch;
    Tensor buckets[2]; /* Of each distance from -reach to reach, on each side. */
    const Tensor *caches;
} Context;

static Var *normalized(Pass *p, const Model *m, Var *x, Layer norm)
{
    return rms_norm(p, x, norm, m->shape.norm_eps);
}

static Var *attend_to_self(Pass *p, const Context *c, int i, int which, Var *x)
{
    const Model *m = c->model;
    const Block *b = &m->blocks[i];
    const Side *side = &c->batch.sides[which];
    Attention spec = side->attention;
    spec.dropout = attention_dropout(p, m, i, side->keys);
    if (c->caches && which == DECODER)
        spec.cache = c->caches[i];
    Var *bias = take_columns(p, gather(p, m->distance_biases[which], c->buckets[which]),
                             group_share(&p->mesh->tensor, m->shape.heads.queries));
    Var *qkv = linear(p, normalized(p, m, x, b->attention_norm), b->qkv, NULL);
    return project_and_add(p, attention(p, qkv, bias, &spec, side->attended_pairs),
                           b->attention_out,
                           dropout_at(p, m, DROP_ATTENTION_OUT, i, side->own_keys), x);
}

static Var *in_batch_order(Pass *p, const Side *side, Var *x, Layer layer)
{
    return gather_passing(p, linear(p, x, layer, NULL), side->to_batch);
}

/* Without replies it only fills the cache; without prompts it only reads it. */
static Var *attend_across(Pass *p, const Context *c, int i, Var *encoded, Var *x)
{
    const Model *m = c->model;
    const Block *b = &m->blocks[i];
    const Side *sides = c->batch.sides;
    int site = m->shape.blocks + i; /* Its masks are not those of the attention before it. */
    Attention spec = c->batch.across;
    spec.dropout = attention_dropout(p, m, site, p->dropout_keys.all);
    if (c->caches)
        spec.cache = c->caches[i];
    Var *queries =
        x ? in_batch_order(p, &sides[DECODER], normalized(p, m, x, b->cross_norm), b->cross_query)
          : NULL;
    Var *kv = encoded ? in_batch_order(p, &sides[ENCODER], encoded, b->cross_kv) : NULL;
    Var *qkv = join_columns(p, queries, kv, 3 * m->heads.queries * m->heads.width);
    Var *mixed = attention(p, qkv, NULL, &spec, c->batch.crossing_pairs);
    if (!x)
        return NULL;
    return project_and_add(p, gather(p, mixed, sides[DECODER].from_batch), b->cross_out,
                           dropout_at(p, m, DROP_ATTENTION_OUT, site, sides[DECODER].own_keys), x);
}

static Var *mlp(Pass *p, const Model *m, int i, const Side *side, Var *x)
{
    const Block *b = &m->blocks[i];
    Var *up = linear(p, normalized(p, m, x, b->mlp_norm), b->up, NULL);
    Var *inner = (m->shape.gated_mlp ? gate : activate)(p, up, m->shape.activation);
    Dropout spec = dropout_at(p, m, DROP_MLP_INNER, i, side->keys);
    spec.first_col = group_share(&p->mesh->tensor, m->shape.mlp_width).first;
    dropout(p, inner, spec, NULL);
    return project_and_add(p, inner, b->down, dropout_at(p, m, DROP_MLP_OUT, i, side->own_keys), x);
}

static Var *rows_of_side(Pass *p, const Side *side, Var *x)
{
    return side->rows ? take_rows(p, x, side->own) : NULL;
}

static Var *encode(Pass *p, const Context *c, int i, Var *x)
{
    const Model *m = c->model;
    const Side *side = &c->batch.sides[ENCODER];
    Var *y = mlp(p, m, i, side, attend_to_self(p, c, i, ENCODER, rows_of_side(p, side, x)));
    if (i == m->shape.encoder_blocks - 1) {
        y = normalized(p, m, y, m->blocks[i].last_norm);
        dropout(p, y, dropout_at(p, m, DROP_FINAL, i, side->own_keys), NULL);
    }
    return replace_rows(p, x, side->own.first, y);
}

static Var *decode(Pass *p, const Context *c, int i, Var *x)
{
    const Side *sides = c->batch.sides;
    Var *encoded = rows_of_side(p, &sides[ENCODER], x), *y = rows_of_side(p, &sides[DECODER], x);
    y = attend_across(p, c, i, encoded, y ? attend_to_self(p, c, i, DECODER, y) : NULL);
    if (!y)
        return replace_rows(p, x, 0, NULL);
    y = mlp(p, c->model, i, &sides[DECODER], y);
    if (i == c->model->shape.blocks - 1)
        return gather_across(p, row_sharers(p), y, c->batch.own_outputs);
    return encoded ? replace_rows(p, x, sides[DECODER].own.first, y) : y;
}

static Var *block(Pass *p, const void *context, int i, Var *x)
{
    const Context *c = context;
    return (i < c->model->shape.encoder_blocks ? encode : decode)(p, c, i, x);
}

Var *t5_forward(Pass *p, const Model *m, const Packed *batch, const Tensor *caches)
{
    const Architecture *a = &m->shape;
    Context c = {m, sides_upload(p, m, batch), .caches = caches};
    for (int side = 0; side < 2; side++)
        c.buckets[side] = pass_upload(p, tensor_shape(I32, 2 * a->distances.reach + 1, 1),
                                      a->distances.bucket_of[side]);
    Var *x = gather_across(p, &p->mesh->tensor, m->tokens, c.batch.ids);
    dropout(p, x, dropout_at(p, m, DROP_EMBEDDING, 0, c.batch.own_keys), NULL);
    int first = c.batch.sides[ENCODER].rows ? 0 : a->encoder_blocks;
    x = pass_blocks(p, block, &c, sizeof c, (Share){first, a->blocks - first}, x);
    if (!batch->outputs.n)
        return NULL;
    x = drop(p, m, DROP_FINAL, 0, normalized(p, m, x, m->final_norm));
    if (a->output_scale != 0)
        scale_by(p, x, a->output_scale);
    return x;
}
