#include <errno.h>
#include <fcntl.h>
#include <openssl/evp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"
#include "engines/store/hub_repo.h"
#include "engines/store/hub_variables.h"

enum { MAX_IDLE_ATTEMPTS = 8, PROGRESS_FROM_BYTES = 1000000 };

typedef struct {
    const HubRepo *repo;
    const HubFile *file;
    const char *path; /* blobs/ETAG.incomplete, which outlives a failure so that it can resume. */
    int fd;
    int64_t length;
} Download;

static Status write_failure(const char *path, Error *err)
{
    return failure(err, "cannot write %s: %s (HF_HUB_CACHE moves the cache)", path,
                   strerror(errno));
}

static Status start_over(Download *download, Error *err)
{
    download->length = 0;
    return ftruncate(download->fd, 0) == 0 ? OK : write_failure(download->path, err);
}

static Status store(void *context, int64_t offset, const char *bytes, size_t length, Error *err)
{
    Download *download = context;
    const HubFile *file = download->file;
    int64_t end = offset + (int64_t)length;
    if (file->size >= 0 && end > file->size)
        return failure(err, "%s: the server sent more than the %lld bytes that it announced",
                       file->name, (long long)file->size);
    for (download->length = offset; download->length < end;) {
        ssize_t written = pwrite(download->fd, bytes + (download->length - offset),
                                 (size_t)(end - download->length), download->length);
        if (written < 0)
            return write_failure(download->path, err);
        download->length += written;
    }
    if (file->size >= PROGRESS_FROM_BYTES)
        log_progress((double)end / (double)file->size, "downloading %s/%s: %.1f of %.1f MB",
                     download->repo->name, file->name, (double)end / 1e6, (double)file->size / 1e6);
    return OK;
}

/* Asks the Hub anew on each attempt, because the storage addresses that it redirects to expire. */
static Status receive(Download *download, const char *url, Error *err)
{
    const HubRepo *repo = download->repo;
    HttpRequest request = {url, repo->token, .stall_seconds = repo->download_seconds, .sink = store,
                           .context = download};
    int64_t furthest = download->length;
    for (int failures = 1; download->length != download->file->size; failures++) {
        request.offset = download->length;
        if (http_send(repo->http, &request, err) == OK)
            break;
        if (download->length > furthest) {
            furthest = download->length;
            failures = 1;
        }
        if (failures == MAX_IDLE_ATTEMPTS || !http_wait_to_retry(repo->http, failures))
            return error_wrap(FAILED, err, "the download stopped (run again to resume it)");
    }
    return OK;
}

static bool matches_etag(const Download *download)
{
    const char *etag = download->file->etag;
    bool is_git_blob = strlen(etag) == SHA1_DIGITS;
    char chunk[65536];
    EVP_MD_CTX *hash = EVP_MD_CTX_new();
    EVP_DigestInit_ex(hash, is_git_blob ? EVP_sha1() : EVP_sha256(), NULL);
    if (is_git_blob) {
        snprintf(chunk, sizeof chunk, "blob %lld", (long long)download->length);
        EVP_DigestUpdate(hash, chunk, strlen(chunk) + 1);
    }
    ssize_t got;
    for (off_t at = 0; (got = pread(download->fd, chunk, sizeof chunk, at)) > 0; at += got)
        EVP_DigestUpdate(hash, chunk, (size_t)got);

    unsigned char digest[EVP_MAX_MD_SIZE];
    unsigned int size = 0;
    EVP_DigestFinal_ex(hash, digest, &size);
    EVP_MD_CTX_free(hash);
    char hex[2 * EVP_MAX_MD_SIZE + 1] = "";
    for (size_t i = 0; i < size; i++)
        snprintf(hex + 2 * i, 3, "%02x", digest[i]);
    return string_is(hex, etag);
}

/* The second round starts from nothing, in case the part left by an earlier run was at fault. */
static Status receive_verified(Download *download, const char *url, Error *err)
{
    download->length = lseek(download->fd, 0, SEEK_END);
    if (download->length > download->file->size)
        TRY(start_over(download, err));
    for (int round = 0; round < 2; round++) {
        TRY(receive(download, url, err));
        if (matches_etag(download))
            return fsync(download->fd) == 0 ? OK : write_failure(download->path, err);
        TRY(start_over(download, err));
    }
    return failure(err,
                   "%s: twice the content did not match its checksum; check any proxy or "
                   "mirror in between",
                   url);
}

static Status download_blob(const HubRepo *repo, const HubFile *file, const char *blob, Error *err)
{
    char *path = string_format("%s.incomplete", blob);
    char *url = hub_file_url(repo, file->commit, file->name);
    Download download = {repo, file, path, .fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666)};
    Status status =
        download.fd < 0 ? write_failure(path, err) : receive_verified(&download, url, err);
    if (status == OK && rename(path, blob) != 0)
        status = write_failure(blob, err);
    if (download.fd >= 0)
        close(download.fd);
    free(url);
    free(path);
    return status;
}

static Status download_and_link(const HubRepo *repo, const HubFile *file, const char *snapshot,
                                Error *err)
{
    Path blobs = path_join(repo->cache.text, "blobs"), blob = path_join(blobs.text, file->etag);
    struct stat info;
    TRY(folder_create(blobs.text, err));
    Path link = path_join(snapshot, file->name);
    if (is_file(link.text)) /* Another process held the lock. */
        return OK;
    bool is_new = stat(blob.text, &info) != 0 || (file->size >= 0 && info.st_size != file->size);
    if (is_new)
        TRY(download_blob(repo, file, blob.text, err));

    Path parent = link, target = path_join("../../blobs", file->etag);
    *strrchr(parent.text, '/') = '\0';
    for (const char *slash = file->name; (slash = strchr(slash, '/')); slash++)
        target = path_join("..", target.text);
    TRY(folder_create(parent.text, err));
    unlink(link.text); /* It may dangle. */
    if (!hub_flag("HF_HUB_DISABLE_SYMLINKS") && symlink(target.text, link.text) == 0)
        return OK;
    /* Without links the snapshot holds the file itself. Others may link to an older blob. */
    if (!is_new)
        return linkat(AT_FDCWD, blob.text, AT_FDCWD, link.text, AT_SYMLINK_FOLLOW) == 0
                   ? OK
                   : file_copy(blob.text, link.text, err);
    return rename(blob.text, link.text) == 0 ? OK : write_failure(link.text, err);
}

/* Where the file system has no locks, the checksum is the remaining guard. */
static void wait_for_lock(int lock, const HubRepo *repo, const HubFile *file)
{
    if (flock(lock, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK)
        return;
    log_info("waiting for another process to download %s/%s", repo->name, file->name);
    while (flock(lock, LOCK_EX) != 0 && errno == EINTR)
        continue;
}

Status hub_download(const HubRepo *repo, const HubFile *file, const char *snapshot, Error *err)
{
    if (folder_create(repo->locks.text, err) != OK)
        return error_wrap(FAILED, err, "cannot use the cache (HF_HUB_CACHE moves it)");
    char *path = string_format("%s/%s.lock", repo->locks.text, file->etag);
    int lock = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    Status status = lock < 0 ? write_failure(path, err) : OK;
    free(path);
    TRY(status);
    wait_for_lock(lock, repo, file);
    status = download_and_link(repo, file, snapshot, err);
    close(lock);
    return status;
}
