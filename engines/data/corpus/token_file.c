#include "engines/data/corpus/token_file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/memory.h"

static const char LAZY_INDEX_MAGIC[8] = "TNTIDX\0";
enum { MAPPED_HEADER_BYTES = 34, LAZY_HEADER_BYTES = 56 };

static Status map_file(Mapping *out, const char *prefix, const char *suffix, Error *err)
{
    char *path = string_format("%s%s", prefix, suffix);
    struct stat info;
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    void *bytes = MAP_FAILED;
    if (file >= 0 && fstat(file, &info) == 0)
        bytes =
            info.st_size ? mmap(NULL, (size_t)info.st_size, PROT_READ, MAP_SHARED, file, 0) : NULL;
    Status status = OK;
    if (bytes == MAP_FAILED)
        status = bad_input(err, "cannot read %s: %s", path, strerror(errno));
    else
        *out = (Mapping){bytes, (size_t)info.st_size};
    if (file >= 0)
        close(file);
    free(path);
    return status;
}

static int64_t long_at(const char *array, int64_t i)
{
    int64_t value;
    memcpy(&value, array + i * 8, sizeof value);
    return value;
}

static int32_t int_at(const char *array, int64_t i)
{
    int32_t value;
    memcpy(&value, array + i * 4, sizeof value);
    return value;
}

static int id_bytes(IdType type)
{
    return type == IDS_I64 ? 8 : type == IDS_I32 ? 4 : type == IDS_U8 || type == IDS_I8 ? 1 : 2;
}

static Status take_form(TokenFile *file, int64_t version, int64_t code, Error *err)
{
    if (version != 1)
        return bad_input(err, "it is of version %" PRId64 ", and only 1 is known", version);
    if (code == 6 || code == 7)
        return bad_input(err, "it describes floating-point numbers, which are no token ids");
    if (code < IDS_U8 || code > IDS_U16)
        return bad_input(err, "its type code %" PRId64 " is unknown", code);
    file->type = (IdType)code;
    return OK;
}

/* Small enough that sums of such counts cannot overflow. */
static bool could_hold(const Mapping *index, int64_t count)
{
    return count >= 0 && (uint64_t)count <= index->size;
}

static Status refuse_size(const Mapping *index, Error *err)
{
    return bad_input(err,
                     "its %zu bytes are not what its header promises; it is cut short or damaged",
                     index->size);
}

static Status refuse_sequence(int64_t sequence, Error *err)
{
    return bad_input(err,
                     "it is damaged: sequence %" PRId64 " has a negative length, or does not start "
                     "where the one before it ends",
                     sequence);
}

static Status read_mapped_index(TokenFile *file, Error *err)
{
    const Mapping *index = &file->index;
    if (index->size < MAPPED_HEADER_BYTES)
        return refuse_size(index, err);
    TRY(take_form(file, long_at(index->bytes + 9, 0), (uint8_t)index->bytes[17], err));
    int64_t n = long_at(index->bytes + 18, 0), n_boundaries = long_at(index->bytes + 18, 1);
    if (!could_hold(index, n) || !could_hold(index, n_boundaries))
        return refuse_size(index, err);
    size_t size = (size_t)(MAPPED_HEADER_BYTES + 12 * n + 8 * n_boundaries);
    if (n && index->size == size + (size_t)n)
        return bad_input(err, "it describes multimodal data, which is not supported");
    if (index->size != size)
        return refuse_size(index, err);
    const char *lengths = index->bytes + MAPPED_HEADER_BYTES;
    file->n_sequences = n;
    file->n_documents = n_boundaries - 1;
    file->offsets = lengths + 4 * n;
    file->boundaries = file->offsets + 8 * n;
    file->offset_unit = id_bytes(file->type);
    for (int64_t i = 0; i < n; file->n_tokens += int_at(lengths, i++))
        if (int_at(lengths, i) < 0 ||
            long_at(file->offsets, i) != (__int128_t)file->n_tokens * file->offset_unit)
            return refuse_sequence(i, err);
    return OK;
}

/* Megatron-DeepSpeed's `lazy` and `cached` form. Its items' shapes do not matter here. */
static Status read_lazy_index(TokenFile *file, Error *err)
{
    const Mapping *index = &file->index;
    if (index->size < LAZY_HEADER_BYTES)
        return refuse_size(index, err);
    const char *header = index->bytes + sizeof LAZY_INDEX_MAGIC;
    TRY(take_form(file, long_at(header, 0), long_at(header, 1), err));
    if (long_at(header, 2) != id_bytes(file->type))
        return bad_input(err, "it is damaged: the size of an id does not fit its type");
    int64_t n = long_at(header, 3), n_sizes = long_at(header, 4), n_boundaries = long_at(header, 5);
    if (!could_hold(index, n) || !could_hold(index, n_sizes) || !could_hold(index, n_boundaries) ||
        index->size != (size_t)(LAZY_HEADER_BYTES + 8 * (2 * (n + 1) + n_sizes + n_boundaries)))
        return refuse_size(index, err);
    file->n_sequences = n;
    file->n_documents = n_boundaries - 1;
    file->offsets = index->bytes + LAZY_HEADER_BYTES + 8 * (n + 1);
    file->boundaries = file->offsets + 8 * (n + 1 + n_sizes);
    file->offset_unit = 1;
    file->n_tokens = long_at(file->offsets, n);
    if (long_at(file->offsets, 0) != 0)
        return refuse_sequence(0, err);
    for (int64_t i = 0; i < n; i++)
        if (long_at(file->offsets, i + 1) < long_at(file->offsets, i))
            return refuse_sequence(i, err);
    return OK;
}

static bool starts_as(const Mapping *index, const char *magic, size_t length)
{
    return index->size >= length && memcmp(index->bytes, magic, length) == 0;
}

static Status read_index(TokenFile *file, Error *err)
{
    if (starts_as(&file->index, MAPPED_INDEX_MAGIC, sizeof MAPPED_INDEX_MAGIC))
        TRY(read_mapped_index(file, err));
    else if (starts_as(&file->index, LAZY_INDEX_MAGIC, sizeof LAZY_INDEX_MAGIC))
        TRY(read_lazy_index(file, err));
    else
        return bad_input(err, "it is no Megatron index, which starts with MMIDIDX or TNTIDX");
    bool rises = file->n_documents >= 0 && long_at(file->boundaries, 0) == 0 &&
                 long_at(file->boundaries, file->n_documents) == file->n_sequences;
    for (int64_t i = 0; rises && i < file->n_documents; i++) {
        rises = long_at(file->boundaries, i) <= long_at(file->boundaries, i + 1);
        file->has_sentences |= long_at(file->boundaries, i + 1) != i + 1;
    }
    return rises ? OK : bad_input(err, "it is damaged: its documents do not divide its sequences");
}

Status token_file_open(TokenFile *out, const char *prefix, Error *err)
{
    *out = (TokenFile){.prefix = string_copy(prefix)};
    TRY(map_file(&out->index, prefix, ".idx", err));
    if (read_index(out, err))
        return error_wrap(BAD_INPUT, err, "%s.idx", prefix);
    TRY(map_file(&out->ids, prefix, ".bin", err));
    if ((__int128_t)out->n_tokens * id_bytes(out->type) != out->ids.size)
        return bad_input(err,
                         "%s.bin has %zu bytes, and its index describes %" PRId64
                         " tokens of %d; it is cut short, or the two do not belong together",
                         prefix, out->ids.size, out->n_tokens, id_bytes(out->type));
    return OK;
}

void token_file_close(TokenFile *file)
{
    const Mapping *both[] = {&file->index, &file->ids};
    for (size_t i = 0; i < LENGTH(both); i++)
        if (both[i]->bytes)
            munmap((void *)both[i]->bytes, both[i]->size);
    free(file->prefix);
    *file = (TokenFile){0};
}

int64_t token_file_start(const TokenFile *file, int64_t document)
{
    int64_t sequence = file->has_sentences ? long_at(file->boundaries, document) : document;
    return sequence == file->n_sequences
               ? file->n_tokens
               : long_at(file->offsets, sequence) >> __builtin_ctz((unsigned)file->offset_unit);
}

static int64_t id_at(const TokenFile *file, int64_t place)
{
    const void *ids = file->ids.bytes;
    switch (file->type) {
    case IDS_U8: return ((const uint8_t *)ids)[place];
    case IDS_I8: return ((const int8_t *)ids)[place];
    case IDS_I16: return ((const int16_t *)ids)[place];
    case IDS_U16: return ((const uint16_t *)ids)[place];
    case IDS_I32: return ((const int32_t *)ids)[place];
    default: return ((const int64_t *)ids)[place];
    }
}

Status token_file_read(const TokenFile *file, int64_t first, int n, int vocabulary, int32_t *out,
                       Error *err)
{
    for (int i = 0; i < n; i++) {
        int64_t id = id_at(file, first + i);
        if (id < 0 || id >= vocabulary)
            return bad_input(err,
                             "%s.bin: token %" PRId64 " has the id %" PRId64
                             ", and the model's vocabulary has %d; the file was made with another "
                             "tokenizer",
                             file->prefix, first + i, id, vocabulary);
        out[i] = (int32_t)id;
    }
    return OK;
}
