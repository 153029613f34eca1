#include "actors/roles/file_cache.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "actors/roles/download.h"
#include "base/log.h"
#include "kernels/device.h"

static const double LOCK_POLL_SECONDS = 0.05;

typedef struct {
    Line *line;
    const FileDigest *wanted;
    const char *path;
    char *partial;
    FILE *file;
    Download download;
} Entry;

Status cache_folder(const char *name, Path *out, Error *err)
{
    const char *caches = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    bool is_named = caches && *caches;
    if (!is_named && !(home && *home))
        return bad_input(err, "there is no home folder; set XDG_CACHE_HOME to a place for models");
    Path root = is_named ? path_join(caches, "troupe") : path_join(home, ".cache/troupe");
    Path folder = path_join(root.text, name);
    if (folder_create(folder.text, err)) {
        Error cause = *err;
        return failure(err, "%s; set XDG_CACHE_HOME to a place for models", cause.message);
    }
    return realpath(folder.text, out->text) ? OK
                                            : failure(err, "%s: %s", folder.text, strerror(errno));
}

static int64_t size_of(const char *path)
{
    struct stat info;
    return stat(path, &info) == 0 && S_ISREG(info.st_mode) ? info.st_size : -1;
}

bool file_matches(Line *line, const char *path, const FileDigest *wanted)
{
    if (size_of(path) != wanted->bytes)
        return false;
    FileDigest found;
    Error ignored;
    line->reads_files = true;
    bool matches = file_digest(path, &found, &ignored) == OK && string_is(found.hex, wanted->hex);
    line->reads_files = false;
    kernel_launches++;
    return matches;
}

static Status refuse_write(const char *path, Error *err)
{
    return failure(err, "cannot write %s: %s; XDG_CACHE_HOME moves the cache", path,
                   strerror(errno));
}

static Status append(void *entry, int64_t offset UNUSED, const Text *bytes, Error *err)
{
    const Entry *e = entry;
    bool written = fwrite(bytes->data, 1, bytes->length, e->file) == bytes->length;
    return written && fflush(e->file) == 0 ? OK : refuse_write(e->partial, err);
}

static Status fetch_from(Entry *e, int64_t start, Error *err)
{
    e->file = fopen(e->partial, start ? "abe" : "wbe");
    if (!e->file)
        return refuse_write(e->partial, err);
    e->download.start = start;
    Status status = download_run(e->line, &e->download, err);
    return fclose(e->file) != 0 && status == OK ? refuse_write(e->partial, err) : status;
}

/* Goes on from where an earlier download broke off, and starts over if that part was damaged. */
static Status fetch(Entry *e, Error *err)
{
    double started = clock_seconds();
    int64_t start = MAX(size_of(e->partial), 0);
    for (;; start = 0) {
        TRY(fetch_from(e, start, err));
        if (file_matches(e->line, e->partial, e->wanted))
            break;
        unlink(e->partial);
        if (!start)
            return failure(err, "it has changed on the run's host since the run began");
    }
    if (rename(e->partial, e->path) != 0)
        return refuse_write(e->path, err);
    double megabytes = (double)(e->wanted->bytes - start) / 1e6;
    if (megabytes < 1)
        log_info("fetched %s", e->download.name);
    else
        log_info("fetched %s: %.0f MB in %.1f s", e->download.name, megabytes,
                 clock_seconds() - started);
    return OK;
}

/* The other's download counts as this one's progress. */
static Status wait_for_turn(Entry *e, int lock, Error *err)
{
    int64_t seen = -1;
    for (bool said = false; flock(lock, LOCK_EX | LOCK_NB) != 0; said = true) {
        if (errno != EWOULDBLOCK)
            return OK; /* Without locks, the digest still guards what is used. */
        if (!said)
            log_info("waiting for another actor, which is fetching %s", e->download.name);
        int64_t size = size_of(e->partial);
        kernel_launches += size != seen;
        seen = size;
        if ((e->download.cut_off = line_has_message(e->line->worker.messages, LOCK_POLL_SECONDS)))
            return failure(err, "the run has moved on to another request");
    }
    return OK;
}

static Status fetch_in_turn(Entry *e, const char *lock_path, Error *err)
{
    int lock = open(lock_path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (lock < 0)
        return refuse_write(lock_path, err);
    Status status = wait_for_turn(e, lock, err);
    if (status == OK && !file_matches(e->line, e->path, e->wanted))
        status = fetch(e, err);
    close(lock);
    return status;
}

Status cache_get(Line *line, const char *name, const FileDigest *wanted, Path *out, bool *cut_off,
                 Error *err)
{
    Path blobs;
    TRY(cache_folder("blobs", &blobs, err));
    *out = path_join(blobs.text, wanted->hex);
    if (file_matches(line, out->text, wanted))
        return OK;
    Entry e = {line, wanted, out->text, string_format("%s.partial", out->text)};
    e.download = (Download){.name = name, .bytes = wanted->bytes, .sink = append, .context = &e};
    char *lock = string_format("%s.lock", out->text);
    Status status = fetch_in_turn(&e, lock, err);
    *cut_off = e.download.cut_off;
    free(lock);
    free(e.partial);
    return status ? error_wrap(status, err, "cannot fetch %s", name) : OK;
}
