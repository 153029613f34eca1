#include "engines/store/safetensors.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "base/files.h"
#include "base/memory.h"
#include "engines/store/layout.h"
#include "engines/store/shard.h"

typedef struct {
    const Shard *shard;
    const StoredTensor *tensor;
} Entry;

struct Archive {
    Shard *shards;
    int n_shards;
    Entry *entries;
    int n_entries;
    size_t capacity;
    json_t *index_by_name;
};

static Status add_shard(Archive *archive, const char *path, Error *err)
{
    Shard *shard = &archive->shards[archive->n_shards++];
    TRY(shard_open(shard, path, err));
    for (int i = 0; i < shard->n_tensors; i++) {
        const char *name = shard->tensors[i].info.name;
        int earlier = archive_find(archive, name);
        if (earlier >= 0)
            return bad_input(err, "%s: tensor %s is also in %s; the shards are of different saves",
                             path, name, archive_file(archive, earlier));
        json_object_set_new(archive->index_by_name, name, json_integer(archive->n_entries));
        RESERVE(archive->entries, archive->capacity, (size_t)archive->n_entries + 1);
        archive->entries[archive->n_entries++] = (Entry){shard, &shard->tensors[i]};
    }
    return OK;
}

static Status add_listed_shard(Archive *archive, const char *path, const json_t *tensors,
                               Error *err)
{
    if (!is_file(path))
        return bad_input(
            err, "%s: missing, though " WEIGHTS_INDEX " lists it; copy or download the model again",
            path);
    TRY(add_shard(archive, path, err));
    for (size_t i = 0; i < json_array_size(tensors); i++) {
        const char *name = json_string_value(json_array_get(tensors, i));
        if (archive_find(archive, name) < 0)
            return bad_input(err,
                             "%s: lacks tensor %s, which " WEIGHTS_INDEX
                             " lists; copy or download the model again",
                             path, name);
    }
    return OK;
}

static Status add_listed_shards(Archive *archive, const char *folder, json_t *shards, Error *err)
{
    archive->shards = NEW(Shard, json_object_size(shards));
    const char *file;
    json_t *tensors;
    json_object_foreach(shards, file, tensors)
    {
        TRY(add_listed_shard(archive, path_join(folder, file).text, tensors, err));
    }
    return OK;
}

static Status add_file(Archive *archive, const char *path, Error *err)
{
    archive->shards = NEW(Shard, 1);
    return add_shard(archive, path, err);
}

static Status add_folder(Archive *archive, const char *folder, Error *err)
{
    Path single = path_join(folder, WEIGHTS_FILE);
    if (is_file(single.text))
        return add_file(archive, single.text, err);
    if (!is_file(path_join(folder, WEIGHTS_INDEX).text))
        return layout_refuse_folder(folder, WEIGHTS_FILE " or " WEIGHTS_INDEX, err);
    json_t *shards;
    TRY(layout_read_index(folder, &shards, err));
    Status status = add_listed_shards(archive, folder, shards, err);
    json_decref(shards);
    return status;
}

static Status open_with(Archive **out, Status (*add)(Archive *, const char *, Error *),
                        const char *path, Error *err)
{
    Archive *archive = NEW(Archive, 1);
    archive->index_by_name = json_object();
    Status status = add(archive, path, err);
    if (status)
        archive_close(archive);
    *out = status ? NULL : archive;
    return status;
}

Status archive_open(Archive **out, const char *folder, Error *err)
{
    return open_with(out, add_folder, folder, err);
}

Status archive_open_file(Archive **out, const char *path, Error *err)
{
    return open_with(out, add_file, path, err);
}

void archive_close(Archive *archive)
{
    if (!archive)
        return;
    for (int i = 0; i < archive->n_shards; i++)
        shard_close(&archive->shards[i]);
    json_decref(archive->index_by_name);
    free(archive->entries);
    free(archive->shards);
    free(archive);
}

int archive_size(const Archive *archive)
{
    return archive->n_entries;
}

int archive_find(const Archive *archive, const char *name)
{
    const json_t *index = json_object_get(archive->index_by_name, name);
    return index ? (int)json_integer_value(index) : -1;
}

static const Entry *entry_at(const Archive *archive, int index)
{
    assert(index >= 0 && index < archive->n_entries);
    return &archive->entries[index];
}

const TensorInfo *archive_info(const Archive *archive, int index)
{
    return &entry_at(archive, index)->tensor->info;
}

const char *archive_file(const Archive *archive, int index)
{
    return entry_at(archive, index)->shard->path;
}

bool archive_is_bf16(const Archive *archive)
{
    for (int i = 0; i < archive->n_entries; i++)
        if (string_is(entry_at(archive, i)->tensor->dtype, "F32") ||
            string_is(entry_at(archive, i)->tensor->dtype, "F16"))
            return false;
    return true;
}

Status archive_read(const Archive *archive, int index, size_t first, size_t count, float *out,
                    Error *err)
{
    const Entry *entry = entry_at(archive, index);
    return shard_read(entry->shard, entry->tensor, first, count, out, err);
}

bool all_finite(const float *values, size_t count)
{
    int finite = 1;
#pragma omp simd reduction(& : finite)
    for (size_t i = 0; i < count; i++)
        finite &= values[i] * 0 == 0;
    return finite;
}

Status archive_read_finite(const Archive *archive, int index, size_t first, size_t count,
                           float *out, Error *err)
{
    TRY(archive_read(archive, index, first, count, out, err));
    if (all_finite(out, count))
        return OK;
    return bad_input(err, "%s: tensor %s holds NaN or infinite values",
                     archive_file(archive, index), archive_info(archive, index)->name);
}

Status archive_check_shape(const Archive *archive, int index, TensorInfo wanted, const char *reason,
                           Error *err)
{
    const TensorInfo *found = archive_info(archive, index), *both[] = {found, &wanted};
    if (found->rank == wanted.rank &&
        memcmp(found->shape, wanted.shape, (size_t)wanted.rank * sizeof *wanted.shape) == 0)
        return OK;
    Text shapes[2] = {text_from("", 0), text_from("", 0)};
    for (int s = 0; s < 2; s++)
        for (int i = 0; i < both[s]->rank; i++)
            text_appendf(&shapes[s], "%s%lld", i ? ", " : "", (long long)both[s]->shape[i]);
    error_set(err, "%s: tensor %s has shape [%s], but %s [%s]", archive_file(archive, index),
              found->name, shapes[0].data, reason, shapes[1].data);
    text_free(&shapes[0]);
    text_free(&shapes[1]);
    return BAD_INPUT;
}

size_t tensor_info_count(TensorInfo info)
{
    size_t count = 1;
    for (int i = 0; i < info.rank; i++)
        count = size_product(count, (size_t)info.shape[i]);
    return count;
}
