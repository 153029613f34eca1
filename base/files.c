#include "base/files.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

Path path_join(const char *folder, const char *name)
{
    Path path;
    snprintf(path.text, sizeof path.text, "%s%s%s", folder, ends_with(folder, "/") ? "" : "/",
             name);
    return path;
}

bool is_file(const char *path)
{
    struct stat info;
    return stat(path, &info) == 0 && !S_ISDIR(info.st_mode);
}

bool is_folder(const char *path)
{
    struct stat info;
    return stat(path, &info) == 0 && S_ISDIR(info.st_mode);
}

Status file_read(const char *path, size_t max_bytes, Text *out, Error *err)
{
    FILE *file = fopen(path, "rbe");
    if (!file)
        return bad_input(err, "%s: %s", path, strerror(errno));
    *out = text_from("", 0);
    char chunk[65536];
    size_t length;
    while (out->length <= max_bytes && (length = fread(chunk, 1, sizeof chunk, file)) > 0)
        text_append(out, chunk, length);
    Status status = OK;
    if (ferror(file))
        status = bad_input(err, "%s: %s", path, strerror(errno));
    else if (out->length > max_bytes)
        status = bad_input(err, "%s: larger than the limit of %zu bytes", path, max_bytes);
    fclose(file);
    if (status)
        text_free(out);
    return status;
}

Status file_write(const char *path, const void *bytes, size_t length, Error *err)
{
    char *partial = string_format("%s.%d.partial", path, (int)getpid());
    FILE *file = fopen(partial, "wbe");
    bool written = file && fwrite(bytes, 1, length, file) == length;
    written = file && fclose(file) == 0 && written && rename(partial, path) == 0;
    Status status = written ? OK : failure(err, "cannot write %s: %s", path, strerror(errno));
    if (status)
        unlink(partial);
    free(partial);
    return status;
}

Status file_copy(const char *from, const char *to, Error *err)
{
    Text content;
    TRY(file_read(from, SIZE_MAX, &content, err));
    Status status = file_write(to, content.data, content.length, err);
    text_free(&content);
    return status;
}

Status folder_create(const char *path, Error *err)
{
    Path prefix = path_join(path, "");
    for (char *slash = strchr(prefix.text + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (mkdir(prefix.text, 0777) != 0) {
            int cause = errno;
            if (!is_folder(prefix.text))
                return failure(err, "cannot create folder %s: %s", prefix.text, strerror(cause));
        }
        *slash = '/';
    }
    return OK;
}

static int remove_entry(const char *path, const struct stat *info, int type, struct FTW *walk)
{
    (void)info, (void)type, (void)walk;
    return remove(path);
}

void folder_remove(const char *path)
{
    nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

Status folder_create_empty(const char *path, Error *err)
{
    folder_remove(path);
    if (is_folder(path))
        return failure(err, "cannot remove %s, which an earlier save left; remove it", path);
    return folder_create(path, err);
}

Status path_sync(const char *path, Error *err)
{
    int file = open(path, O_RDONLY | O_CLOEXEC);
    /* EINVAL: this file system has nothing to flush. */
    bool synced = file >= 0 && (fsync(file) == 0 || errno == EINVAL);
    Status status = synced ? OK : failure(err, "cannot write %s: %s", path, strerror(errno));
    if (file >= 0)
        close(file);
    return status;
}

static Path replaced_path(const char *path)
{
    Path old;
    snprintf(old.text, sizeof old.text, "%s" REPLACED_SUFFIX, path);
    return old;
}

void folder_recover(const char *path)
{
    Path old = replaced_path(path);
    if (is_folder(path))
        folder_remove(old.text);
    else if (is_folder(old.text))
        rename(old.text, path);
}

Status folder_replace(const char *from, const char *to, Error *err)
{
    folder_recover(to);
    bool exists = is_folder(to);
    if (exists && renameat2(AT_FDCWD, from, AT_FDCWD, to, RENAME_EXCHANGE) == 0) {
        folder_remove(from);
        return OK;
    }
    bool moved = (!exists || rename(to, replaced_path(to).text) == 0) && rename(from, to) == 0;
    Status status =
        moved ? OK : failure(err, "cannot rename %s to %s: %s", from, to, strerror(errno));
    folder_recover(to);
    return status;
}
