#include "engines/models/heads.h"

#include <string.h>

#include "engines/store/listing.h"

enum { MAX_STORED_LABELS = 1 << 16 };

static const char *const PROBLEM_TYPES[] = {[PROBLEM_SINGLE_LABEL] = "single_label_classification",
                                            [PROBLEM_MULTI_LABEL] = "multi_label_classification",
                                            [PROBLEM_REGRESSION] = "regression"};

static const char *stored_class(const Architecture *shape, ModelUse use)
{
    const Family *family = shape->family;
    const char *stored =
        json_string_value(json_array_get(json_object_get(shape->config, "architectures"), 0));
    if (stored)
        return stored;
    if (shape->trains_head && family->masked_model)
        return family->masked_model;
    bool classifies = family->classifier && (use == USE_AS_CLASSIFIER || !family->language_model);
    return classifies ? family->classifier : family->language_model;
}

static void refuse_class(Settings *settings, const Family *family, const char *stored)
{
    const char *classes[] = {family->classifier, family->language_model, family->masked_model,
                             family->ordering_model};
    Text known = {0};
    for (size_t i = 0; i < LENGTH(classes); i++)
        if (classes[i])
            text_appendf(&known, "%s%s", known.length ? " or " : "", classes[i]);
    settings_refuse(settings, "architecture %s is not supported; use %s", stored, known.data);
    text_free(&known);
}

static void read_scalar_head(Settings *settings, Architecture *shape, ModelUse use,
                             const char *stored)
{
    const Family *family = shape->family;
    const char *role = use == USE_AS_CRITIC ? "critic" : "reward model to be trained";
    if (!family->classifier)
        settings_refuse(settings, "a %s model cannot be a %s", family->model_type, role);
    if (!family->language_model || shape->labels > 1)
        settings_refuse(settings,
                        "a %s must be a language model or a decoder with one output, and this "
                        "is a %s with %d",
                        role, stored, shape->labels);
    if (!shape->labels) {
        shape->new_head = use == USE_AS_CRITIC ? HEAD_OF_ZEROS : HEAD_RANDOM;
        shape->labels = 1;
    }
}

static void read_head_to_train(Settings *settings, Architecture *shape, ModelUse use)
{
    const Family *family = shape->family;
    if (use == USE_AS_MASKED_MODEL) {
        if (!family->masked_model)
            settings_refuse(settings, "mlm needs an encoder (bert, distilbert or roberta), not %s",
                            family->model_type);
        shape->labels = 0;
    } else if (!family->classifier) {
        settings_refuse(settings, "a %s model cannot be a classifier", family->model_type);
    } else if (!shape->labels) {
        shape->new_head = HEAD_FOR_TASK;
        shape->labels = 1; /* Until the task is known. */
    }
}

static int count_labels(Settings *settings, const Architecture *shape)
{
    int named = (int)json_object_size(json_object_get(shape->config, "id2label"));
    int labels = named ? named : setting_size(settings, "num_labels", 2);
    if (labels <= MAX_STORED_LABELS)
        return labels;
    settings_refuse(settings, "%s gives %d labels, and the limit is %d",
                    named ? "id2label" : "num_labels", labels, MAX_STORED_LABELS);
    return 1;
}

void head_read(Settings *settings, Architecture *shape, ModelUse use)
{
    const Family *family = shape->family;
    shape->trains_head = use == USE_AS_MASKED_MODEL || use == USE_AS_NEW_CLASSIFIER;
    const char *stored = stored_class(shape, use);
    bool orders = string_is(stored, family->ordering_model);
    bool masks = orders || string_is(stored, family->masked_model);
    bool takes_any_head = shape->trains_head && family->masked_model;
    if (string_is(stored, family->classifier)) {
        shape->labels = count_labels(settings, shape);
    } else if (!masks && !takes_any_head && !string_is(stored, family->language_model)) {
        refuse_class(settings, family, stored);
    }
    shape->orders_sentences = orders && use == USE_AS_STORED;

    if (use == USE_AS_LANGUAGE_MODEL && shape->labels)
        settings_refuse(settings, "%s is a classifier, and a language model is needed", stored);
    if (use == USE_AS_LANGUAGE_MODEL && masks)
        settings_refuse(settings,
                        "%s is an encoder, which does not continue text; the algorithms mlm and "
                        "classify train it",
                        stored);
    if (use == USE_AS_CLASSIFIER && !shape->labels)
        settings_refuse(settings, "%s is a language model; a reward model must be a %s", stored,
                        family->classifier ? family->classifier : "classifier");
    if (use == USE_AS_CRITIC || use == USE_AS_REWARD_MODEL)
        read_scalar_head(settings, shape, use, stored);
    if (shape->trains_head)
        read_head_to_train(settings, shape, use);
}

typedef struct {
    char text[32];
} ShortName;

static ShortName numbered(const char *prefix, int index)
{
    ShortName name;
    snprintf(name.text, sizeof name.text, "%s%d", prefix, index);
    return name;
}

Task head_stored_task(const Architecture *shape)
{
    Task task = {0};
    if (shape->new_head)
        return task;
    const json_t *names = json_object_get(shape->config, "id2label");
    for (int i = 0; i < shape->labels; i++) {
        const char *name = json_member_string(names, numbered("", i).text);
        names_add(&task.labels, name && name[0] ? name : numbered("LABEL_", i).text);
    }
    for (size_t i = 0; i < LENGTH(PROBLEM_TYPES); i++)
        if (string_is(json_member_string(shape->config, "problem_type"), PROBLEM_TYPES[i]))
            task.problem = (Problem)i;
    return task;
}

/* An output that has no name of its own takes any. */
static bool stored_labels_agree(const Architecture *shape, const StringList *labels)
{
    Task stored = head_stored_task(shape);
    bool agree = stored.labels.n == labels->n;
    for (int i = 0; agree && i < labels->n; i++)
        agree = string_is(stored.labels.items[i], labels->items[i]) ||
                string_is(stored.labels.items[i], numbered("LABEL_", i).text);
    string_list_free(&stored.labels);
    return agree;
}

static void write_labels(json_t *config, const StringList *labels)
{
    json_t *names = json_object(), *indices = json_object();
    for (int i = 0; i < labels->n; i++) {
        json_object_set_new(names, numbered("", i).text, json_string(labels->items[i]));
        json_object_set_new(indices, labels->items[i], json_integer(i));
    }
    json_object_del(config, "num_labels");
    json_object_set_new(config, "id2label", names);
    json_object_set_new(config, "label2id", indices);
}

Status head_take_task(Architecture *shape, const Task *task, Error *err)
{
    if (shape->trains_head && !shape->labels) {
        if (task->orders_sentences && !shape->family->ordering_model)
            return bad_input(err,
                             "mlm.sentence_order: %s has no head for the order of sentences; only "
                             "bert has",
                             shape->family->model_type);
        shape->orders_sentences = task->orders_sentences;
    } else if (shape->trains_head && task->labels.n) {
        if (!stored_labels_agree(shape, &task->labels))
            shape->new_head = HEAD_FOR_TASK;
        shape->labels = task->labels.n;
        write_labels(shape->config, &task->labels);
        if (task->problem != PROBLEM_AUTO)
            json_object_set_new(shape->config, "problem_type",
                                json_string(PROBLEM_TYPES[task->problem]));
    }
    return OK;
}

static void mark(const Model *model, Layer layer, bool is_new)
{
    Var *vars[] = {layer.weight, layer.bias};
    for (size_t i = 0; i < LENGTH(vars); i++)
        if (vars[i] && vars[i] != model->tokens)
            *(is_new ? &param_of(vars[i])->is_new : &param_of(vars[i])->may_be_new) = true;
}

void head_mark_new(Model *model)
{
    const Architecture *shape = &model->shape;
    if (!shape->trains_head)
        return;
    const Layer optional[] = {model->pooler, model->transform, model->transform_norm,
                              model->order_head};
    for (size_t i = 0; i < LENGTH(optional); i++)
        mark(model, optional[i], false);
    if (!shape->labels || shape->new_head)
        mark(model, model->head, shape->new_head);
}

bool head_leaves_behind(const Architecture *shape, const char *name)
{
    static const char *const HEADS[] = {"cls.",        "lm_head.",        "vocab_",  "score.",
                                        "classifier.", "pre_classifier.", "pooler.", "qa_outputs."};
    const Family *family = shape->family;
    if (!shape->trains_head && (shape->labels || !family->masked_model))
        return false;
    if (starts_with(name, family->prefix))
        name += strlen(family->prefix);
    for (size_t i = 0; i < LENGTH(HEADS); i++)
        if (starts_with(name, HEADS[i]))
            return true;
    return false;
}

void head_export(const Architecture *shape, json_t *config)
{
    const Family *family = shape->family;
    const char *name = shape->labels             ? family->classifier
                       : shape->orders_sentences ? family->ordering_model
                       : family->masked_model    ? family->masked_model
                                                 : family->language_model;
    json_object_set_new(config, "architectures", json_pack("[s]", name));
    if (shape->new_head && !shape->trains_head)
        write_labels(config, &(StringList){(char *[]){"LABEL_0"}, 1});
}
