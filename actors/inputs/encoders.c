#include "actors/inputs/encoders.h"

#include "base/log.h"
#include "engines/data/labelled.h"
#include "engines/models/heads.h"
#include "engines/models/weights/streaming.h"
#include "kernels/gpus.h"

/* The loader names the tensors that start at random, and an actor's warnings reach only its log. So
 * it checks the files' names here too. Any error is the actor's to report. */
static void warn_of_new_tensors(const RunInputs *in, const Config *config, ModelUse use,
                                const Task *task)
{
    if (config->policy.model.init != INIT_PRETRAINED)
        return;
    const char *folder = in->folders[POLICY].text;
    Kernels sizes = cuda_shapes();
    sizes.max_head_width = 0;
    Device *device = device_create_shapes(&sizes, F32);
    Model *model = NULL;
    Loader *loader = NULL;
    Error ignored;
    if (model_create_for_task(&model, device, &MESH_ALONE, folder, use, task, &ignored) == OK)
        weights_open(&loader, model, folder, &ignored);
    weights_close(loader);
    model_destroy(model);
    device_destroy(device);
}

static Status check_masking(RunInputs *in, const Config *config, Error *err)
{
    const MlmConfig *mlm = &config->mlm;
    const Architecture *shape = &in->shapes[POLICY];
    const char *model = config->policy.model.name;
    if (mlm->mask_share + mlm->random_share > 1 + 1e-9)
        return bad_input(err, "mlm.mask_share and mlm.random_share add up to more than 1");
    if (tokenizer_mask(in->tokenizer) < 0)
        return bad_input(err, "%s has no mask token; set mask_token in its tokenizer_config.json",
                         model);
    if (tokenizer_size(in->tokenizer) > shape->vocabulary)
        return bad_input(err, "the tokenizer of %s has %d tokens, and its model only %d", model,
                         tokenizer_size(in->tokenizer), shape->vocabulary);
    if (mlm->sentence_order && !tokenizer_pair_layout(in->tokenizer))
        return bad_input(err, "mlm.sentence_order: the tokenizer of %s has no template for a pair",
                         model);
    in->framing = segments_framing(in->tokenizer, mlm->sentence_order);
    int limit = MIN(config->data.max_length, shape->max_positions);
    if (limit < in->framing + 2)
        return bad_input(err,
                         "data.max_length %d leaves fewer than 2 tokens beside the %d special ones",
                         limit, in->framing);
    return OK;
}

Status encoder_inputs_begin(RunInputs *in, const Config *config, Error *err)
{
    Task task = task_of(&config->mlm, &config->classify);
    if (config->algorithm == ALGORITHM_CLASSIFY)
        return label_set_begin(&in->labels, &task, err);
    if (config->algorithm != ALGORITHM_MLM)
        return OK;
    TRY(head_take_task(&in->shapes[POLICY], &task, err));
    TRY(check_masking(in, config, err));
    warn_of_new_tensors(in, config, USE_AS_MASKED_MODEL, &task);
    return OK;
}

static void announce_labels(const LabelSet *labels)
{
    static const char *const PROBLEMS[] = {[PROBLEM_SINGLE_LABEL] = "single_label",
                                           [PROBLEM_MULTI_LABEL] = "multi_label",
                                           [PROBLEM_REGRESSION] = "regression"};
    Text names = label_names_describe(&labels->names);
    log_info("problem: %s, labels: %d (%s)", PROBLEMS[labels->problem], labels->names.n,
             names.data);
    text_free(&names);
}

Status encoder_inputs_settle(RunInputs *in, const Config *config, Error *err)
{
    if (config->algorithm != ALGORITHM_CLASSIFY)
        return OK;
    Architecture *shape = &in->shapes[POLICY];
    Task stored = head_stored_task(shape);
    Status status = label_set_settle(&in->labels, &stored, err);
    bool had_head = stored.labels.n;
    string_list_free(&stored.labels);
    TRY(status);
    Task task = {in->labels.names, in->labels.problem};
    TRY(head_take_task(shape, &task, err));
    announce_labels(&in->labels);
    if (had_head && shape->new_head && config->policy.model.init == INIT_PRETRAINED)
        log_warning("%s has a head for other labels, so a new one starts at random",
                    config->policy.model.name);
    warn_of_new_tensors(in, config, USE_AS_NEW_CLASSIFIER, &task);
    return OK;
}
