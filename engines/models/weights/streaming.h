/* A model's tensors from their files or seeds, piece by piece, for a model that has no memory. */
#pragma once

#include "engines/models/weights/segment.h"

/* Receives a tensor in order, a few whole rows at a time, and may change the values. */
typedef struct {
    SegmentVisitor take;
    void *context;
} SegmentSink;

Status segment_stream(const Param *param, const Segment *segment, SegmentVisitor fill,
                      void *context, SegmentSink sink, Error *err);

/* What weights_load would load. Opening checks names and shapes. Close *out even after a failure.
 */
typedef struct Loader Loader;
Status weights_open(Loader **out, const Model *model, const char *folder, Error *err);
Status weights_stream(Loader *loader, const Param *param, const Segment *segment, SegmentSink sink,
                      Error *err);
void weights_close(Loader *loader); /* Accepts NULL. */

/* What weights_randomize would draw. */
Status weights_stream_random(const Model *model, uint64_t seed, const Param *param,
                             const Segment *segment, SegmentSink sink, Error *err);

/* What weights_read_file would read. Close *out even after a failure. */
Status weights_open_file(Archive **out, const Model *model, const char *path, Error *err);
Status weights_stream_file(const Archive *archive, const Model *model, const Param *param,
                           const Segment *segment, SegmentSink sink, Error *err);

/* Stands in for a model's memory when it is exported. */
typedef struct Supply {
    Status (*stream)(void *context, const Param *param, const Segment *segment, SegmentSink sink,
                     Error *err);
    void *context;
} Supply;
