/* A model folder's weights. A "header" with its "data" becomes the first shard, with its length. */
#include <stdlib.h>

#include "base/memory.h"
#include "engines/store/safetensors.h"
#include "tests/fuzz/bundle.h"
#include "tests/fuzz/targets.h"

static void put_first_shard(Slice input)
{
    Slice header = bundle_find(input, "header"), data = bundle_find(input, "data");
    Text file = text_from((const char *)&(uint64_t){header.length}, sizeof(uint64_t));
    slice_append(&file, header);
    slice_append(&file, data);
    scratch_put("a.safetensors", slice_of(&file));
    text_free(&file);
}

static void read_tensors(const Archive *archive, size_t input_bytes)
{
    Error err;
    for (int i = 0; i < archive_size(archive); i++) {
        const TensorInfo *info = archive_info(archive, i);
        assert(archive_find(archive, info->name) == i);
        archive_check_shape(archive, i, (TensorInfo){.rank = 1, .shape = {2}}, "not", &err);
        /* Only a type that cannot be read may claim more elements than there are bytes. */
        size_t count = MIN(tensor_info_count(*info), input_bytes);
        float *values = NEW(float, count);
        if (archive_read(archive, i, 0, count, values, &err) == OK) {
            assert(count < input_bytes);
            archive_read_finite(archive, i, count / 2, count - count / 2, values, &err);
        }
        free(values);
    }
    archive_is_bf16(archive);
}

void fuzz_safetensors(Slice input)
{
    static const char *const names[] = {"model.safetensors", "model.safetensors.index.json",
                                        "b.safetensors", NULL};
    scratch_unpack(input, names);
    put_first_shard(input);
    Error err;
    Archive *archive;
    if (archive_open(&archive, scratch_folder(), &err) == OK ||
        archive_open_file(&archive, scratch_path("a.safetensors").text, &err) == OK)
        read_tensors(archive, input.length);
    archive_close(archive);
}
