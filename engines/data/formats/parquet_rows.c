/* Parquet. A damaged file can make DuckDB write outside its buffers, so a child process runs it. */
#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "engines/data/formats/format.h"
#include "engines/data/formats/parquet_query.h"

enum { READ_BYTES = 1 << 16 };

typedef struct {
    pid_t child;
    int pipe_end;
    msgpack_unpacker *unpacker; /* NULL until there is a pipe. */
    bool has_ended;
} Parquet;

static int send_bytes(void *pipe_end, const char *bytes, size_t length)
{
    if (fwrite_unlocked(bytes, 1, length, pipe_end) < length)
        _exit(FAILED);
    return 0;
}

static _Noreturn void decode_in_child(const DuckDb *duck, int file, int pipe_end, pid_t parent)
{
    /* Ctrl-C is the parent's to answer, and none of its handlers may run here. Faults still kill.
     */
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    signal(SIGABRT, SIG_DFL);
    msgpack_packer out = {fdopen(pipe_end, "w"), send_bytes};
    bool is_sent = out.data && prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent &&
                   parquet_query(duck, file, &out) && fflush(out.data) == 0;
    _exit(is_sent ? OK : FAILED);
}

static Status start_child(Parquet *parquet, int file, Error *err)
{
    DuckDb duck;
    TRY(duckdb_load(&duck, err));
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return failure(err, "cannot make a pipe: %s", strerror(errno));
    parquet->pipe_end = ends[0];
    parquet->unpacker = msgpack_unpacker_new(READ_BYTES);
    pid_t parent = getpid();
    parquet->child = parquet->unpacker ? fork() : -1;
    if (parquet->child == 0) {
        close(ends[0]);
        decode_in_child(&duck, file, ends[1], parent);
    }
    int cause = errno;
    close(ends[1]);
    return parquet->child < 0 ? failure(err, "cannot start a process: %s", strerror(cause)) : OK;
}

static Status not_parquet(Slice cause, Error *err)
{
    return bad_input(err, "not readable as Parquet; is it damaged or cut short? (%.*s)",
                     (int)cause.length, cause.bytes);
}

static Status explain_early_end(Parquet *parquet, Error *err)
{
    int ending = 0; /* And stays so while SIGCHLD is ignored. */
    TEMP_FAILURE_RETRY(waitpid(parquet->child, &ending, 0));
    parquet->child = 0;
    if (WIFSIGNALED(ending) && WTERMSIG(ending) != SIGKILL)
        return not_parquet(slice_from("DuckDB crashed on it"), err);
    return failure(err, "the process that reads Parquet ended early; did memory run out, or is the "
                        "file damaged?");
}

static Status receive_packed(Parquet *parquet, msgpack_unpacked *out, Error *err)
{
    msgpack_unpacker *unpacker = parquet->unpacker;
    msgpack_unpack_return result;
    while ((result = msgpack_unpacker_next(unpacker, out)) == MSGPACK_UNPACK_CONTINUE &&
           msgpack_unpacker_reserve_buffer(unpacker, READ_BYTES)) {
        ssize_t n = TEMP_FAILURE_RETRY(
            read(parquet->pipe_end, msgpack_unpacker_buffer(unpacker), READ_BYTES));
        if (n <= 0)
            return n ? failure(err, "%s", strerror(errno)) : explain_early_end(parquet, err);
        msgpack_unpacker_buffer_consumed(unpacker, (size_t)n);
    }
    return result == MSGPACK_UNPACK_SUCCESS ? OK : bad_input(err, "the row does not fit in memory");
}

/* Bytes that are no text, such as an image, become null. */
static json_t *text_or_null(const char *bytes, size_t length)
{
    json_t *text = json_stringn(length ? bytes : "", length);
    return text ? text : json_null();
}

/* NOLINTBEGIN(misc-no-recursion): msgpack caps the depth. */
static json_t *unpacked_json(const msgpack_object *value);

static json_t *unpacked_object(const msgpack_object_map *map)
{
    json_t *object = json_object();
    for (size_t i = 0; i < map->size; i++) {
        json_t *key = unpacked_json(&map->ptr[i].key);
        Text name = json_is_string(key) ? (Text){0} : json_serialized(key);
        json_object_set_new(object, name.data ? name.data : json_string_value(key),
                            unpacked_json(&map->ptr[i].val));
        text_free(&name);
        json_decref(key);
    }
    return object;
}

static json_t *unpacked_json(const msgpack_object *value)
{
    const msgpack_object_union *as = &value->via;
    json_t *out;
    switch (value->type) {
    case MSGPACK_OBJECT_BOOLEAN: return json_boolean(as->boolean);
    case MSGPACK_OBJECT_POSITIVE_INTEGER:
        return as->i64 < 0 ? json_real((double)as->u64) : json_integer(as->i64);
    case MSGPACK_OBJECT_NEGATIVE_INTEGER: return json_integer(as->i64);
    case MSGPACK_OBJECT_FLOAT64: return isfinite(as->f64) ? json_real(as->f64) : json_null();
    case MSGPACK_OBJECT_STR: return text_or_null(as->str.ptr, as->str.size);
    case MSGPACK_OBJECT_EXT:
        out = json_in_cell(as->ext.ptr, as->ext.size);
        return out ? out : text_or_null(as->ext.ptr, as->ext.size);
    case MSGPACK_OBJECT_MAP: return unpacked_object(&as->map);
    case MSGPACK_OBJECT_ARRAY:
        out = json_array();
        for (size_t i = 0; i < as->array.size; i++)
            json_array_append_new(out, unpacked_json(&as->array.ptr[i]));
        return out;
    default: return json_null();
    }
}
/* NOLINTEND(misc-no-recursion) */

/* Leaves *out NULL after the last row. */
static Status receive_json(Parquet *parquet, json_t **out, Error *err)
{
    if (parquet->has_ended)
        return OK;
    msgpack_unpacked packed;
    msgpack_unpacked_init(&packed);
    Status status = receive_packed(parquet, &packed, err);
    const msgpack_object *value = &packed.data;
    if (status == OK && value->type == MSGPACK_OBJECT_STR)
        status = not_parquet((Slice){value->via.str.ptr, value->via.str.size}, err);
    parquet->has_ended = status || value->type == MSGPACK_OBJECT_NIL;
    if (!parquet->has_ended)
        *out = unpacked_json(value);
    msgpack_unpacked_destroy(&packed);
    return status;
}

static Status open_parquet(RowReader *reader, Error *err)
{
    struct stat info;
    if (fstat(reader->stream.descriptor, &info) != 0 || !S_ISREG(info.st_mode) ||
        !gzdirect(reader->stream.file))
        return bad_input(err, "%s: Parquet must come from a file, not through a pipe or gzip",
                         reader->name);
    Status status = start_child(reader->state, reader->stream.descriptor, err);
    if (status == OK)
        status = receive_json(reader->state, &reader->columns, err);
    return status ? error_wrap(status, err, "%s", reader->name) : OK;
}

static Status next_parquet(RowReader *reader, Error *err)
{
    row_starts_at(reader, reader->n_rows + 1);
    Status status = receive_json(reader->state, &reader->row, err);
    reader->can_continue = reader->row;
    return row_reader_locate(reader, status, err);
}

static void close_parquet(RowReader *reader)
{
    Parquet *parquet = reader->state;
    if (parquet->child > 0 && waitpid(parquet->child, NULL, WNOHANG) == 0) {
        kill(parquet->child, SIGKILL);
        TEMP_FAILURE_RETRY(waitpid(parquet->child, NULL, 0));
    }
    if (parquet->unpacker) {
        close(parquet->pipe_end);
        msgpack_unpacker_free(parquet->unpacker);
    }
}

const RowFormat PARQUET_ROWS = {sizeof(Parquet), open_parquet, next_parquet, close_parquet};
