#include "engines/store/layout.h"

#include <dirent.h>
#include <fnmatch.h>
#include <string.h>

#include "base/files.h"
#include "base/memory.h"

#define CONVERT \
    "load the model in transformers and call save_pretrained(), which writes safetensors"

/* Where a model has several of these, the earliest is named. */
static const struct {
    const char *pattern, *advice;
} FOREIGN_WEIGHTS[] = {
    {ADAPTER_WEIGHTS, "is a PEFT adapter; name its folder, which needs " ADAPTER_CONFIG " too"},
    {"adapter_model.bin", "is a PEFT adapter in PyTorch's pickle format, which is not supported; "
                          "load it in peft and call save_pretrained(), which writes safetensors"},
    {"pytorch_model*.bin*", "is in PyTorch's pickle format, which is not supported; " CONVERT},
    {"*.gguf", "is in GGUF format, which is not supported; use the safetensors model that it was "
               "converted from"},
    {"tf_model.h5", "is in TensorFlow's format, which is not supported; " CONVERT},
    {"flax_model.msgpack", "is in Flax's format, which is not supported; " CONVERT},
    {"model-*-of-*.safetensors",
     "is a shard, but " WEIGHTS_INDEX " is missing; copy or download the model again"},
};

bool is_plain_name(const char *name)
{
    size_t length = strlen(name);
    return length > 0 && length <= 200 && name[0] != '.' &&
           length == strspn(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
                                  "0123456789._-");
}

bool layout_has_tokenizer(const char *folder)
{
    return is_file(path_join(folder, "tokenizer.json").text) ||
           is_file(path_join(folder, "vocab.txt").text) ||
           (is_file(path_join(folder, "vocab.json").text) &&
            is_file(path_join(folder, "merges.txt").text));
}

bool layout_is_adapter(const char *folder)
{
    return is_file(path_join(folder, ADAPTER_CONFIG).text) &&
           !is_file(path_join(folder, WEIGHTS_FILE).text) &&
           !is_file(path_join(folder, WEIGHTS_INDEX).text);
}

static Status group_by_shard(json_t *weight_map, json_t *shards, Error *err)
{
    if (json_object_size(weight_map) == 0)
        return bad_input(err, "expected a \"weight_map\" from tensor names to file names");
    const char *tensor;
    json_t *value;
    json_object_foreach(weight_map, tensor, value)
    {
        const char *shard = json_string_value(value);
        if (!shard || strlen(shard) != json_string_length(value) || !is_plain_name(shard))
            return bad_input(err, "the shard of tensor %s must be a plain file name", tensor);
        if (!json_object_get(shards, shard))
            json_object_set_new(shards, shard, json_array());
        json_array_append_new(json_object_get(shards, shard), json_string(tensor));
    }
    return OK;
}

Status layout_read_index(const char *folder, json_t **shards, Error *err)
{
    Path path = path_join(folder, WEIGHTS_INDEX);
    json_t *index;
    TRY(json_read_object(path.text, &index, err));
    *shards = json_object();
    Status status = group_by_shard(json_object_get(index, "weight_map"), *shards, err);
    json_decref(index);
    if (status == OK)
        return OK;
    json_decref(*shards);
    *shards = NULL;
    return error_wrap(status, err, "%s", path.text);
}

/* An index into FOREIGN_WEIGHTS, or its length. */
static size_t foreign_kind(const char *file)
{
    for (size_t i = 0; file && i < LENGTH(FOREIGN_WEIGHTS); i++)
        if (fnmatch(FOREIGN_WEIGHTS[i].pattern, file, 0) == 0)
            return i;
    return LENGTH(FOREIGN_WEIGHTS);
}

const char *layout_foreign_weights(const char *file)
{
    size_t kind = foreign_kind(file);
    return kind < LENGTH(FOREIGN_WEIGHTS) ? FOREIGN_WEIGHTS[kind].advice : NULL;
}

void layout_explain_foreign_weights(const char *place, const json_t *files, Error *err)
{
    const char *foreign = NULL;
    for (size_t i = 0; i < json_array_size(files); i++) {
        const char *file = json_string_value(json_array_get(files, i));
        if (string_is(file, WEIGHTS_FILE) || string_is(file, WEIGHTS_INDEX))
            return;
        if (file && foreign_kind(file) < foreign_kind(foreign))
            foreign = file;
    }
    if (foreign)
        error_set(err, "%s %s", path_join(place, foreign).text, layout_foreign_weights(foreign));
}

Status layout_refuse_folder(const char *folder, const char *missing, Error *err)
{
    error_set(err, "%s has no %s; name a folder that save_pretrained() wrote, or a run folder",
              folder, missing);
    DIR *listing = opendir(folder);
    if (!listing)
        return BAD_INPUT;
    json_t *files = json_array();
    for (const struct dirent *entry; (entry = readdir(listing));)
        json_array_append_new(files, json_string(entry->d_name));
    closedir(listing);
    layout_explain_foreign_weights(folder, files, err);
    json_decref(files);
    return BAD_INPUT;
}
