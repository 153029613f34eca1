#include "engines/train/state_export.h"

#include <stdlib.h>

#include "base/digest.h"
#include "engines/models/lora.h"
#include "engines/models/weights.h"
#include "engines/models/weights/streaming.h"
#include "engines/store/halves.h"
#include "engines/store/layout.h"
#include "engines/store/locate.h"
#include "engines/train/state.h"

typedef struct {
    Device *device;
    const char *folder;
    const StateExport *request;
    SavedState saved;
    Model *model;     /* Only its shapes. */
    Archive *trained; /* All that is not frozen. */
    Loader *base;     /* NULL unless it is needed and in files. */
} Source;

typedef struct {
    DType dtype;
    SegmentSink sink;
} Rounding;

/* The adapter has learned beside the base as the trainer held it. */
static Status round_base(void *context, size_t first, size_t count, float *values, Error *err)
{
    const Rounding *r = context;
    if (r->dtype != F32) {
        uint16_t *narrow = NEW(uint16_t, count);
        halves_narrow(r->dtype, values, count, narrow);
        halves_widen(r->dtype, narrow, count, values);
        free(narrow);
    }
    return r->sink.take(r->sink.context, first, count, values, err);
}

static Status stream(void *context, const Param *param, const Segment *segment, SegmentSink sink,
                     Error *err)
{
    const Source *s = context;
    if (!param->frozen)
        return weights_stream_file(s->trained, s->model, param, segment, sink, err);
    SegmentSink rounded = {round_base, &(Rounding){s->saved.dtype, sink}};
    if (s->saved.base_is_random)
        return weights_stream_random(s->model, s->saved.base_seed, param, segment, rounded, err);
    return weights_stream(s->base, param, segment, rounded, err);
}

static Status check_base(json_t *files, const char *base, Error *err)
{
    const char *name;
    json_t *known;
    json_object_foreach(files, name, known)
    {
        Path path = path_join(base, name);
        FileDigest digest;
        if (!ends_with(name, ".safetensors"))
            continue;
        TRY(file_digest(path.text, &digest, err));
        if (!string_is(digest.hex, json_member_string(known, "digest")))
            return bad_input(err,
                             "%s is not the base that the adapter was trained on; put that back, "
                             "or export with --part adapter",
                             path.text);
    }
    return OK;
}

static Status open_base(Source *source, const char *base, Error *err)
{
    TRY(check_base(source->request->base_files, base, err));
    return source->saved.base_is_random ? OK
                                        : weights_open(&source->base, source->model, base, err);
}

static Status find_use(const Source *source, ModelUse *use, Error *err)
{
    Peft peft;
    Status status = peft_open(&peft, source->folder, err);
    *use = source->request->is_critic           ? USE_AS_CRITIC
           : status == OK && peft_labels(&peft) ? USE_AS_REWARD_MODEL
                                                : USE_AS_LANGUAGE_MODEL;
    peft_close(&peft);
    return status;
}

static Status open_adapted(Source *source, Error *err)
{
    bool merges = !source->request->adapter_only;
    ModelNeed need = merges && !source->saved.base_is_random ? NEED_WEIGHTS : NEED_CONFIG;
    Path adapter, base;
    ModelUse use;
    TRY(model_locate(source->folder, NULL, need, &adapter, err));
    TRY(model_base_folder(adapter.text, &base, err));
    TRY(find_use(source, &use, err));
    TRY(model_create(&source->model, source->device, base.text, use, err));
    TRY(lora_attach(source->model, &(LoraSettings){.saved = source->folder}, err));
    return merges ? open_base(source, base.text, err) : OK;
}

static Status convert(Source *source, const char *to, Error *err)
{
    const StateExport *request = source->request;
    const char *from = source->folder;
    TRY(state_describe(from, &source->saved, err));
    if (request->average && !source->saved.has_average)
        return bad_input(err, "%s has no moving average: its run did not set policy.ema", from);
    if (request->adapter_only && !layout_is_adapter(from))
        return bad_input(err, "%s has no adapter: its run did not set policy.lora", from);
    TRY(layout_is_adapter(from)
            ? open_adapted(source, err)
            : model_create(&source->model, source->device, from, USE_AS_STORED, err));
    Path weights = request->average ? state_average_path(from) : state_weights_path(from);
    TRY(weights_open_file(&source->trained, source->model, weights.text, err));
    const json_t *lora = source->model->lora.config;
    ExportSettings settings = {from,
                               request->adapter_only,
                               json_member_string(lora, "base_model_name_or_path"),
                               json_member_string(lora, "revision"),
                               request->dtype,
                               .supply = &(Supply){stream, source}};
    return weights_write_folder(source->model, &settings, to, err);
}

Status state_export(Device *device, const char *from, const StateExport *request, const char *to,
                    Error *err)
{
    Source source = {device, from, request};
    Status status = convert(&source, to, err);
    weights_close(source.base);
    archive_close(source.trained);
    model_destroy(source.model);
    return status;
}
