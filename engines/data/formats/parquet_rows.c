/* Parquet. A damaged file can make DuckDB write outside its buffers, so it runs in a child process.
 * That sends lines of JSON: the columns' names, the rows, and last null or why it refuses the file.
 */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "engines/data/formats/format.h"
#include "engines/data/formats/parquet_query.h"

typedef struct {
    pid_t child;
    FILE *lines;
    char *line;
    size_t capacity;
    bool has_ended;
} Parquet;

static void send_line(json_t *value, void *lines)
{
    char *text = json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY);
    if (!text || fputs(text, lines) == EOF || fputc('\n', lines) == EOF)
        _exit(FAILED);
    free(text);
    json_decref(value);
}

static _Noreturn void decode_in_child(const DuckDb *duck, int file, int pipe_end, pid_t parent)
{
    /* Ctrl-C is the parent's to answer, and none of its handlers may run here. Faults still kill.
     */
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    signal(SIGABRT, SIG_DFL);
    FILE *lines = fdopen(pipe_end, "w");
    if (!lines || prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent)
        _exit(FAILED);
    Error err;
    Status status = parquet_query(duck, file, send_line, lines, &err);
    if (status != FAILED)
        send_line(json_from_string(status ? err.message : NULL), lines);
    _exit(fflush(lines) != 0 || status == FAILED);
}

static Status start_child(Parquet *parquet, int file, Error *err)
{
    DuckDb duck;
    TRY(duckdb_load(&duck, err));
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return failure(err, "cannot make a pipe: %s", strerror(errno));
    parquet->lines = fdopen(ends[0], "r");
    pid_t parent = getpid();
    parquet->child = parquet->lines ? fork() : -1;
    if (parquet->child == 0) {
        close(ends[0]);
        decode_in_child(&duck, file, ends[1], parent);
    }
    int cause = errno;
    close(ends[1]);
    return parquet->child < 0 ? failure(err, "cannot start a process: %s", strerror(cause)) : OK;
}

static Status not_parquet(const char *cause, Error *err)
{
    return bad_input(err, "not readable as Parquet; is it damaged or cut short? (%s)", cause);
}

static Status explain_early_end(Parquet *parquet, Error *err)
{
    int ending = 0;
    waitpid(parquet->child, &ending, 0);
    parquet->child = 0;
    if (WIFEXITED(ending) && WEXITSTATUS(ending))
        return failure(err, "the process that reads Parquet failed");
    if (WIFSIGNALED(ending) && WTERMSIG(ending) == SIGKILL)
        return failure(err, "the process that reads Parquet was killed; did memory run out?");
    return not_parquet("DuckDB crashed on it", err);
}

/* Leaves *out NULL after the last row. */
static Status receive_line(Parquet *parquet, json_t **out, Error *err)
{
    if (parquet->has_ended)
        return OK;
    ssize_t length = getline(&parquet->line, &parquet->capacity, parquet->lines);
    parquet->has_ended = true;
    if (length <= 0 || parquet->line[length - 1] != '\n')
        return explain_early_end(parquet, err);
    json_error_t problem;
    json_t *value = json_loadb(parquet->line, length, JSON_DECODE_ANY | JSON_ALLOW_NUL, &problem);
    if (!value)
        return not_parquet(problem.text, err);
    Status status = json_is_string(value) ? not_parquet(json_string_value(value), err) : OK;
    parquet->has_ended = status || json_is_null(value);
    if (parquet->has_ended)
        json_decref(value);
    else
        *out = value;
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
        status = receive_line(reader->state, &reader->columns, err);
    return status ? error_wrap(status, err, "%s", reader->name) : OK;
}

static Status next_parquet(RowReader *reader, Error *err)
{
    row_starts_at(reader, reader->n_rows + 1);
    Status status = receive_line(reader->state, &reader->row, err);
    reader->can_continue = reader->row;
    return row_reader_locate(reader, status, err);
}

static void close_parquet(RowReader *reader)
{
    Parquet *parquet = reader->state;
    if (parquet->child > 0) {
        kill(parquet->child, SIGKILL);
        waitpid(parquet->child, NULL, 0);
    }
    if (parquet->lines)
        fclose(parquet->lines);
    free(parquet->line);
}

const RowFormat PARQUET_ROWS = {sizeof(Parquet), open_parquet, next_parquet, close_parquet};
