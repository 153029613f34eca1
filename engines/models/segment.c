#include "engines/models/segment.h"

#include <stdlib.h>
#include <string.h>

enum { PIECE_FLOATS = 1 << 18, TILE = 16 };

TensorInfo segment_info(const Param *param, const Segment *segment)
{
    int inputs = segment->inputs ? segment->inputs : param->var.value.cols;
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
    size_t first_input, inputs, width; /* The file has `inputs` of a row's `width` columns. */
    bool transposed;
    float *stored, *plain; /* In the file's order and as [outputs, width]; often the same. */
} Piece;

static Tensor vector_part(const Piece *piece)
{
    return tensor_place(tensor_shape(piece->param.dtype, 1, piece->outputs), piece->param.data,
                        (size_t)piece->first * dtype_bytes(piece->param.dtype));
}

static void piece_to_device(Device *device, const Piece *p)
{
    if (p->transposed)
        transpose(p->plain, p->stored, p->inputs, (size_t)p->outputs);
    for (size_t row = 0; row < (size_t)p->outputs && p->inputs < p->width; row++) {
        float *whole = memset(p->plain + row * p->width, 0, p->width * sizeof(float));
        memcpy(whole + p->first_input, p->stored + row * p->inputs, p->inputs * sizeof(float));
    }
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
    if (p->transposed)
        transpose(p->stored, p->plain, (size_t)p->outputs, p->inputs);
    for (size_t row = 0; row < (size_t)p->outputs && p->inputs < p->width; row++)
        memcpy(p->stored + row * p->inputs, p->plain + row * p->width + p->first_input,
               p->inputs * sizeof(float));
}

static Status move_segment(const Model *model, const Param *param, const Segment *segment,
                           bool import, SegmentVisitor visit, void *context, Error *err)
{
    Device *device = model->device;
    Piece piece = {.param =
                       param_in(param, param->frozen ? model->base : model_exact_weights(model)),
                   .first_input = (size_t)segment->first_input,
                   .transposed = param->transposed};
    piece.width = piece.param.packed ? (size_t)piece.param.cols : 1;
    piece.inputs = segment->inputs ? (size_t)segment->inputs : piece.width;
    int most = (int)ROUND_UP(CEIL_DIV(PIECE_FLOATS, piece.width), TILE);
    most = param->transposed ? segment->outputs : MIN(most, segment->outputs);
    piece.stored = alloc_resized(NULL, (size_t)most * piece.width, 2 * sizeof(float));
    bool rearranged = piece.transposed || piece.inputs < piece.width;
    piece.plain = piece.stored + (rearranged ? (size_t)most * piece.width : 0);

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

static Status copy_in(void *whole, size_t first, size_t count, float *values, Error *err UNUSED)
{
    memcpy(values, (const float *)whole + first, count * sizeof *values);
    return OK;
}

static Status copy_out(void *whole, size_t first, size_t count, float *values, Error *err UNUSED)
{
    memcpy((float *)whole + first, values, count * sizeof *values);
    return OK;
}

void segment_write(const Model *model, const Param *param, const Segment *segment,
                   const float *values)
{
    segment_import(model, param, segment, copy_in, (void *)values, NULL);
}

void segment_read(const Model *model, const Param *param, const Segment *segment, float *values)
{
    segment_export(model, param, segment, copy_out, values, NULL);
}
