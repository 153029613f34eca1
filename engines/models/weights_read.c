#include <stdlib.h>

#include "engines/models/segment.h"
#include "engines/models/weights.h"

typedef struct {
    const Model *model;
    const char *path;
    Archive *archive;
    bool *used; /* For each of the archive's tensors. */
    int index;  /* The one being read. */
} Reader;

static Status read_piece(void *context, size_t first, size_t count, float *values, Error *err)
{
    const Reader *reader = context;
    return archive_read(reader->archive, reader->index, first, count, values, err);
}

static Status read_segment(Reader *reader, const Param *param, const Segment *segment, Error *err)
{
    const char *prefix = reader->model->lora.rank && !param->is_factor ? PEFT_PREFIX : "";
    char *name = string_format("%s%s", prefix, segment->name);
    reader->index = archive_find(reader->archive, name);
    free(name);
    if (reader->index < 0)
        return bad_input(err, "%s lacks tensor %s, which this model trains", reader->path,
                         segment->name);
    reader->used[reader->index] = true;
    TRY(archive_check_shape(reader->archive, reader->index, segment_info(param, segment),
                            "this model's has", err));
    return segment_import(reader->model, param, segment, read_piece, reader, err);
}

static Status read_all(Reader *reader, Error *err)
{
    const Model *model = reader->model;
    for (size_t i = 0; i < model->n_params; i++) {
        const Param *param = model->params[i];
        for (int s = 0; s < param->n_segments && !param->frozen; s++)
            TRY(read_segment(reader, param, &param->segments[s], err));
    }
    for (int i = 0; i < archive_size(reader->archive); i++)
        if (!reader->used[i])
            return bad_input(err, "%s has tensor %s, which this model does not train", reader->path,
                             archive_info(reader->archive, i)->name);
    return device_finish(model->device, err);
}

Status weights_read_file(const Model *model, const char *path, Error *err)
{
    Reader reader = {model, path};
    TRY(archive_open_file(&reader.archive, path, err));
    reader.used = NEW(bool, archive_size(reader.archive));
    Status status = read_all(&reader, err);
    free(reader.used);
    archive_close(reader.archive);
    return status;
}
