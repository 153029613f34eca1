#include <stdlib.h>
#include <string.h>

#include "base/files.h"
#include "engines/models/weights.h"
#include "engines/models/weights/low_rank.h"
#include "engines/models/weights/streaming.h"
#include "engines/store/layout.h"
#include "engines/store/locate.h"
#include "engines/text/tokenizer.h"

typedef struct {
    const Model *model;
    const ExportSettings *settings;
    ArchiveWriter *writer; /* Only rank 0 has one. */
    const char *name;      /* Of the tensor being written. */
    LowRank change;        /* To it. */
} Export;

static bool is_exported(const Export *e, const Param *param)
{
    return e->settings->adapter_only ? !param->frozen : !param->is_factor;
}

static Status append(void *context, size_t first, size_t count, float *values, Error *err)
{
    const Export *e = context;
    if (!e->writer)
        return OK;
    low_rank_add(&e->change, first, count, values);
    if (e->settings->only_finite && !all_finite(values, count))
        return failure(err, "training has left NaN or infinite values in %s", e->name);
    return archive_writer_append(e->writer, values, count, err);
}

static Status stream(const Export *e, const Param *param, const Segment *segment, SegmentSink sink,
                     Error *err)
{
    const Supply *supply = e->settings->supply;
    return supply ? supply->stream(supply->context, param, segment, sink, err)
                  : segment_export(e->model, param, segment, sink.take, sink.context, err);
}

static Status read_change(Export *e, const Param *param, const Segment *segment, Error *err)
{
    const Lora *lora = &e->model->lora;
    for (int s = 0; param->b && s < param->b->n_segments; s++) {
        if (param->b->segments[s].first != segment->first)
            continue;
        e->change = low_rank_create(e->model, param, segment, lora->rank, lora->scale);
        TRY(stream(e, param->a, &param->a->segments[s],
                   (SegmentSink){segment_copy_out, e->change.a}, err));
        return stream(e, param->b, &param->b->segments[s],
                      (SegmentSink){segment_copy_out, e->change.b}, err);
    }
    return OK;
}

static Status append_all(Export *e, Error *err)
{
    const Model *model = e->model;
    for (size_t i = 0; i < model->n_params; i++) {
        const Param *param = model->params[i];
        for (int s = 0; s < param->n_segments && is_exported(e, param); s++) {
            e->name = param->segments[s].name;
            Status status = read_change(e, param, &param->segments[s], err);
            if (status == OK)
                status = stream(e, param, &param->segments[s], (SegmentSink){append, e}, err);
            low_rank_destroy(&e->change);
            TRY(mesh_agree(model->mesh, status, err));
        }
    }
    TRY(mesh_agree(model->mesh, device_finish(model->device, err), err));
    return ON_RANK_0(model->mesh,
                     (e->settings->unsynced ? archive_writer_commit_unsynced
                                            : archive_writer_commit)(e->writer, err),
                     err);
}

Status weights_write_file(const Model *model, const ExportSettings *settings, Path path, Error *err)
{
    Export *e = &(Export){model, settings};
    TensorInfo *tensors = NEW(TensorInfo, model->n_params * MAX_SEGMENTS);
    int n = 0;
    for (size_t i = 0; i < model->n_params; i++) {
        const Param *param = model->params[i];
        const char *prefix = e->settings->adapter_only && !param->is_factor ? PEFT_PREFIX : "";
        for (int s = 0; s < param->n_segments && is_exported(e, param); s++, n++) {
            tensors[n] = segment_info(param, &param->segments[s]);
            tensors[n].name = string_format("%s%s", prefix, tensors[n].name);
        }
    }
    Status status = ON_RANK_0(
        model->mesh, archive_writer_open_file(&e->writer, path, settings->dtype, tensors, n, err),
        err);
    if (status == OK)
        status = append_all(e, err);
    archive_writer_close(e->writer);
    for (int i = 0; i < n; i++)
        free((void *)tensors[i].name);
    free(tensors);
    return status;
}

/* transformers pads a classifier's batch only if the tokenizer names a pad token. */
static Status name_pad_token(const Model *model, const char *folder, Error *err)
{
    int32_t pad = model->shape.pad;
    if (!model->shape.labels || pad < 0 || !layout_has_tokenizer(folder))
        return OK;
    Tokenizer *tokenizer;
    TRY(tokenizer_load(&tokenizer, folder, err));
    /* To name an ordinary token would make it special, and change how texts are split. */
    Status status = tokenizer_pad(tokenizer) < 0 && tokenizer_is_special(tokenizer, pad)
                        ? tokenizer_set_pad_token(folder, tokenizer_token_text(tokenizer, pad), err)
                        : OK;
    tokenizer_destroy(tokenizer);
    return status;
}

static json_t *adapter_config(const Export *e)
{
    bool classifies = e->model->shape.labels;
    json_t *config = json_deep_copy(e->model->lora.config);
    json_object_update_new(
        config, json_pack("{ss? ss? ss so? sb}", "base_model_name_or_path", e->settings->base_name,
                          "revision", e->settings->revision, "task_type",
                          classifies                       ? "SEQ_CLS"
                          : e->model->shape.encoder_blocks ? "SEQ_2_SEQ_LM"
                                                           : "CAUSAL_LM",
                          "modules_to_save", classifies ? json_pack("[s]", "score") : NULL,
                          "inference_mode", true));
    return config;
}

static Status copy_generation_config(const Export *e, const char *folder, Error *err)
{
    Path base;
    Error ignored; /* The weights are worth saving without it. */
    if (e->settings->adapter_only || e->model->shape.labels ||
        model_base_folder(e->settings->source, &base, &ignored))
        return OK;
    Path from = path_join(base.text, "generation_config.json");
    Path to = path_join(folder, "generation_config.json");
    return is_file(from.text) ? file_copy(from.text, to.text, err) : OK;
}

static json_t *model_config(const Export *e)
{
    static const char *const names[] = {[F32] = "float32", [BF16] = "bfloat16", [F16] = "float16"};
    json_t *config = architecture_export(&e->model->shape);
    json_object_set_new(config, "dtype", json_string(names[e->settings->dtype]));
    json_object_set_new(config, "torch_dtype", json_string(names[e->settings->dtype]));
    return config;
}

static Status write_small_files(const Model *model, const ExportSettings *settings,
                                const char *folder, Error *err)
{
    const Export e = {model, settings};
    bool adapter = settings->adapter_only;
    TRY(tokenizer_copy_files(model_tokenizer_folder(settings->source).text, folder, err));
    TRY(name_pad_token(model, folder, err));
    TRY(copy_generation_config(&e, folder, err));
    json_t *config = adapter ? adapter_config(&e) : model_config(&e);
    Path path = path_join(folder, adapter ? ADAPTER_CONFIG : "config.json");
    Status status = json_write_object(path.text, config, err);
    json_decref(config);
    return status;
}

Status weights_write_folder(const Model *model, const ExportSettings *settings, const char *folder,
                            Error *err)
{
    Path path = path_join(folder, settings->adapter_only ? ADAPTER_WEIGHTS : WEIGHTS_FILE);
    TRY(weights_write_file(model, settings, path, err));
    return ON_RANK_0(model->mesh, write_small_files(model, settings, folder, err), err);
}

static Status write_and_rename(const Model *model, const ExportSettings *settings,
                               const char *folder, Error *err)
{
    const Mesh *mesh = model->mesh;
    if (mesh_leads(mesh))
        folder_recover(folder);
    char *partial = string_format("%s.partial", folder);
    Status status = ON_RANK_0(mesh, folder_create_empty(partial, err), err);
    if (status == OK)
        status = weights_write_folder(model, settings, partial, err);
    if (status == OK)
        status = ON_RANK_0(mesh, folder_replace(partial, folder, err), err);
    if (status && mesh_leads(mesh)) /* On a full disk it holds the last of the space. */
        folder_remove(partial);
    free(partial);
    return status;
}

Status weights_export(const Model *model, const char *source, const char *folder, Error *err)
{
    return write_and_rename(model, &(ExportSettings){source}, folder, err);
}

Status weights_export_adapter(const Model *model, const char *source, const char *base_name,
                              const char *revision, const char *folder, Error *err)
{
    assert(model->lora.rank);
    return write_and_rename(model, &(ExportSettings){source, true, base_name, revision}, folder,
                            err);
}
