#include "actors/roles/shelf.h"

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

typedef struct {
    int64_t offset;
    size_t length;
    char *bytes;
} Extent;

static Status read_open(int file, int64_t size, Extent e, Error *err)
{
    struct stat info;
    if (fstat(file, &info) != 0 || !S_ISREG(info.st_mode) || info.st_size != size)
        return failure(err, "it has changed since the run began");
    for (size_t done = 0; done < e.length;) {
        ssize_t n = pread(file, e.bytes + done, e.length - done, e.offset + (int64_t)done);
        if (n == 0 || (n < 0 && errno != EINTR))
            return failure(err, "%s", n ? strerror(errno) : "it ends early");
        done += (size_t)MAX(n, 0);
    }
    return OK;
}

static Status read_extent(const char *path, int64_t size, Extent extent, Error *err)
{
    /* The path of a dead process's memory may name anything by now, even a pipe. */
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    Status status =
        file < 0 ? failure(err, "%s", strerror(errno)) : read_open(file, size, extent, err);
    if (file >= 0)
        close(file);
    return status ? error_wrap(status, err, "the run cannot read %s", path) : OK;
}

static Status read_piece(const char *path, int64_t size, FilePiece *piece, Error *err)
{
    if (piece->offset < 0 || piece->offset > size)
        return bad_input(err, "%s has no byte %lld", path, (long long)piece->offset);
    int most = piece->length ? MIN(piece->length, PIECE_BYTES) : PIECE_BYTES;
    size_t length = (size_t)MIN(most, size - piece->offset);
    piece->bytes = (Text){NEW(char, length + 1), length, length + 1};
    return read_extent(path, size, (Extent){piece->offset, length, piece->bytes.data}, err);
}

static Path path_of(const WeightPart *part)
{
    Path path;
    snprintf(path.text, sizeof path.text, "/proc/%d/fd/%d", part->pid, part->descriptor);
    return path;
}

Status shelf_read_part(const WeightPart *part, int64_t offset, size_t length, void *out, Error *err)
{
    return read_extent(path_of(part).text, part->bytes, (Extent){offset, length, out}, err);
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
    Message answer = {.type = MESSAGE_PIECE, .version = fetch->version, .piece = fetch->piece};
    answer.piece.name = text_from(name->length ? name->data : "", name->length);
    answer.piece.bytes = (Text){0};
    return answer;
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
    WeightPart part;
    answer.status = published_part(weights, fetch->piece.part, &part) && part.bytes
                        ? read_piece(path_of(&part).text, part.bytes, &answer.piece, &err)
                        : failure(&err, "the policy has not copied them to its host");
    if (answer.status)
        refuse(&answer, &err);
    return answer;
}
