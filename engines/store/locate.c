#include "engines/store/locate.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/memory.h"
#include "engines/store/checkpoint.h"
#include "engines/store/hub.h"
#include "engines/store/layout.h"
#include "engines/store/manifest.h"

static bool has_file(const char *folder, const char *file)
{
    return is_file(path_join(folder, file).text);
}

static bool is_of_policy(const char *name)
{
    return starts_with(name, "policy/") && !starts_with(name, "policy/" OPTIMIZER_FOLDER "/");
}

static bool describes_policy(const char *name)
{
    return is_of_policy(name) && !ends_with(name, ".safetensors");
}

/* Checks only the files that will be read. */
static Status locate_policy(const char *checkpoint, ModelNeed need, Path *folder, Error *err)
{
    int64_t step;
    *folder = path_join(checkpoint, "policy");
    Status status = manifest_verify(
        checkpoint, need == NEED_WEIGHTS ? is_of_policy : describes_policy, &step, err);
    return status == FAILED ? error_wrap(BAD_INPUT, err, "the checkpoint is damaged") : status;
}

static Status locate_saved_model(const char *run, Path *folder, Error *err)
{
    *folder = path_join(run, "model");
    if (!is_folder(folder->text))
        *folder = path_join(run, "model" REPLACED_SUFFIX);
    if (is_folder(folder->text))
        return OK;
    CheckpointList list = checkpoint_list(run);
    error_set(err, "%s: this run has not saved a model (it has no model/)%s%s", run,
              list.n ? "; name a checkpoint, such as " : "",
              list.n ? checkpoint_path(run, list.steps[0]).text : "");
    free(list.steps);
    return BAD_INPUT;
}

static Status locate_folder(const char *name, ModelNeed need, Path *folder, Error *err)
{
    snprintf(folder->text, sizeof folder->text, "%s", name);
    if (is_checkpoint(name))
        TRY(locate_policy(name, need, folder, err));
    else if (has_file(name, "config.yaml") && !has_file(name, "config.json"))
        TRY(locate_saved_model(name, folder, err));
    if (need >= NEED_CONFIG && !has_file(folder->text, "config.json") &&
        !layout_is_adapter(folder->text))
        return layout_refuse_folder(folder->text, "config.json", err);
    return OK;
}

static Status refuse_file(const char *path, Error *err)
{
    error_set(err, "%s is a file; name the model's folder", path);
    if (ends_with(path, ".gguf"))
        error_set(err, "%s %s", path, layout_foreign_weights(path));
    return BAD_INPUT;
}

static Status locate(const char *name, const char *revision, ModelNeed need, Path *folder,
                     Error *err)
{
    if (is_folder(name) && revision)
        return bad_input(err, "%s is a folder, and `revision` applies only to Hub names", name);
    if (is_folder(name))
        return locate_folder(name, need, folder, err);
    if (is_file(name))
        return refuse_file(name, err);
    if (!is_hub_name(name))
        return bad_input(err, "%s: no such folder, and not a Hub name (owner/model)", name);
    return hub_fetch(name, revision, need, folder, err);
}

/* Found `again`, it is the commit that was fetched the first time. */
static Status locate_base(const char *adapter, ModelNeed need, bool again, Path *base, Error *err)
{
    Path path = path_join(adapter, ADAPTER_CONFIG);
    json_t *config;
    TRY(json_read_object(path.text, &config, err));
    const char *name = json_member_string(config, "base_model_name_or_path");
    const char *revision = json_member_string(config, "revision");
    Status status = OK;
    if (!name || !*name)
        status = bad_input(err, "it is not set; name the adapter's base model there");
    else if (is_folder(name))
        status = locate_folder(name, need, base, err);
    else if (!again || !is_hub_name(name) || !hub_find_cached(name, revision, need, base))
        status = locate(name, revision, need, base, err);
    json_decref(config);
    if (status == OK && layout_is_adapter(base->text))
        status = bad_input(err, "%s is an adapter too; a whole model is needed", base->text);
    return status ? error_wrap(status, err, "%s: base_model_name_or_path", path.text) : OK;
}

static Status check_base_is_stored(const char *adapter, Error *err)
{
    json_t *state =
        json_load_file(path_join(adapter, OPTIMIZER_FOLDER "/state.json").text, 0, NULL);
    bool is_random = json_object_get(state, "base_seed");
    json_decref(state);
    if (!is_random)
        return OK;
    return bad_input(
        err, "%s adapts random weights, which no file holds; `troupe export` its checkpoint first",
        adapter);
}

Status model_locate(const char *name, const char *revision, ModelNeed need, Path *folder,
                    Error *err)
{
    TRY(locate(name, revision, need, folder, err));
    if (!layout_is_adapter(folder->text) ||
        (need == NEED_TOKENIZER && layout_has_tokenizer(folder->text)))
        return OK;
    if (need == NEED_WEIGHTS)
        TRY(check_base_is_stored(folder->text, err));
    Path base;
    return locate_base(folder->text, need, false, &base, err);
}

Status adapter_locate(const char *name, Path *folder, Error *err)
{
    if (is_checkpoint(name))
        TRY(locate_policy(name, NEED_WEIGHTS, folder, err));
    else if (has_file(name, "config.yaml") && !has_file(name, ADAPTER_CONFIG))
        *folder = path_join(name, "adapter");
    else
        TRY(locate(name, NULL, is_folder(name) ? NEED_TOKENIZER : NEED_WEIGHTS, folder, err));
    if (!has_file(folder->text, ADAPTER_CONFIG))
        return bad_input(err, "%s is no PEFT adapter: it has no " ADAPTER_CONFIG, folder->text);
    return OK;
}

/* NULL if the folder names none. The caller frees it. */
static char *base_name(const char *adapter)
{
    json_t *config;
    Error ignored;
    if (json_read_object(path_join(adapter, ADAPTER_CONFIG).text, &config, &ignored))
        return NULL;
    const char *name = json_member_string(config, "base_model_name_or_path");
    char *copy = name ? string_copy(name) : NULL;
    json_decref(config);
    return copy;
}

Status adapter_check_model(const char *adapter, const char *model, Error *err)
{
    bool is_merged = has_file(model, "../config.yaml") && !layout_is_adapter(model);
    char *wanted = base_name(adapter);
    char *held = base_name(is_merged ? path_join(model, "../adapter").text : model);
    bool is_doubled = wanted && string_is(wanted, held);
    if (is_doubled)
        error_set(err,
                  "%s is an adapter of %s, and %s is that model with an adapter in it already; "
                  "set lora.adapter to null, or model to the base",
                  adapter, wanted, model);
    free(wanted);
    free(held);
    return is_doubled ? BAD_INPUT : OK;
}

Status model_base_folder(const char *folder, Path *base, Error *err)
{
    snprintf(base->text, sizeof base->text, "%s", folder);
    return layout_is_adapter(folder) ? locate_base(folder, NEED_CONFIG, true, base, err) : OK;
}

Path model_tokenizer_folder(const char *folder)
{
    Path found;
    Error ignored; /* Whoever reads the folder reports what it lacks. */
    if (layout_has_tokenizer(folder) || !layout_is_adapter(folder) ||
        locate_base(folder, NEED_TOKENIZER, true, &found, &ignored))
        snprintf(found.text, sizeof found.text, "%s", folder);
    return found;
}

static Status locate_newest(const char *run, CheckpointList list, Path *folder, int64_t *step,
                            Error *err)
{
    if (!list.n)
        return bad_input(err, "%s is neither a checkpoint nor a run folder that holds one", run);
    for (int i = 0;; i++) {
        *folder = checkpoint_path(run, list.steps[i]);
        Status status = checkpoint_verify(folder->text, step, err);
        if (status != FAILED || i == list.n - 1)
            return status;
        log_warning("%s is damaged: %s", folder->text, err->message);
    }
}

Status checkpoint_locate(const char *name, Path *folder, int64_t *step, Error *err)
{
    if (!is_folder(name))
        return bad_input(err, "%s: no such folder", name);
    snprintf(folder->text, sizeof folder->text, "%s", name);
    CheckpointList list = checkpoint_list(name);
    Status status = is_checkpoint(name) ? checkpoint_verify(name, step, err)
                                        : locate_newest(name, list, folder, step, err);
    free(list.steps);
    return status == FAILED ? error_wrap(BAD_INPUT, err, "the checkpoint is damaged") : status;
}
