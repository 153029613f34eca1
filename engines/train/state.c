#include "engines/train/state.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/log.h"
#include "engines/models/weights.h"
#include "engines/store/halves.h"
#include "engines/store/layout.h"

/* In a folder of their own, as some servers load every safetensors file beside a config.json. */
static const char STATE[] = OPTIMIZER_FOLDER "/state.json",
                  MEAN[] = OPTIMIZER_FOLDER "/exp_avg.safetensors",
                  VARIANCE[] = OPTIMIZER_FOLDER "/exp_avg_sq.safetensors",
                  AVERAGE[] = OPTIMIZER_FOLDER "/ema.safetensors";

Path state_weights_path(const char *folder)
{
    return path_join(folder, layout_is_adapter(folder) ? ADAPTER_WEIGHTS : WEIGHTS_FILE);
}

Path state_average_path(const char *folder)
{
    return path_join(folder, AVERAGE);
}

static Status write_mirror(const Model *model, Tensor values, Path path, Error *err)
{
    Model view = model_with_values(model, values);
    ExportSettings settings = {.adapter_only = model->lora.rank, .unsynced = true};
    return values.size ? weights_write_file(&view, &settings, path, err) : OK;
}

static Status write_description(const Model *model, const OptimizerState *state,
                                const ModelOrigin *origin, Path path, Error *err)
{
    json_t *json =
        json_pack("{ss si sb ss sf si}", "optimizer", state->mean.size ? "adamw" : "sgd", "updates",
                  state->steps, "ema", state->average.size != 0, "precision",
                  dtype_name(model->weights.dtype), "loss_scale", (double)model->loss_scale,
                  "updates_at_loss_scale", state->steps_at_scale);
    /* As text, since readers of JSON round large integers. */
    if (model->lora.rank && origin->is_random)
        json_object_set_new(json, "base_seed", json_sprintf("%" PRIu64, origin->seed));
    Status status = json_write_object(path.text, json, err);
    json_decref(json);
    return status;
}

static Status create_folders(const char *folder, Error *err)
{
    TRY(folder_create_empty(folder, err));
    return folder_create(path_join(folder, OPTIMIZER_FOLDER).text, err);
}

static Status write_all(const Model *model, const OptimizerState *state, const ModelOrigin *origin,
                        const char *folder, Error *err)
{
    TRY(ON_RANK_0(model->mesh, create_folders(folder, err), err));
    /* Wrecked weights must not take the place of a checkpoint that is of use. */
    ExportSettings settings = {origin->folder,   model->lora.rank, origin->name,
                               origin->revision, .unsynced = true, .only_finite = true};
    TRY(weights_write_folder(model, &settings, folder, err));
    TRY(write_mirror(model, state->mean, path_join(folder, MEAN), err));
    TRY(write_mirror(model, state->variance, path_join(folder, VARIANCE), err));
    TRY(write_mirror(model, state->average, path_join(folder, AVERAGE), err));
    return ON_RANK_0(model->mesh,
                     write_description(model, state, origin, path_join(folder, STATE), err), err);
}

Status state_save(const Model *model, Optimizer *optimizer, const ModelOrigin *origin,
                  const char *folder, Error *err)
{
    assert(model->lora.rank || !model->base.size);
    Status status = write_all(model, optimizer_state(optimizer), origin, folder, err);
    if (status && mesh_leads(model->mesh))
        folder_remove(folder);
    return status;
}

static bool is_count(double number)
{
    return number >= 0 && number <= INT32_MAX;
}

static bool read_description(json_t *json, SavedState *out)
{
    const char *optimizer, *precision, *seed = NULL;
    double steps, scale, steps_at_scale;
    int has_average;
    if (json_unpack(json, "{ss sF sb ss sF sF s?s}", "optimizer", &optimizer, "updates", &steps,
                    "ema", &has_average, "precision", &precision, "loss_scale", &scale,
                    "updates_at_loss_scale", &steps_at_scale, "base_seed", &seed) ||
        !is_count(steps) || !is_count(steps_at_scale) || !is_count(scale) || scale < 1)
        return false;
    *out = (SavedState){.has_moments = string_is(optimizer, "adamw"),
                        .has_average = has_average,
                        .steps = (int)steps,
                        .steps_at_scale = (int)steps_at_scale,
                        .loss_scale = (float)scale,
                        .base_is_random = seed != NULL,
                        .base_seed = seed ? strtoull(seed, NULL, 10) : 0};
    return (out->has_moments || string_is(optimizer, "sgd")) && dtype_parse(precision, &out->dtype);
}

Status state_describe(const char *folder, SavedState *out, Error *err)
{
    Path path = path_join(folder, STATE);
    json_t *json;
    TRY(json_read_object(path.text, &json, err));
    bool understood = read_description(json, out);
    json_decref(json);
    return understood ? OK : bad_input(err, "%s is not an optimizer's state", path.text);
}

void state_warn_if_lacking(const char *folder, bool moments, bool average)
{
    SavedState saved;
    Error ignored; /* Restoring reports it. */
    if (state_describe(folder, &saved, &ignored))
        return;
    if (moments && !saved.has_moments)
        log_warning("%s was trained with SGD, so AdamW's moments start at zero", folder);
    if (average && !saved.has_average)
        log_warning("%s has no moving average, so that starts from its weights", folder);
}

static Status check_adapter(const Lora *lora, const char *folder, Error *err)
{
    Peft saved;
    Status status = peft_open(&saved, folder, err);
    float scale = status ? 0 : lora_scale(saved.rank, saved.alpha, saved.stabilized);
    if (status == OK && saved.rank != lora->rank)
        status = bad_input(err, "%s has LoRA of rank %d, and this run of rank %d", folder,
                           saved.rank, lora->rank);
    else if (status == OK && scale != lora->scale)
        status = bad_input(err, "%s has LoRA with alpha %g and rslora %s, and this run's differ",
                           folder, saved.alpha, saved.stabilized ? "on" : "off");
    peft_close(&saved);
    return status;
}

/* What the tensors' names and shapes do not show. */
static Status check_heads(const Architecture *shape, const char *folder, Error *err)
{
    Architecture saved;
    Status status = architecture_read(&saved, folder, USE_AS_STORED, err);
    if (status == OK && saved.heads.queries != shape->heads.queries)
        status = bad_input(err, "%s has %d attention heads, and this model has %d", folder,
                           saved.heads.queries, shape->heads.queries);
    architecture_release(&saved);
    return status;
}

static Status restore_weights(const Model *model, const char *folder, Error *err)
{
    bool is_adapter = layout_is_adapter(folder);
    if (is_adapter != (model->lora.rank > 0))
        return bad_input(err, "%s was trained %s LoRA, and this run trains %s it", folder,
                         is_adapter ? "with" : "without", is_adapter ? "without" : "with");
    TRY(is_adapter ? check_adapter(&model->lora, folder, err)
                   : check_heads(&model->shape, folder, err));
    TRY(weights_read_file(model, state_weights_path(folder).text, err));
    model_round_master(model);
    return OK;
}

static Status read_mirror(const Model *model, Tensor values, Path path, Error *err)
{
    Model view = model_with_values(model, values);
    return weights_read_file(&view, path.text, err);
}

static Status restore_optimizer(Model *model, Optimizer *optimizer, const SavedState *saved,
                                const char *folder, Error *err)
{
    OptimizerState *state = optimizer_state(optimizer);
    state_warn_if_lacking(folder, state->mean.size, state->average.size);
    bool lacks_moments = state->mean.size && !saved->has_moments;
    state->steps = lacks_moments ? 0 : saved->steps;
    if (state->mean.size && !lacks_moments) {
        TRY(read_mirror(model, state->mean, path_join(folder, MEAN), err));
        TRY(read_mirror(model, state->variance, path_join(folder, VARIANCE), err));
    }
    if (state->average.size && !saved->has_average) {
        optimizer_start_average(optimizer);
    } else if (state->average.size) {
        TRY(read_mirror(model, state->average, path_join(folder, AVERAGE), err));
    }
    if (model->weights.dtype == F16 && saved->dtype == F16) {
        model->loss_scale = saved->loss_scale;
        state->steps_at_scale = saved->steps_at_scale;
    }
    return OK;
}

Status state_restore(Model *model, Optimizer *optimizer, const char *folder, Error *err)
{
    SavedState saved;
    TRY(state_describe(folder, &saved, err));
    Status status = restore_weights(model, folder, err);
    if (status == BAD_INPUT) {
        Error cause = *err;
        return bad_input(err,
                         "%s; a checkpoint continues only with the shape and the LoRA "
                         "settings that it was trained with",
                         cause.message);
    }
    TRY(status);
    return optimizer ? restore_optimizer(model, optimizer, &saved, folder, err) : OK;
}
