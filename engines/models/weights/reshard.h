/* Weights from one layout to another. Each rank of the source exports a part: its share of the
 * tensors that are not frozen, as plain fp32. Where an element lies follows from shapes alone. */
#pragma once

#include "engines/models/model.h"

/* `model` may be of any layout, and on a shape-only device. */
size_t reshard_part_floats(const Model *model, Parallel source, int rank);
/* Every rank calls it. It takes the master weights, unless ZeRO has sharded those. */
void reshard_export(const Model *model, float *part);

/* Reads floats [first, first + count) of a source rank's part. Within a part, reads only go on. */
typedef Status (*PartReader)(void *context, int rank, size_t first, size_t count, float *out,
                             Error *err);
/* Reads what this rank holds, a few megabytes at a time, and talks to no other rank. */
Status reshard_import(const Model *model, Parallel source, PartReader read, void *context,
                      Error *err);
