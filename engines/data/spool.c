#include "engines/data/spool.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/files.h"
#include "base/memory.h"

enum { MAX_RECENT_BYTES = 4 << 20 };

static bool is_on_disk(const char *folder)
{
    struct statfs info;
    return statfs(folder, &info) == 0 && info.f_type != TMPFS_MAGIC && info.f_type != RAMFS_MAGIC;
}

static int open_unnamed(const char *folder)
{
    Path path = path_join(folder, "troupe-rows-XXXXXX");
    int descriptor = mkostemp(path.text, O_CLOEXEC);
    if (descriptor >= 0)
        unlink(path.text);
    return descriptor;
}

/* A folder that is really memory serves only if no other does. */
static int open_file(void)
{
    const char *folders[] = {getenv("TMPDIR"), "/var/tmp", "/tmp", "."};
    int descriptor = -1;
    for (int round = 0; round < 2; round++)
        for (size_t i = 0; i < LENGTH(folders) && descriptor < 0; i++)
            if (folders[i] && *folders[i] && (round || is_on_disk(folders[i])))
                descriptor = open_unnamed(folders[i]);
    return descriptor;
}

static Status store(Spool *spool, Error *err)
{
    int descriptor = spool->n_stored ? spool->descriptor : open_file();
    for (size_t done = 0; done < spool->recent.length;) {
        ssize_t n = descriptor < 0
                        ? -1
                        : write(descriptor, spool->recent.data + done, spool->recent.length - done);
        if (n < 0) {
            error_set(
                err, "cannot keep the tokenized rows on disk: %s; set TMPDIR to a folder with room",
                strerror(errno));
            if (!spool->n_stored && descriptor >= 0)
                close(descriptor);
            return FAILED;
        }
        done += (size_t)n;
    }
    spool->descriptor = descriptor;
    spool->n_stored += (int64_t)spool->recent.length;
    text_truncate(&spool->recent, 0);
    return OK;
}

int64_t spool_size(const Spool *spool)
{
    return spool->n_stored + (int64_t)spool->recent.length;
}

Status spool_append(Spool *spool, const void *bytes, size_t length, Error *err)
{
    if (spool->recent.length + length >= MAX_RECENT_BYTES && spool->recent.length)
        TRY(store(spool, err));
    text_append(&spool->recent, bytes, length);
    return OK;
}

Status spool_read(const Spool *spool, int64_t offset, void *out, size_t length, Error *err)
{
    if (offset >= spool->n_stored)
        memcpy(out, spool->recent.data + (offset - spool->n_stored), length);
    else if (pread(spool->descriptor, out, length, offset) != (ssize_t)length)
        return failure(err, "cannot read the tokenized rows back from disk: %s", strerror(errno));
    return OK;
}

void spool_free(Spool *spool)
{
    if (spool->n_stored)
        close(spool->descriptor);
    text_free(&spool->recent);
    *spool = (Spool){0};
}
