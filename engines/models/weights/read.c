#include <stdlib.h>

#include "engines/models/weights.h"
#include "engines/models/weights/streaming.h"

typedef struct {
    const Archive *archive;
    int index; /* -1 if the archive lacks it. */
} Stored;

static Stored find(const Archive *archive, const Model *model, const Param *param,
                   const Segment *segment)
{
    const char *prefix = model->lora.rank && !param->is_factor ? PEFT_PREFIX : "";
    char *name = string_format("%s%s", prefix, segment->name);
    Stored stored = {archive, archive_find(archive, name)};
    free(name);
    return stored;
}

static Status read_piece(void *context, size_t first, size_t count, float *values, Error *err)
{
    const Stored *stored = context;
    return archive_read(stored->archive, stored->index, first, count, values, err);
}

static Status check_tensors(const Archive *archive, const Model *model, const char *path,
                            bool *used, Error *err)
{
    for (size_t i = 0; i < model->n_params; i++) {
        const Param *param = model->params[i];
        for (int s = 0; s < param->n_segments && !param->frozen; s++) {
            const Segment *segment = &param->segments[s];
            int index = find(archive, model, param, segment).index;
            if (index < 0)
                return bad_input(err, "%s lacks tensor %s, which this model trains", path,
                                 segment->name);
            used[index] = true;
            TRY(archive_check_shape(archive, index, segment_info(param, segment),
                                    "this model's has", err));
        }
    }
    for (int i = 0; i < archive_size(archive); i++)
        if (!used[i])
            return bad_input(err, "%s has tensor %s, which this model does not train", path,
                             archive_info(archive, i)->name);
    return OK;
}

Status weights_open_file(Archive **out, const Model *model, const char *path, Error *err)
{
    TRY(archive_open_file(out, path, err));
    bool *used = NEW(bool, archive_size(*out));
    Status status = check_tensors(*out, model, path, used, err);
    free(used);
    return status;
}

Status weights_stream_file(const Archive *archive, const Model *model, const Param *param,
                           const Segment *segment, SegmentSink sink, Error *err)
{
    Stored stored = find(archive, model, param, segment);
    return segment_stream(param, segment, read_piece, &stored, sink, err);
}

static Status import_all(const Archive *archive, const Model *model, Error *err)
{
    for (size_t i = 0; i < model->n_params; i++) {
        const Param *param = model->params[i];
        for (int s = 0; s < param->n_segments && !param->frozen; s++) {
            Stored stored = find(archive, model, param, &param->segments[s]);
            TRY(segment_import(model, param, &param->segments[s], read_piece, &stored, err));
        }
    }
    return device_finish(model->device, err);
}

Status weights_read_file(const Model *model, const char *path, Error *err)
{
    Archive *archive;
    Status status = weights_open_file(&archive, model, path, err);
    if (status == OK)
        status = import_all(archive, model, err);
    archive_close(archive);
    return status;
}
