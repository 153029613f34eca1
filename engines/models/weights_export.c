#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/files.h"
#include "engines/models/segment.h"
#include "engines/models/weights.h"
#include "engines/store/layout.h"
#include "engines/text/tokenizer.h"

static Status append(void *writer, size_t first UNUSED, size_t count, float *values, Error *err)
{
    return archive_writer_append(writer, values, count, err);
}

static Status append_all(const Model *model, ArchiveWriter *writer, Error *err)
{
    for (size_t i = 0; i < model->n_params; i++) {
        const Param *param = model->params[i];
        for (int s = 0; s < param->n_segments; s++)
            TRY(segment_export(model, param, &param->segments[s], append, writer, err));
    }
    TRY(device_finish(model->device, err));
    return archive_writer_commit(writer, err);
}

static Status write_tensors(const Model *model, const char *folder, Error *err)
{
    TensorInfo *tensors = NEW(TensorInfo, model->n_params * MAX_SEGMENTS);
    int n = 0;
    for (size_t i = 0; i < model->n_params; i++)
        for (int s = 0; s < model->params[i]->n_segments; s++)
            tensors[n++] = segment_info(model->params[i], &model->params[i]->segments[s]);
    ArchiveWriter *writer;
    Status status = archive_writer_open(&writer, folder, tensors, n, err);
    if (status == OK) {
        status = append_all(model, writer, err);
        archive_writer_close(writer);
    }
    free(tensors);
    return status;
}

/* transformers pads a classifier's batch only if the tokenizer names a pad token. */
static Status name_pad_token(const Model *model, const char *folder, Error *err)
{
    Path path = path_join(folder, "tokenizer_config.json");
    if (!model->shape.labels || !is_file(path.text) || !layout_has_tokenizer(folder))
        return OK;
    Tokenizer *tokenizer;
    TRY(tokenizer_load(&tokenizer, folder, err));
    bool pads_with_eos =
        tokenizer_pad(tokenizer) < 0 && tokenizer_eos(tokenizer) == model->shape.pad;
    tokenizer_destroy(tokenizer);
    if (!pads_with_eos)
        return OK;
    json_t *settings;
    TRY(json_read_object(path.text, &settings, err));
    json_object_set(settings, "pad_token", json_object_get(settings, "eos_token"));
    Status status = json_write_object(path.text, settings, err);
    json_decref(settings);
    return status;
}

static Status write_folder(const Model *model, const char *source, const char *folder, Error *err)
{
    TRY(folder_create(folder, err));
    TRY(write_tensors(model, folder, err));
    TRY(tokenizer_copy_files(source, folder, err));
    TRY(name_pad_token(model, folder, err));
    Path generation = path_join(source, "generation_config.json");
    if (!model->shape.labels && is_file(generation.text))
        TRY(file_copy(generation.text, path_join(folder, "generation_config.json").text, err));
    json_t *config = architecture_export(&model->shape);
    Status status = json_write_object(path_join(folder, "config.json").text, config, err);
    json_decref(config);
    return status;
}

/* An earlier save is removed only once the new one has its name. */
static Status replace_folder(const char *from, const char *to, Error *err)
{
    char *old = string_format("%s.replaced", to);
    folder_remove(old);
    bool moved = (!is_folder(to) || rename(to, old) == 0) && rename(from, to) == 0;
    Status status =
        moved ? OK : failure(err, "cannot rename %s to %s: %s", from, to, strerror(errno));
    if (moved)
        folder_remove(old);
    free(old);
    return status;
}

Status weights_export(const Model *model, const char *source, const char *folder, Error *err)
{
    char *partial = string_format("%s.partial", folder);
    Status status = write_folder(model, source, partial, err);
    if (status == OK)
        status = replace_folder(partial, folder, err);
    free(partial);
    return status;
}
