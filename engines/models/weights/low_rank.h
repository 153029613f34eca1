/* An adapter's change to one checkpoint tensor, scale * B A, merged on the host. */
#pragma once

#include "engines/models/model.h"

typedef struct {
    float *a, *b; /* [rank, inputs] and [outputs, rank], for the caller to fill. */
    int rank, inputs, outputs, threads;
    bool transposed;
    float scale;
} LowRank;

LowRank low_rank_create(const Model *model, const Param *param, const Segment *segment, int rank,
                        float scale);
void low_rank_destroy(LowRank *change); /* Accepts a zeroed one. */
/* Adds it to whole rows of the tensor, as a SegmentVisitor gets them. A zeroed one adds nothing. */
void low_rank_add(const LowRank *change, size_t first, size_t count, float *values);
