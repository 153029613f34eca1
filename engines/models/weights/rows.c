#include "engines/models/weights/rows.h"

#include <stdlib.h>
#include <string.h>

#include "engines/models/flat.h"

enum { PIECE_FLOATS = 1 << 18 };

Rows rows_of(const Model *model, const Param *param, const Segment *segment)
{
    return (Rows){model, param, segment, param->frozen ? model->base : model_exact_weights(model)};
}

int rows_at_once(int width)
{
    return ROUND_UP(CEIL_DIV(PIECE_FLOATS, width), PACKED_ROWS);
}

void move_run(Device *device, Tensor to, Tensor from)
{
    if (to.on_host)
        LAUNCH(device, download, to.data, from);
    else if (from.on_host)
        LAUNCH(device, upload, to, from.data);
    else
        LAUNCH(device, copy, to, from);
}

/* A vector counts as one column. */
static int rows_in(Tensor param)
{
    return param.packed ? param.rows : param.cols;
}

static int width_of(Tensor param)
{
    return param.packed ? param.cols : 1;
}

/* Of the rows from `first` on, which is a multiple of PACKED_ROWS. */
static Tensor window_shape(const Device *device, Tensor param, int first)
{
    int rows = MIN(rows_at_once(width_of(param)), rows_in(param) - first);
    return param.packed ? device_packed_shape(device, rows, param.cols)
                        : tensor_shape(F32, 1, rows);
}

Status rows_reserve_window(Model *model, Error *err)
{
    if (model->window.size)
        return OK;
    for (size_t i = 0; i < model->n_params; i++)
        model->window.size = MAX(model->window.size,
                                 window_shape(model->device, model->params[i]->var.value, 0).size);
    return device_allocate_scratch(model->device, &model->window, err);
}

static void move_directly(Device *device, Tensor param, Share rows, float *host, bool import)
{
    if (!param.packed) {
        param = tensor_place(tensor_shape(param.dtype, 1, rows.count), param.data,
                             (size_t)rows.first * dtype_bytes(param.dtype));
        rows = (Share){0, 1};
    }
    bool is_plain = !param.packed && param.dtype == F32;
    if (import && is_plain)
        LAUNCH(device, upload, param, host);
    else if (import)
        LAUNCH(device, import_rows, param, rows.first, rows.count, host);
    else if (is_plain)
        LAUNCH(device, download, host, param);
    else
        LAUNCH(device, export_rows, host, param, rows.first, rows.count);
}

/* Only the device knows its layout, so the held elements go to a small matrix of their own there.
 */
static void move_through_window(const Rows *r, Share rows, float *host, bool import)
{
    Device *device = r->model->device;
    Tensor param = r->param->var.value;
    size_t width = (size_t)width_of(param);
    int end = rows.first + rows.count, step = rows_at_once((int)width);
    for (int first = rows.first / PACKED_ROWS * PACKED_ROWS; first < end; first += step) {
        Tensor window = tensor_retyped(window_shape(device, param, first), r->buffer.dtype);
        window.data = r->model->window.data;
        size_t start = (size_t)first * width;
        Extent run = extent_overlap((Extent){start, window.size},
                                    param_held_in(r->model, r->param, r->buffer));
        Share some = share_overlap(rows, (Share){first, step});
        float *values = host + (size_t)(some.first - rows.first) * width;
        if (!run.count && !import)
            memset(values, 0, (size_t)some.count * width * sizeof *values);
        if (!run.count)
            continue;
        Tensor held = param_run_in(r->model, r->param, r->buffer, run);
        Tensor shown = tensor_run(window, run.first - start, run.count);
        LAUNCH(device, zero, window);
        move_run(device, shown, held);
        move_directly(device, window, (Share){some.first - first, some.count}, values, import);
        if (import)
            move_run(device, held, shown);
    }
}

static void move_whole_rows(const Rows *r, Share some, float *host, bool import)
{
    some.first += r->segment->first;
    if (!r->buffer.size)
        move_directly(r->model->device, r->param->var.value, some, host, import);
    else if (flat_is_whole(r->model, r->param->frozen, r->buffer) && !r->buffer.on_host)
        move_directly(r->model->device, param_in(r->param, r->buffer), some, host, import);
    else
        move_through_window(r, some, host, import);
}

/* A segment that is only some of its parameter's columns has zeros in the others. */
static void move(const Rows *r, Share some, float *values, bool import)
{
    size_t inputs = (size_t)r->segment->inputs, width = (size_t)r->param->var.value.cols;
    if (!inputs) {
        move_whole_rows(r, some, values, import);
        return;
    }
    float *wide = NEW(float, size_product((size_t)some.count, width));
    float *own = wide + r->segment->first_input;
    for (size_t row = 0; row < (size_t)some.count && import; row++)
        memcpy(own + row * width, values + row * inputs, inputs * sizeof *values);
    move_whole_rows(r, some, wide, import);
    for (size_t row = 0; row < (size_t)some.count && !import; row++)
        memcpy(values + row * inputs, own + row * width, inputs * sizeof *values);
    free(wide);
}

bool rows_are_held(const Rows *r, Share some)
{
    size_t width = (size_t)width_of(r->param->var.value);
    size_t first = (size_t)r->segment->first + (size_t)some.first;
    size_t start = first / PACKED_ROWS * PACKED_ROWS;
    size_t end = ROUND_UP(first + (size_t)some.count, PACKED_ROWS);
    Extent around = {start * width, (end - start) * width};
    return some.count && extent_overlap(around, param_held_in(r->model, r->param, r->buffer)).count;
}

void rows_import(const Rows *rows, Share some, const float *values)
{
    move(rows, some, (float *)values, true);
}

void rows_export(const Rows *rows, Share some, float *values)
{
    move(rows, some, values, false);
}
