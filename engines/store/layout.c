#include "engines/store/layout.h"

#include <fnmatch.h>
#include <string.h>

#include "base/files.h"
#include "base/memory.h"

#define CONVERT \
    "load the model in transformers and call save_pretrained(), which writes safetensors"

static const struct {
    const char *pattern, *advice;
} FOREIGN_WEIGHTS[] = {
    {"adapter_model.*", "is a PEFT adapter, not a whole model; merge it into its base model "
                        "(merge_and_unload() in peft) and save the result"},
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

const char *layout_foreign_weights(const char *file)
{
    for (size_t i = 0; i < LENGTH(FOREIGN_WEIGHTS); i++)
        if (fnmatch(FOREIGN_WEIGHTS[i].pattern, file, 0) == 0)
            return FOREIGN_WEIGHTS[i].advice;
    return NULL;
}
