#include "engines/models/weights/segment.h"

#include <stdlib.h>
#include <string.h>

#include "engines/models/flat.h"
#include "engines/models/weights/rows.h"

enum { TILE = 16 };

TensorInfo segment_info(const Param *param, const Segment *segment)
{
    int outputs = segment->all_outputs, inputs = segment->all_inputs;
    if (param->kind != PARAM_MATRIX)
        return (TensorInfo){segment->name, 1, {outputs}};
    if (param->transposed)
        return (TensorInfo){segment->name, 2, {inputs, outputs}};
    return (TensorInfo){segment->name, 2, {outputs, inputs}};
}

static void transpose(float *to, const float *from, size_t rows, size_t cols)
{
    for (size_t first = 0; first < rows; first += TILE)
        for (size_t col = 0; col < cols; col++)
            for (size_t row = first; row < MIN(first + TILE, rows); row++)
                to[col * rows + row] = from[row * cols + col];
}

/* Some outputs of a checkpoint's tensor, and their values on the host. */
typedef struct {
    Rows rows;
    Share outputs, own_inputs;
    int most;
    size_t inputs;
    /* In the file's order, as [outputs, inputs], and this rank's columns alone; often the same. */
    float *stored, *plain, *narrow;
} Piece;

/* A piece has about a megabyte, or `floats` if that is more. */
static Piece piece_create(const Model *model, const Param *param, const Segment *segment,
                          size_t floats)
{
    Piece p = {rows_of(model, param, segment)};
    p.own_inputs = segment_own_region(model, param, segment, 0).inputs;
    p.inputs = (size_t)segment->all_inputs;
    int rows = (int)(floats / p.inputs) / PACKED_ROWS * PACKED_ROWS;
    p.most = MIN(param->transposed ? INT32_MAX : MAX(rows, rows_at_once(segment->all_inputs)),
                 segment->all_outputs);
    size_t size = size_product((size_t)p.most, p.inputs);
    bool is_cut = p.own_inputs.count < segment->all_inputs;
    p.stored = alloc_resized(NULL, size, (1 + param->transposed + is_cut) * sizeof(float));
    p.plain = p.stored + (param->transposed ? size : 0);
    p.narrow = p.plain + (is_cut ? size : 0);
    return p;
}

static bool piece_advance(Piece *p)
{
    int done = p->outputs.first + p->outputs.count;
    p->outputs = (Share){done, MIN(p->most, p->rows.segment->all_outputs - done)};
    return p->outputs.count > 0;
}

/* This rank's rows of one stripe of the piece, counted in its share of the segment. */
static Share own_rows(const Piece *p, int stripe, float **values)
{
    Region own = segment_own_region(p->rows.model, p->rows.param, p->rows.segment, stripe);
    Share rows = share_overlap(p->outputs, own.outputs);
    size_t skipped = rows.count ? (size_t)(rows.first - p->outputs.first) : 0;
    *values = p->narrow + skipped * (size_t)p->own_inputs.count;
    return (Share){own.row + rows.first - own.outputs.first, rows.count};
}

static bool holds_any(const Piece *p)
{
    float *values;
    for (int stripe = 0; stripe < segment_stripes(p->rows.segment); stripe++)
        if (rows_are_held(&p->rows, own_rows(p, stripe, &values)))
            return true;
    return false;
}

static void move_own_rows(const Piece *p, bool import)
{
    for (int stripe = 0; stripe < segment_stripes(p->rows.segment); stripe++) {
        float *values;
        Share rows = own_rows(p, stripe, &values);
        if (rows.count && import)
            rows_import(&p->rows, rows, values);
        else if (rows.count)
            rows_export(&p->rows, rows, values);
    }
}

static void move_own_columns(const Piece *p, bool import)
{
    size_t width = (size_t)p->own_inputs.count;
    for (size_t row = 0; row < (size_t)p->outputs.count && width < p->inputs; row++) {
        float *plain = p->plain + row * p->inputs + p->own_inputs.first;
        float *narrow = p->narrow + row * width;
        memcpy(import ? narrow : plain, import ? plain : narrow, width * sizeof(float));
    }
}

static Status visit_piece(const Piece *p, SegmentVisitor visit, void *context, Error *err)
{
    return visit(context, (size_t)p->outputs.first * p->inputs,
                 (size_t)p->outputs.count * p->inputs, p->stored, err);
}

Status segment_import(const Model *model, const Param *param, const Segment *segment,
                      SegmentVisitor fill, void *context, Error *err)
{
    Piece p = piece_create(model, param, segment, 0);
    Status status = OK;
    while (status == OK && piece_advance(&p)) {
        if (!holds_any(&p) || (status = visit_piece(&p, fill, context, err)))
            continue;
        if (param->transposed)
            transpose(p.plain, p.stored, p.inputs, (size_t)p.outputs.count);
        move_own_columns(&p, true);
        move_own_rows(&p, true);
    }
    free(p.stored);
    return status;
}

static void collect_piece(const Piece *p)
{
    const Rows *r = &p->rows;
    const Mesh *mesh = r->model->mesh;
    size_t bytes = (size_t)p->outputs.count * p->inputs * sizeof(float);
    bool is_whole = flat_is_whole(r->model, r->param->frozen, r->buffer);
    const Group *replicas = unit_replicas(r->model, r->param->unit);
    bool has_all = is_whole && replicas->size == mesh->all.size;
    bool gives = param_is_first_copy(r->model, r->param) && (!is_whole || replicas->rank == 0);
    if (!has_all)
        memset(p->plain, 0, bytes);
    if (has_all || (gives && holds_any(p))) {
        move_own_rows(p, false);
        move_own_columns(p, false);
    }
    if (!has_all)
        group_merge(&mesh->all, p->plain, bytes);
}

Status segment_export(const Model *model, const Param *param, const Segment *segment,
                      SegmentVisitor take, void *context, Error *err)
{
    Piece p = piece_create(model, param, segment, model->mesh->staging.size);
    Status status = OK;
    while (piece_advance(&p)) { /* Even after a failure, to stay in step with the other ranks. */
        collect_piece(&p);
        if (param->transposed)
            transpose(p.stored, p.plain, (size_t)p.outputs.count, p.inputs);
        if (status == OK)
            status = visit_piece(&p, take, context, err);
    }
    free(p.stored);
    return status;
}

Status segment_copy_in(void *whole, size_t first, size_t count, float *values, Error *err UNUSED)
{
    memcpy(values, (const float *)whole + first, count * sizeof *values);
    return OK;
}

Status segment_copy_out(void *whole, size_t first, size_t count, float *values, Error *err UNUSED)
{
    memcpy((float *)whole + first, values, count * sizeof *values);
    return OK;
}

void segment_write(const Model *model, const Param *param, const Segment *segment,
                   const float *values)
{
    segment_import(model, param, segment, segment_copy_in, (void *)values, NULL);
}
