#include "engines/store/shard.h"

#include <assert.h>
#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/memory.h"
#include "engines/store/halves.h"

enum { MAX_HEADER_BYTES = 100000000, WIDEN_CHUNK = 16384 };

#define GET_AGAIN "; copy or download it again"

/* Zero for the types that cannot be read. */
static size_t element_size(const char *dtype)
{
    if (string_is(dtype, "F32"))
        return 4;
    return string_is(dtype, "BF16") || string_is(dtype, "F16") ? 2 : 0;
}

static Status read_at(int fd, uint64_t offset, size_t length, void *out, Error *err)
{
    for (size_t done = 0; done < length;) {
        ssize_t got = pread(fd, (char *)out + done, length - done, (off_t)(offset + done));
        if (got == 0)
            return bad_input(err, "the file is cut short" GET_AGAIN);
        if (got < 0 && errno != EINTR)
            return bad_input(err, "%s", strerror(errno));
        done += (size_t)MAX(got, 0);
    }
    return OK;
}

/* Names what people commonly find in place of weights. */
static Status refuse_format(const char *start, Error *err)
{
    if (starts_with(start, "version http"))
        return bad_input(err, "a Git LFS pointer, not the weights; run `git lfs pull` in its "
                              "repository, or use the model's Hub name");
    if (starts_with(start, "GGUF"))
        return bad_input(err, "a GGUF file, not safetensors; use the safetensors model that it "
                              "was converted from");
    if (starts_with(start, "PK\3\4") || starts_with(start, "\x80\2"))
        return bad_input(err, "written by torch.save, not safetensors; save the model with "
                              "save_pretrained()");
    return bad_input(err, "not a safetensors file" GET_AGAIN);
}

static Status read_header(Shard *shard, uint64_t file_size, Error *err)
{
    char start[16] = {0};
    uint64_t length;
    TRY(read_at(shard->fd, 0, MAX(MIN(file_size, sizeof start - 1), sizeof length + 1), start,
                err));
    memcpy(&length, start, sizeof length);
    char first = start[sizeof length]; /* Some writers align the elements by leading spaces. */
    if (length > MAX_HEADER_BYTES || !(first == '{' || isspace((unsigned char)first)))
        return refuse_format(start, err);
    shard->data_start = sizeof length + length;
    if (shard->data_start > file_size)
        return bad_input(err, "the file is cut short inside its header" GET_AGAIN);

    char *text = NEW(char, length);
    Status status = read_at(shard->fd, sizeof length, length, text, err);
    if (status == OK && json_check_limits(text, length, MAX_JSON_VALUES, err))
        status = error_wrap(BAD_INPUT, err, "the header");
    json_error_t problem;
    if (status == OK)
        shard->header = json_loadb(text, length, JSON_REJECT_DUPLICATES, &problem);
    if (status == OK && !shard->header)
        status = bad_input(err, "the header is damaged (%s)" GET_AGAIN, problem.text);
    if (status == OK && !json_is_object(shard->header))
        status = refuse_format(start, err);
    free(text);
    return status;
}

static bool is_size(const json_t *value)
{
    return json_is_integer(value) && json_integer_value(value) >= 0;
}

static Status parse_shape(const json_t *shape, StoredTensor *tensor, Error *err)
{
    if (!json_is_array(shape) || json_array_size(shape) > MAX_TENSOR_RANK)
        return bad_input(err, "\"shape\" must list at most %d sizes", MAX_TENSOR_RANK);
    tensor->info.rank = (int)json_array_size(shape);
    tensor->n_elements = 1;
    for (int i = 0; i < tensor->info.rank; i++) {
        const json_t *size = json_array_get(shape, (size_t)i);
        tensor->info.shape[i] = json_integer_value(size);
        if (!is_size(size) ||
            __builtin_mul_overflow(tensor->n_elements, tensor->info.shape[i], &tensor->n_elements))
            return bad_input(err, "\"shape\" holds an impossible size");
    }
    return OK;
}

static Status parse_tensor(const json_t *entry, StoredTensor *tensor, Error *err)
{
    tensor->dtype = json_member_string(entry, "dtype");
    if (!tensor->dtype)
        return bad_input(err, "\"dtype\" must be a string");
    TRY(parse_shape(json_object_get(entry, "shape"), tensor, err));

    const json_t *offsets = json_object_get(entry, "data_offsets");
    const json_t *begin = json_array_get(offsets, 0), *end = json_array_get(offsets, 1);
    tensor->begin = (uint64_t)json_integer_value(begin);
    tensor->end = (uint64_t)json_integer_value(end);
    if (json_array_size(offsets) != 2 || !is_size(begin) || !is_size(end) ||
        tensor->begin > tensor->end)
        return bad_input(err, "\"data_offsets\" must be [begin, end]");

    uint64_t bytes = tensor->end - tensor->begin, size = element_size(tensor->dtype);
    if (size && (bytes % size || bytes / size != tensor->n_elements))
        return bad_input(err, "%" PRIu64 " bytes do not hold %" PRIu64 " %s elements", bytes,
                         tensor->n_elements, tensor->dtype);
    return OK;
}

static Status parse_tensors(Shard *shard, Error *err)
{
    json_object_del(shard->header, "__metadata__");
    shard->tensors = NEW(StoredTensor, json_object_size(shard->header));
    const char *name;
    json_t *entry;
    json_object_foreach(shard->header, name, entry)
    {
        StoredTensor *tensor = &shard->tensors[shard->n_tensors++];
        tensor->info.name = name;
        if (parse_tensor(entry, tensor, err) != OK)
            return error_wrap(BAD_INPUT, err, "tensor %s", name);
    }
    return OK;
}

static int compare_positions(const void *left, const void *right)
{
    const StoredTensor *a = left, *b = right;
    if (a->begin != b->begin)
        return a->begin < b->begin ? -1 : 1;
    return (a->end > b->end) - (a->end < b->end);
}

/* The format allows no gaps, overlaps or trailing bytes. */
static Status check_coverage(Shard *shard, uint64_t file_size, Error *err)
{
    qsort(shard->tensors, (size_t)shard->n_tensors, sizeof *shard->tensors, compare_positions);
    uint64_t end = 0;
    for (int i = 0; i < shard->n_tensors; i++) {
        const StoredTensor *tensor = &shard->tensors[i];
        if (tensor->begin != end)
            return bad_input(err, "tensor %s %s" GET_AGAIN, tensor->info.name,
                             tensor->begin < end ? "overlaps another" : "follows a gap");
        end = tensor->end;
    }
    end += shard->data_start;
    if (end != file_size)
        return bad_input(err, "the file is %s (%" PRIu64 " bytes, expected %" PRIu64 ")" GET_AGAIN,
                         file_size < end ? "cut short" : "too long", file_size, end);
    return OK;
}

static Status load(Shard *shard, Error *err)
{
    struct stat info;
    if (shard->fd < 0 || fstat(shard->fd, &info) != 0)
        return bad_input(err, "%s", strerror(errno));
    TRY(read_header(shard, (uint64_t)info.st_size, err));
    TRY(parse_tensors(shard, err));
    return check_coverage(shard, (uint64_t)info.st_size, err);
}

Status shard_open(Shard *shard, const char *path, Error *err)
{
    *shard = (Shard){.path = string_copy(path)};
    shard->fd = open(path, O_RDONLY | O_CLOEXEC);
    return load(shard, err) ? error_wrap(BAD_INPUT, err, "%s", path) : OK;
}

void shard_close(Shard *shard)
{
    if (shard->fd >= 0)
        close(shard->fd);
    json_decref(shard->header);
    free(shard->tensors);
    free(shard->path);
}

static Status read_elements(const Shard *shard, const StoredTensor *tensor, size_t first,
                            size_t count, float *out, Error *err)
{
    size_t size = element_size(tensor->dtype);
    if (size == 0)
        return bad_input(err, "type %s is not supported; use a model with F32, BF16 or F16 weights",
                         tensor->dtype);
    uint64_t offset = shard->data_start + tensor->begin + first * size;
    if (size == sizeof *out)
        return read_at(shard->fd, offset, count * size, out, err);

    DType dtype = string_is(tensor->dtype, "BF16") ? BF16 : F16;
    uint16_t *narrow = NEW(uint16_t, MIN(count, WIDEN_CHUNK));
    Status status = OK;
    for (size_t done = 0; done < count && status == OK; done += WIDEN_CHUNK) {
        size_t n = MIN(count - done, WIDEN_CHUNK);
        status = read_at(shard->fd, offset + done * size, n * size, narrow, err);
        halves_widen(dtype, narrow, n, out + done);
    }
    free(narrow);
    return status;
}

Status shard_read(const Shard *shard, const StoredTensor *tensor, size_t first, size_t count,
                  float *out, Error *err)
{
    assert(first <= tensor->n_elements && count <= tensor->n_elements - first);
    Status status = read_elements(shard, tensor, first, count, out, err);
    return status ? error_wrap(status, err, "%s: tensor %s", shard->path, tensor->info.name) : OK;
}
