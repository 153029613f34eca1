#include "engines/models/weights/reshard.h"

#include <stdlib.h>
#include <string.h>

#include "engines/models/flat.h"
#include "engines/models/gathering.h"
#include "engines/models/weights/rows.h"

/* One stripe of a tensor that is not frozen. */
typedef struct {
    const Model *model;
    size_t index; /* Of its parameter. */
    int segment, stripe;
    Rows rows;
} Cursor;

static Cursor before_first(const Model *model)
{
    return (Cursor){model, .stripe = -1};
}

static bool advance(Cursor *c)
{
    for (c->stripe++; c->index < c->model->n_params; c->index++, c->segment = 0) {
        const Param *param = c->model->params[c->index];
        for (; c->segment < param->n_segments && !param->frozen; c->segment++, c->stripe = 0) {
            c->rows = rows_of(c->model, param, &param->segments[c->segment]);
            assert(c->rows.param && c->rows.segment);
            if (c->stripe < segment_stripes(c->rows.segment))
                return true;
        }
    }
    return false;
}

/* What a rank's part has of it, row-major. Replicas divide the rows among them. */
static Region exported(const Cursor *c, Parallel source, int rank)
{
    const Param *param = c->rows.param;
    Coordinates at = parallel_coordinates(source, rank);
    if (at.pipeline != unit_owner(c->model, source, param->unit) ||
        (param->axis == SPLIT_NONE && at.tensor > 0))
        return (Region){0};
    Region all = segment_region(param, c->rows.segment, c->stripe, source, rank);
    int peers = param->experts ? parallel_expert_peers(source) : 1;
    Share rows = share_of(all.outputs.count, source.data * source.context / peers,
                          parallel_replica(source, rank) / peers);
    return (Region){{all.outputs.first + rows.first, rows.count}, all.inputs, all.row + rows.first};
}

static size_t floats_in(Region region)
{
    return size_product((size_t)region.outputs.count, (size_t)region.inputs.count);
}

size_t reshard_part_floats(const Model *model, Parallel source, int rank)
{
    size_t floats = 0;
    for (Cursor c = before_first(model); advance(&c);)
        floats += floats_in(exported(&c, source, rank));
    return floats;
}

void reshard_export(const Model *model, float *part)
{
    gathering_begin(model);
    for (Cursor c = before_first(model); advance(&c);) {
        const Param *param = c.rows.param;
        int block = param->unit - UNIT_FIRST_BLOCK;
        if (unit_is_block(model, param->unit))
            gathering_block(model, block, block + 1);
        Region region = exported(&c, model->mesh->layout, model->mesh->all.rank);
        if (!flat_is_whole(model, false, c.rows.buffer))
            c.rows.buffer = (Tensor){0};
        if (region.outputs.count)
            rows_export(&c.rows, (Share){region.row, region.outputs.count}, part);
        part += floats_in(region);
    }
}

typedef struct {
    Parallel source;
    PartReader read;
    void *context;
    Region *regions; /* For each source rank: what it has of the present stripe, */
    size_t *starts;  /* and where in its part. */
} Import;

/* Fills `values`, which are `wanted`, as far as one source rank can. */
static Status read_overlap(const Import *in, int rank, Region wanted, float *values, Error *err)
{
    Region there = in->regions[rank];
    Share rows = share_overlap(wanted.outputs, there.outputs);
    Share cols = share_overlap(wanted.inputs, there.inputs);
    if (!rows.count || !cols.count)
        return OK;
    size_t from_width = (size_t)there.inputs.count, to_width = (size_t)wanted.inputs.count;
    size_t first = in->starts[rank] + (size_t)(rows.first - there.outputs.first) * from_width;
    size_t count = (size_t)rows.count * from_width;
    values += (size_t)(rows.first - wanted.outputs.first) * to_width;
    if (from_width == to_width && cols.count == wanted.inputs.count)
        return in->read(in->context, rank, first, count, values, err);
    float *read = NEW(float, count);
    Status status = in->read(in->context, rank, first, count, read, err);
    for (size_t row = 0; row < (size_t)rows.count; row++)
        memcpy(values + row * to_width + (cols.first - wanted.inputs.first),
               read + row * from_width + (cols.first - there.inputs.first),
               (size_t)cols.count * sizeof *values);
    free(read);
    return status;
}

static Status import_stripe(const Import *in, const Cursor *c, Error *err)
{
    const Rows *to = &c->rows;
    Region own = segment_own_region(to->model, to->param, to->segment, c->stripe);
    int most = rows_at_once(to->segment->all_inputs);
    float *values =
        NEW(float, size_product((size_t)MIN(most, own.outputs.count), (size_t)own.inputs.count));
    Status status = OK;
    for (int done = 0; done < own.outputs.count && status == OK; done += most) {
        Share rows = {own.row + done, MIN(most, own.outputs.count - done)};
        Region wanted = {{own.outputs.first + done, rows.count}, own.inputs};
        if (!rows_are_held(to, rows))
            continue;
        for (int rank = 0; rank < parallel_ranks(in->source) && status == OK; rank++)
            status = read_overlap(in, rank, wanted, values, err);
        rows_import(to, rows, values);
    }
    free(values);
    return status;
}

Status reshard_import(const Model *model, Parallel source, PartReader read, void *context,
                      Error *err)
{
    int ranks = parallel_ranks(source);
    Import in = {source, read, context, NEW(Region, ranks), NEW(size_t, ranks)};
    Status status = OK;
    for (Cursor c = before_first(model); status == OK && advance(&c);) {
        for (int rank = 0; rank < ranks; rank++) {
            in.starts[rank] += floats_in(in.regions[rank]);
            in.regions[rank] = exported(&c, source, rank);
        }
        status = import_stripe(&in, &c, err);
    }
    free(in.regions);
    free(in.starts);
    return status;
}
