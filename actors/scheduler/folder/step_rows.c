#include "actors/scheduler/folder/step_rows.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/files.h"
#include "base/json.h"

typedef struct {
    char *bytes;
    size_t size;
    size_t kept;       /* Bytes of the rows that were asked for. */
    int64_t last_step; /* Among those. */
} Rows;

/* -1 if the line, which ends in a newline, is no row. */
static int64_t step_of(const char *line, size_t length, int64_t limit)
{
    static const char opening[] = "{\"step\":";
    size_t n = strlen(opening);
    /* A row that goes anyway need not be parsed. */
    if (length > n + 1 && memcmp(line, opening, n) == 0 && line[length - 2] == '}' &&
        strtoll(line + n, NULL, 10) > limit)
        return -1;
    json_t *row = json_loadb(line, length, JSON_ALLOW_NUL, NULL);
    const json_t *number = json_object_get(row, "step");
    int64_t step = json_is_integer(number) ? json_integer_value(number) : -1;
    json_decref(row);
    return step <= limit ? step : -1;
}

static size_t after_last_newline(const char *bytes, size_t length)
{
    const char *newline = memrchr(bytes, '\n', length);
    return newline ? (size_t)(newline - bytes) + 1 : 0;
}

static Status rows_open(Rows *rows, const char *path, int64_t limit, Error *err)
{
    struct stat info;
    *rows = (Rows){.last_step = -1};
    if (stat(path, &info) != 0 || !S_ISREG(info.st_mode) || !info.st_size)
        return OK;
    int file = open(path, O_RDONLY | O_CLOEXEC);
    char *bytes =
        file < 0 ? MAP_FAILED : mmap(NULL, (size_t)info.st_size, PROT_READ, MAP_PRIVATE, file, 0);
    int cause = errno;
    if (file >= 0)
        close(file);
    if (bytes == MAP_FAILED)
        return bad_input(err, "cannot read %s: %s", path, strerror(cause));
    rows->bytes = bytes;
    rows->size = (size_t)info.st_size;
    for (rows->kept = limit < 0 ? 0 : after_last_newline(bytes, rows->size); rows->kept;) {
        size_t start = after_last_newline(bytes, rows->kept - 1);
        if ((rows->last_step = step_of(bytes + start, rows->kept - start, limit)) >= 0)
            break;
        rows->kept = start;
    }
    return OK;
}

static void rows_close(const Rows *rows)
{
    if (rows->bytes)
        munmap(rows->bytes, rows->size);
}

int64_t step_rows_last(const char *path)
{
    Rows rows;
    Error ignored; /* Whoever goes on to cut the file reports it. */
    rows_open(&rows, path, INT64_MAX, &ignored);
    rows_close(&rows);
    return rows.last_step;
}

Status step_rows_cut(const char *path, int64_t step, Error *err)
{
    Rows rows;
    TRY(rows_open(&rows, path, step, err));
    rows_close(&rows);
    if (rows.kept < rows.size && truncate(path, (off_t)rows.kept) != 0)
        return failure(err, "cannot write %s: %s", path, strerror(errno));
    return OK;
}

Status step_rows_copy(const char *from, const char *to, int64_t step, Error *err)
{
    Rows rows;
    TRY(rows_open(&rows, from, step, err));
    Status status =
        rows.kept ? file_write(to, rows.bytes, rows.kept, err) : step_rows_cut(to, -1, err);
    rows_close(&rows);
    return status;
}
