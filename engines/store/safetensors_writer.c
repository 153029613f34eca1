#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/files.h"
#include "base/json.h"
#include "base/memory.h"
#include "engines/store/halves.h"
#include "engines/store/safetensors.h"

struct ArchiveWriter {
    Path path;
    char *partial; /* The file's name until it is committed. */
    FILE *file;
    DType dtype;
    size_t bytes_left;
};

static Status write_failure(const ArchiveWriter *writer, Error *err)
{
    return failure(err, "cannot write %s: %s", writer->path.text, strerror(errno));
}

/* Advances *offset past the tensor. */
static json_t *describe(const TensorInfo *tensor, DType dtype, size_t *offset)
{
    const char *name = dtype == BF16 ? "BF16" : dtype == F16 ? "F16" : "F32";
    json_t *shape = json_array();
    size_t begin = *offset, bytes = dtype_bytes(dtype);
    for (int i = 0; i < tensor->rank; i++) {
        json_array_append_new(shape, json_integer(tensor->shape[i]));
        bytes = size_product(bytes, (size_t)tensor->shape[i]);
    }
    *offset += bytes;
    return json_pack("{s:s, s:o, s:[I,I]}", "dtype", name, "shape", shape, "data_offsets",
                     (json_int_t)begin, (json_int_t)*offset);
}

static Status write_header(ArchiveWriter *writer, const TensorInfo *tensors, int n_tensors,
                           Error *err)
{
    json_t *header = json_pack("{s:{s:s}}", "__metadata__", "format", "pt");
    for (int i = 0; i < n_tensors; i++)
        json_object_set_new(header, tensors[i].name,
                            describe(&tensors[i], writer->dtype, &writer->bytes_left));
    assert(json_object_size(header) == (size_t)n_tensors + 1 && "tensor names must differ");
    char *text = json_dumps(header, JSON_COMPACT);
    json_decref(header);

    /* Spaces align the elements for readers that map the file. */
    uint64_t length = ROUND_UP(strlen(text), sizeof length);
    bool written = fwrite(&length, sizeof length, 1, writer->file) == 1 &&
                   fprintf(writer->file, "%-*s", (int)length, text) > 0;
    free(text);
    return written ? OK : write_failure(writer, err);
}

Status archive_writer_open_file(ArchiveWriter **out, Path path, DType dtype,
                                const TensorInfo *tensors, int n_tensors, Error *err)
{
    ArchiveWriter *writer = NEW(ArchiveWriter, 1);
    writer->path = path;
    writer->dtype = dtype;
    writer->partial = string_format("%s.%d.partial", writer->path.text, (int)getpid());
    writer->file = fopen(writer->partial, "wbe");
    Status status =
        writer->file ? write_header(writer, tensors, n_tensors, err) : write_failure(writer, err);
    if (status)
        archive_writer_close(writer);
    *out = status ? NULL : writer;
    return status;
}

static Status write_elements(ArchiveWriter *writer, const void *elements, size_t count, Error *err)
{
    size_t size = dtype_bytes(writer->dtype);
    assert(count <= writer->bytes_left / size);
    writer->bytes_left -= count * size;
    if (count && fwrite(elements, size, count, writer->file) != count)
        return write_failure(writer, err);
    return OK;
}

Status archive_writer_append(ArchiveWriter *writer, const float *values, size_t count, Error *err)
{
    if (writer->dtype == F32)
        return write_elements(writer, values, count, err);
    uint16_t *narrow = NEW(uint16_t, count);
    Status status =
        halves_narrow(writer->dtype, values, count, narrow)
            ? write_elements(writer, narrow, count, err)
            : bad_input(err, "a weight is too large for %s; use %s", dtype_name(writer->dtype),
                        writer->dtype == F16 ? "bf16" : "fp32");
    free(narrow);
    return status;
}

Status archive_writer_commit(ArchiveWriter *writer, Error *err)
{
    if (fflush(writer->file) != 0 || fsync(fileno(writer->file)) != 0)
        return write_failure(writer, err);
    return archive_writer_commit_unsynced(writer, err);
}

Status archive_writer_commit_unsynced(ArchiveWriter *writer, Error *err)
{
    assert(writer->bytes_left == 0);
    /* A network file system may report a full disk only at the close. */
    bool closed = fclose(writer->file) == 0;
    writer->file = NULL;
    return closed && rename(writer->partial, writer->path.text) == 0 ? OK
                                                                     : write_failure(writer, err);
}

void archive_writer_close(ArchiveWriter *writer)
{
    if (!writer)
        return;
    if (writer->file)
        fclose(writer->file);
    unlink(writer->partial);
    free(writer->partial);
    free(writer);
}
