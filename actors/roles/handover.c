#include "actors/roles/handover.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/files.h"
#include "base/json.h"
#include "base/log.h"
#include "kernels/device.h"

/* -1 if there is no such file. Opening it makes NFS ask its server afresh. */
static int64_t size_of(const char *path)
{
    struct stat info;
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    bool is_there = file >= 0 && fstat(file, &info) == 0 && S_ISREG(info.st_mode);
    if (file >= 0)
        close(file);
    return is_there ? info.st_size : -1;
}

static Status flush_files(const char *folder, DIR *entries, json_t *sizes, Error *err)
{
    for (const struct dirent *entry; (entry = readdir(entries));) {
        Path path = path_join(folder, entry->d_name);
        if (!is_file(path.text))
            continue;
        TRY(path_sync(path.text, err));
        json_object_set_new(sizes, entry->d_name, json_integer(size_of(path.text)));
        kernel_launches++;
    }
    TRY(path_sync(folder, err));
    return path_sync(path_join(folder, "..").text, err);
}

Status handover_flush(const char *folder, Text *listing, Error *err)
{
    DIR *entries = opendir(folder);
    if (!entries)
        return failure(err, "cannot read %s: %s", folder, strerror(errno));
    json_t *sizes = json_object();
    Status status = flush_files(folder, entries, sizes, err);
    closedir(entries);
    char *text = json_dumps(sizes, JSON_COMPACT);
    text_appendf(listing, "%s", text ? text : "");
    free(text);
    json_decref(sizes);
    return status;
}

static const char *first_unseen(const char *folder, json_t *sizes)
{
    const char *name;
    const json_t *size;
    json_object_foreach(sizes, name, size)
    {
        if (size_of(path_join(folder, name).text) != json_integer_value(size))
            return name;
    }
    return NULL;
}

Status handover_await(const char *folder, const Text *listing, double seconds, Error *err)
{
    if (!listing->length)
        return OK;
    json_t *sizes = json_loadb(listing->data, listing->length, 0, NULL);
    double deadline = clock_seconds() + seconds;
    const char *unseen;
    while ((unseen = first_unseen(folder, sizes)) && clock_seconds() < deadline)
        usleep(100000);
    Status status = !unseen
                        ? OK
                        : failure(err,
                                  "%s was written on another host, and has not appeared here in "
                                  "%g s; `output` must be on a file system that all share",
                                  path_join(folder, unseen).text, seconds);
    json_decref(sizes);
    return status;
}

void handover_keep(void *listing, Role role UNUSED, const Message *reply)
{
    text_free(listing);
    if (reply->text.length)
        *(Text *)listing = text_from(reply->text.data, reply->text.length);
}
