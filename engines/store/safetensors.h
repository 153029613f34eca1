/* A model folder's weights: model.safetensors, or the shards that its index names. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/files.h"
#include "kernels/tensor.h"

enum { MAX_TENSOR_RANK = 8 };

typedef struct {
    const char *name;
    int rank;
    int64_t shape[MAX_TENSOR_RANK];
} TensorInfo;

size_t tensor_info_count(TensorInfo info);
bool all_finite(const float *values, size_t count);

typedef struct Archive Archive;

/* Checks every header against its file. Weights in another format are refused by name. */
Status archive_open(Archive **out, const char *folder, Error *err);
Status archive_open_file(Archive **out, const char *path, Error *err);
void archive_close(Archive *archive); /* Accepts NULL. */

int archive_size(const Archive *archive);
int archive_find(const Archive *archive, const char *name); /* An index, or -1. */
const TensorInfo *archive_info(const Archive *archive, int index);
const char *archive_file(const Archive *archive, int index); /* The path, for messages. */
bool archive_is_bf16(const Archive *archive); /* Whether none of its tensors is F32 or F16. */
/* Widens elements [first, first + count) of an F32, BF16 or F16 tensor; refuses other types. */
Status archive_read(const Archive *archive, int index, size_t first, size_t count, float *out,
                    Error *err);
/* The same, and refuses NaN and infinities. */
Status archive_read_finite(const Archive *archive, int index, size_t first, size_t count,
                           float *out, Error *err);
/* The message ends "but `reason` [the wanted shape]". */
Status archive_check_shape(const Archive *archive, int index, TensorInfo wanted, const char *reason,
                           Error *err);

/* Streams tensors to a file: list them all, then append their elements in that order, in pieces of
 * any size. */
typedef struct ArchiveWriter ArchiveWriter;

/* With BF16 or F16, appending rounds, and refuses a value that is too large for the type. */
Status archive_writer_open_file(ArchiveWriter **out, Path path, DType dtype,
                                const TensorInfo *tensors, int n_tensors, Error *err);
Status archive_writer_append(ArchiveWriter *writer, const float *values, size_t count, Error *err);
/* Flushes to disk and gives the file its name. */
Status archive_writer_commit(ArchiveWriter *writer, Error *err);
Status archive_writer_commit_unsynced(ArchiveWriter *writer, Error *err); /* Only names it. */
void archive_writer_close(ArchiveWriter *writer); /* Removes the file unless committed. */
