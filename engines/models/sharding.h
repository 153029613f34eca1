/* Which ranks hold which part of each parameter. The families know nothing of it.
 *
 * Parameters come in units, which pipeline stages hold and ZeRO moves whole: the token table, the
 * rest of what precedes the blocks, each block, and what follows them. Where replicas
 * hold different experts, each block's experts are a further unit, after all those. */
#pragma once

#include "engines/models/model.h"

enum { UNIT_TOKENS, UNIT_START, UNIT_FIRST_BLOCK };

static inline int unit_end(const Model *model)
{
    return UNIT_FIRST_BLOCK + model->shape.blocks;
}

static inline int unit_count(const Model *model)
{
    return unit_end(model) + 1 + (model->mesh->expert_peers.size > 1 ? model->shape.blocks : 0);
}

static inline int unit_of_experts(const Model *model, int block)
{
    return (model->mesh->expert_peers.size > 1 ? unit_end(model) + 1 : UNIT_FIRST_BLOCK) + block;
}

/* Of a block's unit, or of its experts'. */
static inline int unit_block(const Model *model, int unit)
{
    return unit - (unit > unit_end(model) ? unit_end(model) + 1 : UNIT_FIRST_BLOCK);
}

/* The ranks that train the same weights of the unit. */
static inline const Group *unit_replicas(const Model *model, int unit)
{
    return unit > unit_end(model) ? &model->mesh->expert_replicas : &model->mesh->replicas;
}

static inline bool unit_is_block(const Model *model, int unit)
{
    return unit >= UNIT_FIRST_BLOCK && unit < unit_end(model);
}

Share stage_blocks(const Architecture *shape, Parallel layout, int stage);
/* The pipeline rank that has the unit. A tied token table has a copy on the last too. */
int unit_owner(const Model *model, Parallel layout, int unit);
bool param_is_held(const Model *model, const Param *param); /* By this rank. */
bool model_ties_head(const Model *model);

/* Whether no earlier tensor or pipeline rank has the same elements. */
bool param_is_first_copy(const Model *model, const Param *param);

/* What a rank has of one stripe of a checkpoint's tensor, as [outputs, inputs]. */
typedef struct {
    Share outputs, inputs;
    int row; /* Where that starts in the rank's share of the segment. */
} Region;

/* It has no outputs if the parameter is an expert's that other ranks hold. */
Region segment_region(const Param *param, const Segment *segment, int stripe, Parallel layout,
                      int rank);
Region segment_own_region(const Model *model, const Param *param, const Segment *segment,
                          int stripe);

static inline int segment_stripes(const Segment *segment)
{
    return MAX(segment->stripes, 1);
}

/* Narrows the parameters that a family has declared to this rank's share. */
void model_shard(Model *model);
