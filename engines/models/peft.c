#include "engines/models/peft.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/files.h"
#include "engines/models/settings.h"
#include "engines/store/layout.h"

/* Each changes what the adapter computes. */
static const char *const VARIANTS[] = {
    "use_dora",          "use_qalora",        "use_bdlora",
    "lora_bias",         "rank_pattern",      "alpha_pattern",
    "layer_replication", "target_parameters", "trainable_token_indices",
    "arrow_config",      "kasa_config",       "alora_invocation_tokens",
    "monteclora_config",
};

/* These also rewrite the base model's weights, which PEFT does again at each load. */
static const char *const REWRITING_STARTS[] = {"pissa", "olora", "corda",
                                               "astra", "loftq", "lora_ga"};

static Status read_settings(Peft *peft, Error *err)
{
    Settings s = {peft->config, err};
    const char *type = setting_string(&s, "peft_type", "LORA");
    if (!string_is(type, "LORA"))
        settings_refuse(&s, "peft_type \"%s\" is not supported, only LORA", type);
    for (size_t i = 0; i < LENGTH(VARIANTS); i++)
        setting_must_be_off(&s, VARIANTS[i]);
    const char *bias = setting_string(&s, "bias", "none");
    if (!string_is(bias, "none"))
        settings_refuse(&s, "bias \"%s\" is not supported", bias);
    const char *start = json_member_string(peft->config, "init_lora_weights");
    for (size_t i = 0; start && i < LENGTH(REWRITING_STARTS); i++)
        if (starts_with(start, REWRITING_STARTS[i]))
            settings_refuse(&s, "init_lora_weights \"%s\" is not supported", start);
    peft->rank = setting_size(&s, "r", 8);
    if (peft->rank > MAX_LORA_RANK)
        settings_refuse(&s, "r above %d is not supported", MAX_LORA_RANK);
    peft->alpha = setting_positive(&s, "lora_alpha", 8);
    peft->stabilized = setting_flag(&s, "use_rslora", false);
    return s.status;
}

Status peft_open(Peft *out, const char *folder, Error *err)
{
    *out = (Peft){0};
    Path path = path_join(folder, ADAPTER_CONFIG);
    TRY(json_read_object(path.text, &out->config, err));
    if (read_settings(out, err)) {
        Error cause = *err;
        return bad_input(err, "%s: %s; merge it in peft (merge_and_unload()) and use the result",
                         path.text, cause.message);
    }
    path = path_join(folder, ADAPTER_WEIGHTS);
    if (!is_file(path.text))
        return layout_refuse_folder(folder, ADAPTER_WEIGHTS, err);
    TRY(archive_open_file(&out->archive, path.text, err));
    out->used = NEW(bool, archive_size(out->archive));
    return OK;
}

void peft_close(Peft *peft)
{
    json_decref(peft->config);
    archive_close(peft->archive);
    free(peft->used);
    *peft = (Peft){0};
}

float lora_scale(int rank, double alpha, bool stabilized)
{
    return (float)(alpha / (stabilized ? sqrt(rank) : rank));
}

char *peft_factor_name(const char *weight, char factor)
{
    int module = (int)(strrchr(weight, '.') - weight);
    return string_format(PEFT_PREFIX "%.*s.lora_%c.weight", module, weight, factor);
}

static int find_and_free(const Peft *peft, char *name)
{
    int index = archive_find(peft->archive, name);
    free(name);
    return index;
}

bool peft_adapts(const Peft *peft, const char *weight)
{
    return find_and_free(peft, peft_factor_name(weight, 'A')) >= 0;
}

int peft_replacement(const Peft *peft, const char *name)
{
    return find_and_free(peft, string_format(PEFT_PREFIX "%s", name));
}

int peft_labels(const Peft *peft)
{
    static const char *const heads[] = {"score.weight", "classifier.weight",
                                        "classifier.out_proj.weight"};
    for (size_t i = 0; i < LENGTH(heads); i++) {
        int index = peft_replacement(peft, heads[i]);
        if (index >= 0)
            return (int)MIN(archive_info(peft->archive, index)->shape[0], INT32_MAX);
    }
    return 0;
}

Status peft_read(Peft *peft, int index, TensorInfo wanted, float *values, Error *err)
{
    peft->used[index] = true;
    TRY(archive_check_shape(peft->archive, index, wanted, "its rank and the base model imply",
                            err));
    return archive_read_finite(peft->archive, index, 0, tensor_info_count(wanted), values, err);
}

Status peft_read_named(Peft *peft, TensorInfo wanted, float *values, Error *err)
{
    int index = archive_find(peft->archive, wanted.name);
    if (index < 0)
        return bad_input(err, "%s lacks tensor %s", archive_file(peft->archive, 0), wanted.name);
    return peft_read(peft, index, wanted, values, err);
}

Status peft_check_used(const Peft *peft, Error *err)
{
    for (int i = 0; i < archive_size(peft->archive); i++)
        if (!peft->used[i])
            return bad_input(err,
                             "%s: unexpected tensor %s; an adapter may hold only LoRA factors of "
                             "the blocks' linear layers, and a classifier's head",
                             archive_file(peft->archive, i), archive_info(peft->archive, i)->name);
    return OK;
}
