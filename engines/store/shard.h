/* One safetensors file: a 64-bit length, a JSON header of that length, then the elements. */
#pragma once

#include "base/json.h"
#include "engines/store/safetensors.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "safetensors files are little-endian");

typedef struct {
    TensorInfo info;
    const char *dtype;
    uint64_t n_elements;
    uint64_t begin, end; /* Bytes from the header's end. */
} StoredTensor;

typedef struct {
    char *path;
    int fd;
    json_t *header; /* Owns the tensors' strings. */
    uint64_t data_start;
    StoredTensor *tensors; /* In file order. */
    int n_tensors;
} Shard;

/* Close the shard even if this fails. */
Status shard_open(Shard *shard, const char *path, Error *err);
void shard_close(Shard *shard);
Status shard_read(const Shard *shard, const StoredTensor *tensor, size_t first, size_t count,
                  float *out, Error *err);
