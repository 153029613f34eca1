#include "engines/data/corpus/token_writer.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"
#include "engines/data/corpus/token_file.h"

enum { SHORT_ID_VOCABULARY = 65500 }; /* Megatron's bound. */

typedef struct {
    char *path, *draft;
    FILE *file;
} Output;

struct TokenWriter {
    Output ids, index;
    IdType type;
    int32_t *lengths;
    int64_t *boundaries;
    size_t n_sequences, n_boundaries, length_capacity, boundary_capacity;
    int64_t n_tokens;
};

static Status refuse_write(const Output *output, Error *err)
{
    return failure(err, "cannot write %s: %s", output->path, strerror(errno));
}

static Status output_open(Output *output, const char *prefix, const char *suffix, Error *err)
{
    output->path = string_format("%s%s", prefix, suffix);
    output->draft = string_format("%s.%d.partial", output->path, (int)getpid());
    output->file = fopen(output->draft, "we");
    return output->file ? OK : refuse_write(output, err);
}

static Status output_flush(const Output *output, Error *err)
{
    bool is_whole =
        fflush(output->file) == 0 && !ferror(output->file) && fsync(fileno(output->file)) == 0;
    return is_whole ? OK : refuse_write(output, err);
}

static void output_close(Output *output)
{
    if (output->file) {
        fclose(output->file);
        unlink(output->draft);
    }
    free(output->path);
    free(output->draft);
}

static void add_boundary(TokenWriter *writer)
{
    RESERVE(writer->boundaries, writer->boundary_capacity, writer->n_boundaries + 1);
    writer->boundaries[writer->n_boundaries++] = (int64_t)writer->n_sequences;
}

Status token_writer_create(TokenWriter **out, const char *prefix, int vocabulary, Error *err)
{
    TokenWriter *writer = *out = NEW(TokenWriter, 1);
    writer->type = vocabulary < SHORT_ID_VOCABULARY ? IDS_U16 : IDS_I32;
    add_boundary(writer);
    TRY(output_open(&writer->ids, prefix, ".bin", err));
    return output_open(&writer->index, prefix, ".idx", err);
}

Status token_writer_add(TokenWriter *writer, const Tokens *ids, bool ends_document, Error *err)
{
    FILE *file = writer->ids.file;
    for (int i = 0; i < ids->n; i++) /* Little-endian, so a short id is the first two bytes. */
        fwrite_unlocked(&ids->ids[i], writer->type == IDS_U16 ? 2 : 4, 1, file);
    RESERVE(writer->lengths, writer->length_capacity, writer->n_sequences + 1);
    writer->lengths[writer->n_sequences++] = ids->n;
    writer->n_tokens += ids->n;
    if (ends_document)
        add_boundary(writer);
    return ferror(file) ? refuse_write(&writer->ids, err) : OK;
}

static void write_index(const TokenWriter *writer)
{
    FILE *file = writer->index.file;
    const uint64_t version = 1, counts[] = {writer->n_sequences, writer->n_boundaries};
    fwrite(MAPPED_INDEX_MAGIC, 1, sizeof MAPPED_INDEX_MAGIC, file);
    fwrite(&version, sizeof version, 1, file);
    fputc((int)writer->type, file);
    fwrite(counts, sizeof counts, 1, file);
    fwrite(writer->lengths, sizeof *writer->lengths, writer->n_sequences, file);
    int64_t offset = 0, id_bytes = writer->type == IDS_U16 ? 2 : 4;
    for (size_t i = 0; i < writer->n_sequences; offset += writer->lengths[i++] * id_bytes)
        fwrite(&offset, sizeof offset, 1, file);
    fwrite(writer->boundaries, sizeof *writer->boundaries, writer->n_boundaries, file);
}

Status token_writer_finish(TokenWriter *writer, int64_t *n_documents, int64_t *n_tokens, Error *err)
{
    if (!writer->n_tokens)
        return bad_input(err, "the input has no tokens, so %s is not written", writer->ids.path);
    write_index(writer);
    TRY(output_flush(&writer->ids, err));
    TRY(output_flush(&writer->index, err));
    unlink(writer->index.path); /* A kill must not leave an old index beside the new ids. */
    if (rename(writer->ids.draft, writer->ids.path) != 0)
        return refuse_write(&writer->ids, err);
    if (rename(writer->index.draft, writer->index.path) != 0)
        return refuse_write(&writer->index, err);
    *n_documents = (int64_t)writer->n_boundaries - 1;
    *n_tokens = writer->n_tokens;
    return OK;
}

void token_writer_destroy(TokenWriter *writer)
{
    if (!writer)
        return;
    output_close(&writer->ids);
    output_close(&writer->index);
    free(writer->lengths);
    free(writer->boundaries);
    free(writer);
}
