#include "engines/models/segment.h"

#include <stdlib.h>

enum { PIECE_FLOATS = 1 << 18, TILE = 16 };

TensorInfo segment_info(const Param *param, const Segment *segment)
{
    int inputs = param->var.value.cols;
    if (param->kind != PARAM_MATRIX)
        return (TensorInfo){segment->name, 1, {segment->outputs}};
    if (param->transposed)
        return (TensorInfo){segment->name, 2, {inputs, segment->outputs}};
    return (TensorInfo){segment->name, 2, {segment->outputs, inputs}};
}

static void transpose(float *to, const float *from, size_t rows, size_t cols)
{
    for (size_t first = 0; first < rows; first += TILE)
        for (size_t col = 0; col < cols; col++)
            for (size_t row = first; row < MIN(first + TILE, rows); row++)
                to[col * rows + row] = from[row * cols + col];
}

/* Some outputs of a parameter, and their values on the host. */
typedef struct {
    Tensor param;
    int first, outputs;
    size_t inputs;
    float *stored, *plain; /* In the file's order and as [outputs, inputs]; often the same. */
} Piece;

static Tensor vector_part(const Piece *piece)
{
    return tensor_place(tensor_shape(piece->param.dtype, 1, piece->outputs), piece->param.data,
                        (size_t)piece->first * dtype_bytes(piece->param.dtype));
}

static void piece_to_device(Device *device, const Piece *p)
{
    if (p->plain != p->stored)
        transpose(p->plain, p->stored, p->inputs, (size_t)p->outputs);
    if (p->param.packed)
        LAUNCH(device, import_rows, p->param, p->first, p->outputs, p->plain);
    else if (p->param.dtype != F32)
        LAUNCH(device, import_rows, vector_part(p), 0, 1, p->plain);
    else
        LAUNCH(device, upload, vector_part(p), p->plain);
}

static void piece_from_device(Device *device, const Piece *p)
{
    if (p->param.packed)
        LAUNCH(device, export_rows, p->plain, p->param, p->first, p->outputs);
    else if (p->param.dtype != F32)
        LAUNCH(device, export_rows, p->plain, vector_part(p), 0, 1);
    else
        LAUNCH(device, download, p->plain, vector_part(p));
    if (p->plain != p->stored)
        transpose(p->stored, p->plain, (size_t)p->outputs, p->inputs);
}

static Status move_segment(const Model *model, const Param *param, const Segment *segment,
                           bool import, SegmentVisitor visit, void *context, Error *err)
{
    Device *device = model->device;
    Piece piece = {.param = param_in(param, model_exact_weights(model))};
    piece.inputs = piece.param.packed ? (size_t)piece.param.cols : 1;
    int most = (int)ROUND_UP(CEIL_DIV(PIECE_FLOATS, piece.inputs), TILE);
    most = param->transposed ? segment->outputs : MIN(most, segment->outputs);
    piece.stored = alloc_resized(NULL, (size_t)most * piece.inputs, 2 * sizeof(float));
    piece.plain = piece.stored + (param->transposed ? (size_t)most * piece.inputs : 0);

    Status status = OK;
    for (int done = 0; done < segment->outputs && status == OK; done += most) {
        piece.first = segment->first + done;
        piece.outputs = MIN(most, segment->outputs - done);
        if (!import)
            piece_from_device(device, &piece);
        status = visit(context, (size_t)done * piece.inputs, (size_t)piece.outputs * piece.inputs,
                       piece.stored, err);
        if (import && status == OK)
            piece_to_device(device, &piece);
    }
    free(piece.stored);
    return status;
}

Status segment_import(const Model *model, const Param *param, const Segment *segment,
                      SegmentVisitor fill, void *context, Error *err)
{
    return move_segment(model, param, segment, true, fill, context, err);
}

Status segment_export(const Model *model, const Param *param, const Segment *segment,
                      SegmentVisitor take, void *context, Error *err)
{
    return move_segment(model, param, segment, false, take, context, err);
}
