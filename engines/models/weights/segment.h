/* A checkpoint tensor's way to and from the device, in pieces of bounded size. It uses the
 * master weights if the model has them. An import takes what this rank holds, and may skip the
 * other pieces. An export is a collective, unless each rank has all: every rank gets every piece.
 */
#pragma once

#include "engines/models/model.h"
#include "engines/store/safetensors.h"

/* Elements [first, first + count) of the tensor, in the file's order. */
typedef Status (*SegmentVisitor)(void *context, size_t first, size_t count, float *values,
                                 Error *err);

/* Visitors whose context is the whole tensor on the host: one reads it, the other fills it. */
Status segment_copy_in(void *whole, size_t first, size_t count, float *values, Error *err);
Status segment_copy_out(void *whole, size_t first, size_t count, float *values, Error *err);

TensorInfo segment_info(const Param *param, const Segment *segment);
/* `fill` supplies each piece. */
Status segment_import(const Model *model, const Param *param, const Segment *segment,
                      SegmentVisitor fill, void *context, Error *err);
/* `take` receives each piece. */
Status segment_export(const Model *model, const Param *param, const Segment *segment,
                      SegmentVisitor take, void *context, Error *err);
/* An import from the whole tensor on the host. */
void segment_write(const Model *model, const Param *param, const Segment *segment,
                   const float *values);
