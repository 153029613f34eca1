/* Where parameters lie in the flat buffers: the weights, the base, and those that mirror the
 * weights. A whole buffer has this rank's units one after another. One that ZeRO shards has, of
 * each unit, this replica's equal part. */
#pragma once

#include "engines/models/sharding.h"

void flat_lay_out(Model *model); /* After the parameters change, and before there are weights. */
/* The shape of a buffer that mirrors the weights, and that ZeRO shards from `stage` on. */
Tensor flat_mirror_shape(const Model *model, DType dtype, int stage);

/* The weights of a rank that holds them all, as one rank alone lays them out: without the padding
 * that lets each unit divide among the replicas. */
Tensor flat_unpadded_shape(const Model *model);
void flat_copy_unpadded(const Model *model, Tensor to);

/* All of a unit, in a whole buffer. */
Tensor unit_in(const Model *model, bool frozen, int unit, Tensor buffer);
/* This replica's part of a unit, in any buffer; all of it without ZeRO. */
Tensor unit_part_in(const Model *model, bool frozen, int unit, Tensor buffer);

/* Those of a parameter's stored elements that are in this replica's part; all without ZeRO. */
Extent param_part(const Model *model, const Param *param);
Extent param_held_in(const Model *model, const Param *param, Tensor buffer);
Tensor param_run_in(const Model *model, const Param *param, Tensor buffer, Extent run);

static inline bool flat_is_whole(const Model *model, bool frozen, Tensor buffer)
{
    return buffer.size == model->flats[frozen].size;
}

static inline Extent extent_overlap(Extent a, Extent b)
{
    size_t first = MAX(a.first, b.first), end = MIN(a.first + a.count, b.first + b.count);
    return end > first ? (Extent){first, end - first} : (Extent){0};
}

/* Where ZeRO has a unit whole for a while. The blocks take turns at two places, and every other
 * unit has its own. */
size_t flat_passing_size(const Model *model, bool frozen);
Tensor unit_passing_in(const Model *model, bool frozen, int unit, Tensor passing);
Tensor param_passing_in(const Model *model, const Param *param, Tensor passing);
