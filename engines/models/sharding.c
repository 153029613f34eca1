#include "engines/models/sharding.h"

#include "engines/parallel/timetable.h"

Share stage_blocks(const Architecture *shape, Parallel layout, int stage)
{
    return share_of(shape->blocks, stage_count(layout), stage);
}

int unit_owner(const Model *model, Parallel layout, int unit)
{
    int stage = 0;
    while (stage + 1 < stage_count(layout) &&
           unit_block(model, unit) >= stage_blocks(&model->shape, layout, stage + 1).first)
        stage++;
    return stage % layout.pipeline;
}

bool model_ties_head(const Model *model)
{
    return model->head.weight == model->tokens;
}

static bool unit_is_held(const Model *model, int unit)
{
    const Group *stages = &model->mesh->pipeline;
    return unit_owner(model, model->mesh->layout, unit) == stages->rank ||
           (unit == UNIT_TOKENS && model_ties_head(model) && stages->rank == stages->size - 1);
}

/* The tensor ranks that divide a parameter: all of them, or its expert's group. */
static int ranks_dividing(const Param *param, Parallel layout)
{
    return layout.tensor / (param->experts ? parallel_tensor_groups(layout) : 1);
}

/* Experts go first to the groups of tensor ranks, and each group's then to its peers. */
static Share experts_reached(int count, Parallel layout, int rank)
{
    int groups = parallel_tensor_groups(layout);
    return share_of(count, groups, rank % layout.tensor / (layout.tensor / groups));
}

static Share experts_held(int count, Parallel layout, int rank)
{
    int peers = parallel_expert_peers(layout);
    Share reached = experts_reached(count, layout, rank);
    Share own = share_of(reached.count, peers, parallel_replica(layout, rank) % peers);
    return (Share){reached.first + own.first, own.count};
}

static bool is_of_absent_expert(const Param *param, Parallel layout, int rank)
{
    return param->experts &&
           !share_overlap(experts_held(param->experts, layout, rank), (Share){param->expert, 1})
                .count;
}

bool param_is_held(const Model *model, const Param *param)
{
    const Mesh *mesh = model->mesh;
    return unit_is_held(model, param->unit) &&
           !is_of_absent_expert(param, mesh->layout, mesh->all.rank);
}

bool param_is_first_copy(const Model *model, const Param *param)
{
    const Mesh *mesh = model->mesh;
    return mesh->pipeline.rank == unit_owner(model, mesh->layout, param->unit) &&
           (param->axis != SPLIT_NONE || mesh->tensor.rank == 0);
}

static Region part_of(const Param *param, const Segment *segment, int stripe, int parts, int part)
{
    int each = segment->all_outputs / segment_stripes(segment);
    Share outputs = param->axis == SPLIT_OUTPUTS ? share_of(each, parts, part) : (Share){0, each};
    Share inputs = param->axis == SPLIT_INPUTS ? share_of(segment->all_inputs, parts, part)
                                               : (Share){0, segment->all_inputs};
    return (Region){{stripe * each + outputs.first, outputs.count}, inputs, stripe * outputs.count};
}

Region segment_region(const Param *param, const Segment *segment, int stripe, Parallel layout,
                      int rank)
{
    int parts = ranks_dividing(param, layout);
    Region region = part_of(param, segment, stripe, parts, rank % parts);
    if (is_of_absent_expert(param, layout, rank))
        region.outputs.count = 0;
    return region;
}

Region segment_own_region(const Model *model, const Param *param, const Segment *segment,
                          int stripe)
{
    return segment_region(param, segment, stripe, model->mesh->layout, model->mesh->all.rank);
}

/* GPT-2 keeps queries, keys and values in one tensor. */
static void mark_stripes(Var *qkv)
{
    if (qkv && param_of(qkv)->n_segments == 1)
        param_of(qkv)->segments[0].stripes = 3;
}

static void narrow(const Model *model, Var *var, int unit, Split split)
{
    if (!var)
        return;
    Param *param = param_of(var);
    int parts = ranks_dividing(param, model->mesh->layout), rows = 0, cols = 0;
    param->unit = unit;
    param->axis = split;
    param->most_rows = 0;
    for (Segment *s = param->segments; s < param->segments + param->n_segments; s++) {
        Region own = segment_own_region(model, param, s, 0);
        Region largest = part_of(param, s, 0, parts, parts - 1);
        s->first = rows;
        s->outputs = own.outputs.count * segment_stripes(s);
        rows += s->outputs;
        cols = own.inputs.count;
        param->most_rows += largest.outputs.count * segment_stripes(s);
        param->most_cols = largest.inputs.count;
    }
    var->value = param->kind == PARAM_MATRIX ? device_packed_shape(model->device, rows, cols)
                                             : tensor_shape(model->device->dtype, 1, rows);
}

static void narrow_layer(const Model *model, Layer *layer, int unit, Split split)
{
    narrow(model, layer->weight, unit, split);
    narrow(model, layer->bias, unit, split == SPLIT_OUTPUTS ? split : SPLIT_NONE);
    layer->split = model->mesh->tensor.size > 1 ? split : SPLIT_NONE;
}

static void narrow_experts(const Model *model, Experts *experts, int block)
{
    const Mesh *mesh = model->mesh;
    int count = model->shape.experts.count;
    if (!experts->router.weight)
        return;
    assert(count % parallel_expert_groups(mesh->layout) == 0);
    assert(mesh->expert_peers.size == 1 || mesh->layout.zero < 2);
    experts->reached = experts_reached(count, mesh->layout, mesh->all.rank);
    experts->held = experts_held(count, mesh->layout, mesh->all.rank);
    narrow_layer(model, &experts->router, UNIT_FIRST_BLOCK + block, SPLIT_NONE);
    for (int e = 0; e < count; e++) {
        narrow(model, experts->up[e], unit_of_experts(model, block), SPLIT_OUTPUTS);
        narrow(model, experts->down[e], unit_of_experts(model, block), SPLIT_INPUTS);
    }
}

void model_shard(Model *model)
{
    int ranks = model->mesh->tensor.size, end = unit_end(model);
    Heads all = model->shape.heads;
    assert(all.keys % model->mesh->sequence.size == 0 &&
           model->shape.blocks >= stage_count(model->mesh->layout));
    model->heads = (Heads){all.queries / ranks, all.keys / ranks, all.width};

    narrow(model, model->tokens, UNIT_TOKENS, SPLIT_OUTPUTS);
    narrow(model, model->positions, UNIT_START, SPLIT_NONE);
    narrow(model, model->token_types, UNIT_START, SPLIT_NONE);
    narrow(model, model->distance_biases[0], UNIT_START, SPLIT_NONE);
    narrow(model, model->distance_biases[1], UNIT_START, SPLIT_NONE);
    narrow_layer(model, &model->embedding_norm, UNIT_START, SPLIT_NONE);
    for (int unit = UNIT_FIRST_BLOCK; unit < end; unit++) {
        Block *b = &model->blocks[unit - UNIT_FIRST_BLOCK];
        mark_stripes(b->qkv.weight);
        mark_stripes(b->qkv.bias);
        narrow_layer(model, &b->attention_norm, unit, SPLIT_NONE);
        narrow_layer(model, &b->qkv, unit, SPLIT_OUTPUTS);
        narrow_layer(model, &b->query_norm, unit, SPLIT_NONE);
        narrow_layer(model, &b->key_norm, unit, SPLIT_NONE);
        narrow_layer(model, &b->attention_out, unit, SPLIT_INPUTS);
        narrow_layer(model, &b->cross_norm, unit, SPLIT_NONE);
        narrow_layer(model, &b->cross_query, unit, SPLIT_OUTPUTS);
        narrow_layer(model, &b->cross_kv, unit, SPLIT_OUTPUTS);
        narrow_layer(model, &b->cross_out, unit, SPLIT_INPUTS);
        narrow_layer(model, &b->last_norm, unit, SPLIT_NONE);
        narrow_layer(model, &b->mlp_norm, unit, SPLIT_NONE);
        narrow_layer(model, &b->up, unit, SPLIT_OUTPUTS);
        narrow_layer(model, &b->down, unit, SPLIT_INPUTS);
        narrow_experts(model, &b->experts, unit - UNIT_FIRST_BLOCK);
    }
    narrow_layer(model, &model->final_norm, end, SPLIT_NONE);
    narrow_layer(model, &model->pooler, end, SPLIT_NONE);
    narrow_layer(model, &model->transform, end, SPLIT_NONE);
    narrow_layer(model, &model->transform_norm, end, SPLIT_NONE);
    narrow_layer(model, &model->order_head, end, SPLIT_NONE);
    if (model_ties_head(model))
        narrow(model, model->head.bias, end, SPLIT_OUTPUTS);
    else
        narrow_layer(model, &model->head, end, model->shape.labels ? SPLIT_NONE : SPLIT_OUTPUTS);
}
