/* Rows of this rank's share of a segment, between the host's row-major fp32 and a flat buffer. It
 * talks to no other rank: of a buffer that ZeRO shards, the elements of other replicas are left out
 * of an import, and are zeros in an export. */
#pragma once

#include "engines/models/model.h"

typedef struct {
    const Model *model;
    const Param *param;
    const Segment *segment;
    Tensor buffer; /* "None" for the weights that the model computes with now. */
} Rows;

/* In the master weights, if the parameter has any. */
Rows rows_of(const Model *model, const Param *param, const Segment *segment);
/* For buffers that are sharded or on the host. Does nothing the second time. */
Status rows_reserve_window(Model *model, Error *err);

int rows_at_once(int width);                      /* About a megabyte of them. */
bool rows_are_held(const Rows *rows, Share some); /* False only if none of their elements is. */
void rows_import(const Rows *rows, Share some, const float *values);
void rows_export(const Rows *rows, Share some, float *values);

/* Between two flat buffers of one type, of which one may be on the host. */
void move_run(Device *device, Tensor to, Tensor from);
