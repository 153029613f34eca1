#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/random.h"
#include "engines/models/family.h"
#include "engines/models/segment.h"
#include "engines/models/weights.h"

static const char LM_HEAD[] = "lm_head.weight";

typedef struct {
    const Model *model;
    const char *folder;
    Archive *archive;
    bool *accounted; /* For each of the archive's tensors. */
    int index, twin; /* The tensor being read, and the head that is stored beside it. */
} Loader;

static bool is_new(const Model *model, const Param *param)
{
    return model->shape.new_head && &param->var == model->head.weight;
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
    const TensorInfo *found = archive_info(loader->archive, index), *both[] = {found, &wanted};
    loader->accounted[index] = true;
    if (found->rank == wanted.rank &&
        memcmp(found->shape, wanted.shape, (size_t)wanted.rank * sizeof *wanted.shape) == 0)
        return OK;
    Text shapes[2] = {text_from("", 0), text_from("", 0)};
    for (int s = 0; s < 2; s++)
        for (int i = 0; i < both[s]->rank; i++)
            text_appendf(&shapes[s], "%s%lld", i ? ", " : "", (long long)both[s]->shape[i]);
    error_set(err, "%s: tensor %s has shape [%s], but config.json implies [%s]",
              archive_file(loader->archive, index), found->name, shapes[0].data, shapes[1].data);
    text_free(&shapes[0]);
    text_free(&shapes[1]);
    return BAD_INPUT;
}

static Status read_finite(void *context, size_t first, size_t count, float *values, Error *err)
{
    const Loader *loader = context;
    TRY(archive_read(loader->archive, loader->index, first, count, values, err));
    int finite = 1;
#pragma omp simd reduction(& : finite)
    for (size_t i = 0; i < count; i++)
        finite &= values[i] * 0 == 0;
    if (finite)
        return OK;
    return bad_input(err, "%s: tensor %s holds NaN or infinite values",
                     archive_file(loader->archive, loader->index),
                     archive_info(loader->archive, loader->index)->name);
}

static Status read_tied(void *context, size_t first, size_t count, float *values, Error *err)
{
    const Loader *loader = context;
    TRY(read_finite(context, first, count, values, err));
    float *stored = NEW(float, count);
    Status status = archive_read(loader->archive, loader->twin, first, count, stored, err);
    if (status == OK && memcmp((void *)stored, (void *)values, count * sizeof *values) != 0)
        status = bad_input(err,
                           "%s: %s differs from the embedding that config.json ties it to; set "
                           "tie_word_embeddings to false there",
                           archive_file(loader->archive, loader->twin), LM_HEAD);
    free(stored);
    return status;
}

static Status load_segment(Loader *loader, const Param *param, const Segment *segment, Error *err)
{
    const Model *model = loader->model;
    /* A tied matrix may be stored under either name, or under both. */
    bool tied = &param->var == model->tokens && model->shape.tied;
    int twin = tied ? archive_find(loader->archive, LM_HEAD) : -1;
    int index = find_tensor(loader, segment->name);
    if (index < 0 && twin < 0)
        return bad_input(err, "%s: the weights lack tensor %s, which config.json implies",
                         loader->folder, segment->name);
    loader->index = index < 0 ? twin : index;
    loader->twin = twin;
    TRY(account_for(loader, loader->index, segment_info(param, segment), err));
    bool both = index >= 0 && twin >= 0;
    if (both)
        TRY(account_for(loader, twin, segment_info(param, segment), err));
    return segment_import(model, param, segment, both ? read_tied : read_finite, loader, err);
}

static bool is_in_unused_module(const Family *family, const char *name)
{
    if (starts_with(name, family->prefix))
        name += strlen(family->prefix);
    return family->unused && starts_with(name, family->unused);
}

/* What older libraries saved beside the weights, and a head that a new one replaces. */
static bool is_unneeded(const Model *model, const char *name)
{
    return ends_with(name, ".attn.bias") || ends_with(name, ".attn.masked_bias") ||
           ends_with(name, "rotary_emb.inv_freq") || ends_with(name, "embeddings.position_ids") ||
           is_in_unused_module(model->shape.family, name) ||
           (model->shape.new_head && string_is(name, LM_HEAD));
}

static void round_master(const Model *model)
{
    if (model->master.size)
        LAUNCH(model->device, copy, model->weights, model->master);
}

static Status load_all(Loader *loader, Error *err)
{
    const Model *model = loader->model;
    for (size_t i = 0; i < model->n_params; i++) {
        const Param *param = model->params[i];
        for (int s = 0; s < param->n_segments && !is_new(model, param); s++)
            TRY(load_segment(loader, param, &param->segments[s], err));
    }
    for (int i = 0; i < archive_size(loader->archive); i++) {
        const char *name = archive_info(loader->archive, i)->name;
        if (!loader->accounted[i] && !is_unneeded(model, name))
            return bad_input(err, "%s: unexpected tensor %s; config.json has no place for it",
                             archive_file(loader->archive, i), name);
    }
    round_master(model);
    return device_finish(model->device, err);
}

Status weights_load(Model *model, const char *folder, Error *err)
{
    Loader loader = {.model = model, .folder = folder};
    TRY(archive_open(&loader.archive, folder, err));
    loader.accounted = NEW(bool, archive_size(loader.archive));
    Status status = load_all(&loader, err);
    free(loader.accounted);
    archive_close(loader.archive);
    return status;
}

typedef struct {
    uint64_t key;
    float mean, deviation;
    int threads;
} Distribution;

static Status draw(void *context, size_t first, size_t count, float *values, Error *err UNUSED)
{
    const Distribution *d = context;
#pragma omp parallel for num_threads(d->threads) if (count >= 65536)
    for (size_t i = 0; i < count; i++)
        values[i] = d->mean + d->deviation * random_normal(d->key, first + i);
    return OK;
}

void weights_randomize(Model *model, uint64_t seed)
{
    int64_t tensors = 0;
    for (size_t i = 0; i < model->n_params; i++) {
        const Param *param = model->params[i];
        for (int s = 0; s < param->n_segments && !is_new(model, param); s++) {
            Distribution distribution = {
                random_key(seed, STREAM_WEIGHTS, tensors++), param->kind == PARAM_GAIN,
                param->kind == PARAM_MATRIX ? model->shape.init_deviation : 0,
                model->device->threads};
            segment_import(model, param, &param->segments[s], draw, &distribution, NULL);
        }
    }
    round_master(model);
}

void weights_start_head(Model *model, uint64_t seed)
{
    if (model->shape.new_head != HEAD_RANDOM)
        return;
    /* The deviation of Stiennon et al. 2020, which gives scores of about unit size. */
    Distribution distribution = {random_key(seed, STREAM_WEIGHTS, -1), 0,
                                 1 / sqrtf((float)model->shape.width + 1), 1};
    const Param *head = (const Param *)model->head.weight;
    segment_import(model, head, &head->segments[0], draw, &distribution, NULL);
    round_master(model);
}
