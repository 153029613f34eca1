#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "engines/models/families/mixture.h"
#include "engines/models/family.h"
#include "engines/models/heads.h"
#include "engines/models/weights.h"
#include "engines/models/weights/low_rank.h"
#include "engines/models/weights/streaming.h"
#include "engines/store/layout.h"
#include "engines/store/locate.h"

static const char LM_HEAD[] = "lm_head.weight";

struct Loader {
    const Model *model;
    Path folder;
    Archive *archive;
    bool *accounted; /* For each of the archive's tensors. */
    int index, twin; /* The tensor being read, and the head that is stored beside it. */
    size_t start;    /* Of the segment in that tensor. */
    Peft peft;       /* If the folder is an adapter, which is merged into its base. */
    LowRank change;  /* Its part of the tensor being read. */
    bool streams;    /* Values go to `sink`, and are not read at all until there is one. */
    SegmentSink sink;
};

static const char *tied_head_name(const Model *model)
{
    return model->shape.family->tied_head ? model->shape.family->tied_head : LM_HEAD;
}

static int find_tensor(const Loader *loader, const char *name)
{
    const char *prefix = loader->model->shape.family->prefix;
    int index = archive_find(loader->archive, name);
    if (index < 0 && starts_with(name, prefix))
        index = archive_find(loader->archive, name + strlen(prefix));
    bool weight = ends_with(name, "LayerNorm.weight");
    if (index < 0 && (weight || ends_with(name, "LayerNorm.bias"))) {
        /* BERT's first checkpoints kept TensorFlow's names. */
        char *old = string_format("%.*s.%s", (int)(strrchr(name, '.') - name), name,
                                  weight ? "gamma" : "beta");
        index = archive_find(loader->archive, old);
        free(old);
    }
    return index;
}

static Status account_for(const Loader *loader, int index, TensorInfo wanted, Error *err)
{
    loader->accounted[index] = true;
    return archive_check_shape(loader->archive, index, wanted, "config.json implies", err);
}

static Status read_finite(void *context, size_t first, size_t count, float *values, Error *err)
{
    const Loader *loader = context;
    TRY(archive_read_finite(loader->archive, loader->index, loader->start + first, count, values,
                            err));
    low_rank_add(&loader->change, first, count, values);
    return OK;
}

static Status read_tied(void *context, size_t first, size_t count, float *values, Error *err)
{
    const Loader *loader = context;
    TRY(read_finite(context, first, count, values, err));
    float *stored = NEW(float, count);
    Status status = archive_read(loader->archive, loader->twin, first, count, stored, err);
    if (status == OK && memcmp((void *)stored, (void *)values, count * sizeof *values) != 0)
        status =
            bad_input(err,
                      "%s: %s differs from the embedding that config.json ties it to; set "
                      "tie_word_embeddings to false there",
                      archive_file(loader->archive, loader->twin), tied_head_name(loader->model));
    free(stored);
    return status;
}

static Status deliver(const Loader *loader, const Param *param, const Segment *segment,
                      SegmentVisitor fill, void *context, Error *err)
{
    if (loader->sink.take)
        return segment_stream(param, segment, fill, context, loader->sink, err);
    if (loader->streams || param_is_filled(loader->model, param))
        return OK;
    return segment_import(loader->model, param, segment, fill, context, err);
}

static Status load_segment(Loader *loader, const Param *param, const Segment *segment, Error *err)
{
    const Model *model = loader->model;
    /* A tied matrix may be stored under either name, or under both. */
    bool tied = &param->var == model->tokens && model->shape.tied;
    int twin = tied ? archive_find(loader->archive, tied_head_name(model)) : -1;
    int index = find_tensor(loader, segment->name);
    Stacked found = {.info = segment_info(param, segment)};
    if (index < 0 && model->shape.experts.count) {
        found = find_stacked(model, param, segment);
        index = found.name[0] ? find_tensor(loader, found.name) : -1;
    }
    if (index < 0 && twin < 0)
        return bad_input(err, "%s: the weights lack tensor %s, which config.json implies",
                         loader->folder.text, segment->name);
    loader->index = index < 0 ? twin : index;
    loader->twin = twin;
    loader->start = found.first;
    TRY(account_for(loader, loader->index, found.info, err));
    bool both = index >= 0 && twin >= 0;
    if (both)
        TRY(account_for(loader, twin, segment_info(param, segment), err));
    return deliver(loader, param, segment, both ? read_tied : read_finite, loader, err);
}

static Status replace_segment(Loader *loader, const Param *param, const Segment *segment, int index,
                              Error *err)
{
    int replaced = find_tensor(loader, segment->name);
    if (replaced >= 0)
        loader->accounted[replaced] = true;
    TensorInfo info = segment_info(param, segment);
    float *values = NEW(float, tensor_info_count(info));
    Status status = peft_read(&loader->peft, index, info, values, err);
    if (status == OK)
        status = deliver(loader, param, segment, segment_copy_in, values, err);
    free(values);
    return status;
}

static Status read_change(Loader *loader, const Param *param, const Segment *segment, Error *err)
{
    Peft *peft = &loader->peft;
    LowRank *c = &loader->change;
    *c = low_rank_create(loader->model, param, segment, peft->rank,
                         lora_scale(peft->rank, peft->alpha, peft->stabilized));
    char *a = peft_factor_name(segment->name, 'A'), *b = peft_factor_name(segment->name, 'B');
    Status status = peft_read_named(peft, (TensorInfo){a, 2, {c->rank, c->inputs}}, c->a, err);
    if (status == OK)
        status = peft_read_named(peft, (TensorInfo){b, 2, {c->outputs, c->rank}}, c->b, err);
    free(a);
    free(b);
    return status;
}

static Status load_adapted(Loader *loader, const Param *param, const Segment *segment, Error *err)
{
    const Model *m = loader->model;
    const Var *var = &param->var;
    low_rank_destroy(&loader->change);
    if (!loader->peft.archive)
        return load_segment(loader, param, segment, err);
    bool classifies = m->shape.labels && (var == m->head.weight || var == m->head.bias ||
                                          var == m->pooler.weight || var == m->pooler.bias);
    int replacement = classifies ? peft_replacement(&loader->peft, segment->name) : -1;
    if (replacement >= 0)
        return replace_segment(loader, param, segment, replacement, err);
    if (param->kind == PARAM_MATRIX && var != m->tokens &&
        peft_adapts(&loader->peft, segment->name))
        TRY(read_change(loader, param, segment, err));
    return load_segment(loader, param, segment, err);
}

static bool is_in_unused_module(const Family *family, const char *name)
{
    if (starts_with(name, family->prefix))
        name += strlen(family->prefix);
    return family->unused && starts_with(name, family->unused);
}

/* An encoder-decoder's files may repeat its token table, and the first had a bias that nothing
 * read. */
static bool is_encoder_decoder_leftover(const char *name)
{
    return string_is(name, "encoder.embed_tokens.weight") ||
           string_is(name, "decoder.embed_tokens.weight") ||
           ends_with(name, "EncDecAttention.relative_attention_bias.weight");
}

/* What older libraries saved beside the weights, and a head that a new one replaces. */
static bool is_unneeded(const Loader *loader, const char *name)
{
    const Model *model = loader->model;
    if (loader->peft.archive && peft_labels(&loader->peft) &&
        !starts_with(name, model->shape.family->prefix))
        return true;
    return ends_with(name, ".attn.bias") || ends_with(name, ".attn.masked_bias") ||
           ends_with(name, "rotary_emb.inv_freq") || ends_with(name, "embeddings.position_ids") ||
           is_in_unused_module(model->shape.family, name) ||
           head_leaves_behind(&model->shape, name) ||
           (model->shape.encoder_blocks && is_encoder_decoder_leftover(name)) ||
           (model->shape.new_head && string_is(name, LM_HEAD));
}

static void start_anew_if_missing(const Loader *loader, Param *param)
{
    const char *name = param->segments[0].name;
    if (!param->may_be_new || param->is_new || find_tensor(loader, name) >= 0)
        return;
    param->is_new = true;
    if (mesh_leads(loader->model->mesh))
        log_warning("%s lacks %s, which starts at random", loader->folder.text, name);
}

static Status load_all(Loader *loader, Error *err)
{
    const Model *model = loader->model;
    for (size_t i = 0; i < model->n_params; i++) {
        Param *param = model->params[i];
        start_anew_if_missing(loader, param);
        for (int s = 0; s < param->n_segments && param_is_stored(model, param); s++)
            TRY(load_adapted(loader, param, &param->segments[s], err));
    }
    for (int i = 0; i < archive_size(loader->archive); i++) {
        const char *name = archive_info(loader->archive, i)->name;
        if (!loader->accounted[i] && !is_unneeded(loader, name))
            return bad_input(err, "%s: unexpected tensor %s; config.json has no place for it",
                             archive_file(loader->archive, i), name);
    }
    return loader->peft.archive ? peft_check_used(&loader->peft, err) : OK;
}

static Status open_and_load(Loader **out, const Model *model, const char *folder, bool streams,
                            Error *err)
{
    Loader *loader = *out = NEW(Loader, 1);
    *loader = (Loader){.model = model, .streams = streams};
    TRY(model_base_folder(folder, &loader->folder, err));
    TRY(archive_open(&loader->archive, loader->folder.text, err));
    loader->accounted = NEW(bool, archive_size(loader->archive));
    if (layout_is_adapter(folder))
        TRY(peft_open(&loader->peft, folder, err));
    return load_all(loader, err);
}

Status weights_open(Loader **out, const Model *model, const char *folder, Error *err)
{
    return open_and_load(out, model, folder, true, err);
}

Status weights_stream(Loader *loader, const Param *param, const Segment *segment, SegmentSink sink,
                      Error *err)
{
    loader->sink = sink;
    return load_adapted(loader, param, segment, err);
}

void weights_close(Loader *loader)
{
    if (!loader)
        return;
    low_rank_destroy(&loader->change);
    peft_close(&loader->peft);
    free(loader->accounted);
    archive_close(loader->archive);
    free(loader);
}

Status weights_load(Model *model, const char *folder, Error *err)
{
    Loader *loader;
    Status status = open_and_load(&loader, model, folder, false, err);
    weights_close(loader);
    TRY(status);
    model_round_master(model);
    return device_finish(model->device, err);
}

/* Merging an adapter gives values that 16 bits do not hold. */
static bool is_stored_as_bf16(const char *folder)
{
    Archive *archive = NULL;
    Error for_the_loader;
    bool is_bf16 = !layout_is_adapter(folder) &&
                   archive_open(&archive, folder, &for_the_loader) == OK &&
                   archive_is_bf16(archive);
    archive_close(archive);
    return is_bf16;
}

void weights_keep_stored_type(Model *model, const char *folder)
{
    bool is_gathered = model->mesh->layout.zero == 3;
    bool widens = model->device->dtype == F32 && model->device->kernels->widens_weights;
    if (!widens || is_gathered || !is_stored_as_bf16(folder))
        return;
    if (!model->base.size)
        model_freeze(model);
    model->base.dtype = BF16;
    for (size_t i = 0; i < model->n_params; i++)
        if (model->params[i]->frozen)
            model->params[i]->var.value.dtype = BF16;
}
