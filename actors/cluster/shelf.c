#include "actors/cluster/shelf.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/files.h"
#include "base/memory.h"

/* The catalogue also lists data and reward code, which stay on this host. */
static bool is_model_place(const char *place)
{
    static const char *const patterns[] = {"*.model", "*.model.*", "*.lora.adapter",
                                           "*.lora.adapter.*"};
    for (size_t i = 0; i < LENGTH(patterns); i++)
        if (fnmatch(patterns[i], place, 0) == 0)
            return true;
    return false;
}

static Status read_open(int file, int64_t size, FilePiece *piece, Error *err)
{
    struct stat info;
    if (fstat(file, &info) != 0 || !S_ISREG(info.st_mode) || info.st_size != size)
        return failure(err, "it has changed since the run began");
    if (piece->offset < 0 || piece->offset > size)
        return bad_input(err, "it has no byte %lld", (long long)piece->offset);
    size_t length = (size_t)MIN(PIECE_BYTES, size - piece->offset);
    Text *bytes = &piece->bytes;
    *bytes = (Text){NEW(char, length + 1), 0, length + 1};
    while (bytes->length < length) {
        ssize_t n = pread(file, bytes->data + bytes->length, length - bytes->length,
                          piece->offset + (int64_t)bytes->length);
        if (n == 0 || (n < 0 && errno != EINTR))
            return failure(err, "%s", n ? strerror(errno) : "it ends early");
        bytes->length += (size_t)MAX(n, 0);
    }
    return OK;
}

static Status read_piece(const char *path, int64_t size, FilePiece *piece, Error *err)
{
    /* The path of a dead process's memory may name anything by now, even a pipe. */
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    Status status =
        file < 0 ? failure(err, "%s", strerror(errno)) : read_open(file, size, piece, err);
    if (file >= 0)
        close(file);
    return status ? error_wrap(status, err, "the run cannot read %s", path) : OK;
}

static Status read_listed(const json_t *catalogue, FilePiece *piece, Error *err)
{
    const char *name = piece->name.data, *slash = strchr(name, '/');
    char place[128];
    snprintf(place, sizeof place, "%.*s", slash ? (int)(slash - name) : 0, name);
    const json_t *entry = is_model_place(place) ? json_object_get(catalogue, place) : NULL;
    const json_t *file = slash ? json_object_get(json_object_get(entry, "files"), slash + 1) : NULL;
    const char *folder = json_member_string(entry, "folder");
    if (!file || !folder)
        return bad_input(err, "%.200s is no file of the run's models", name);
    return read_piece(path_join(folder, slash + 1).text,
                      (int64_t)json_number_value(json_object_get(file, "bytes")), piece, err);
}

static Message answer_to(const Message *fetch)
{
    const Text *name = &fetch->piece.name;
    return (Message){
        .type = MESSAGE_PIECE,
        .version = fetch->version,
        .piece = {text_from(name->length ? name->data : "", name->length), fetch->piece.offset}};
}

static void refuse(Message *answer, const Error *err)
{
    text_free(&answer->piece.bytes);
    text_appendf(&answer->error, "%s", err->message);
}

Message shelf_read_file(const json_t *catalogue, const Message *fetch)
{
    Error err;
    Message answer = answer_to(fetch);
    if ((answer.status = read_listed(catalogue, &answer.piece, &err)))
        refuse(&answer, &err);
    return answer;
}

Message shelf_read_weights(const PublishedWeights *weights, const Message *fetch)
{
    Error err;
    Message answer = answer_to(fetch);
    answer.status = weights->host_file.length
                        ? read_piece(weights->host_file.data, weights->bytes, &answer.piece, &err)
                        : failure(&err, "the policy has not copied them to its host");
    if (answer.status)
        refuse(&answer, &err);
    return answer;
}
