#include "engines/store/manifest.h"

#include <errno.h>
#include <fts.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/digest.h"
#include "base/json.h"

enum { FORMAT_VERSION = 1, MAX_MANIFEST_BYTES = 64 << 20 };

static const char FORMAT[] = "troupe-checkpoint";

/* The last member is the digest of every byte before its value. Later versions must end the same
 * way, for that is how a newer version is told from a damaged number. */
typedef struct {
    char text[sizeof "0123456789abcdef0123456789abcdef\"\n}\n"];
} Seal;

enum { SEAL_BYTES = sizeof(Seal) - 1 };

static Seal seal_of(const char *bytes, size_t length)
{
    XXH128_hash_t hash = XXH3_128bits(bytes, length);
    Seal seal;
    snprintf(seal.text, sizeof seal.text, "%016" PRIx64 "%016" PRIx64 "\"\n}\n", hash.high64,
             hash.low64);
    return seal;
}

static Status add_file(json_t *files, const char *path, const char *name, Error *err)
{
    FileDigest digest;
    if (file_digest(path, &digest, err))
        return FAILED;
    json_t *entry = json_pack("{sI ss}", "bytes", (json_int_t)digest.bytes, "digest", digest.hex);
    if (json_object_set_new(files, name, entry))
        return failure(err, "%s: the name is not UTF-8", path);
    return path_sync(path, err);
}

static int by_name(const FTSENT **a, const FTSENT **b)
{
    return strcmp((*a)->fts_name, (*b)->fts_name);
}

static Status add_files(json_t *files, const char *folder, Error *err)
{
    Path root = path_join(folder, "");
    FTS *walk = fts_open((char *[]){root.text, NULL}, FTS_LOGICAL | FTS_NOCHDIR, by_name);
    if (!walk)
        return failure(err, "cannot read %s: %s", folder, strerror(errno));
    Status status = OK;
    for (FTSENT *entry; status == OK && (entry = fts_read(walk));) {
        const char *path = entry->fts_path;
        if (entry->fts_info == FTS_F)
            status = add_file(files, path, path + strlen(root.text), err);
        else if (entry->fts_info == FTS_DP)
            status = path_sync(path, err);
        else if (entry->fts_info != FTS_D)
            status = failure(err, "cannot read %s: %s", path,
                             entry->fts_errno ? strerror(entry->fts_errno) : "not a plain file");
    }
    fts_close(walk);
    return status;
}

static Status write_sealed(const json_t *manifest, const char *path, Error *err)
{
    char *dump = json_dumps(manifest, JSON_INDENT(2));
    Text text = text_from(dump, strlen(dump) - strlen("\n}"));
    free(dump);
    text_appendf(&text, ",\n  \"digest\": \"");
    text_append(&text, seal_of(text.data, text.length).text, SEAL_BYTES);
    Status status = file_write(path, text.data, text.length, err);
    text_free(&text);
    return status;
}

Status manifest_write(const char *folder, int64_t step, Error *err)
{
    Path path = path_join(folder, MANIFEST_FILE);
    unlink(path.text);
    json_t *manifest = json_pack("{ss si sI s{}}", "format", FORMAT, "version", FORMAT_VERSION,
                                 "step", (json_int_t)step, "files");
    Status status = add_files(json_object_get(manifest, "files"), folder, err);
    if (status == OK)
        status = write_sealed(manifest, path.text, err);
    json_decref(manifest);
    TRY(status);
    TRY(path_sync(path.text, err));
    return path_sync(folder, err);
}

/* Tells a file that is lost from one that this process cannot open now. */
static Status measure(const char *path, int64_t *bytes, Error *err)
{
    struct stat info;
    bool found = stat(path, &info) == 0;
    if (found && !S_ISREG(info.st_mode))
        return failure(err, "%s is not a file", path);
    FILE *file = found ? fopen(path, "re") : NULL;
    if (file) {
        fclose(file);
        *bytes = info.st_size;
        return OK;
    }
    if (errno == ENOENT || errno == ENOTDIR)
        return failure(err, "%s is missing", path);
    Status status = errno == EIO ? FAILED : BAD_INPUT;
    error_set(err, "cannot read %s: %s", path, strerror(errno));
    return status;
}

static Status read_sealed(const char *path, json_t **out, Error *err)
{
    int64_t bytes;
    TRY(measure(path, &bytes, err));
    Text text;
    if (file_read(path, MAX_MANIFEST_BYTES, &text, err))
        return FAILED;
    size_t sealed = text.length - SEAL_BYTES;
    bool whole = text.length > SEAL_BYTES &&
                 memcmp(text.data + sealed, seal_of(text.data, sealed).text, SEAL_BYTES) == 0;
    *out = whole ? json_loadb(text.data, text.length, 0, NULL) : NULL;
    text_free(&text);
    return *out ? OK : failure(err, "%s does not match its own digest", path);
}

static Status check_size(const char *path, const json_t *entry, Error *err)
{
    int64_t bytes, saved = json_integer_value(json_object_get(entry, "bytes"));
    TRY(measure(path, &bytes, err));
    if (bytes != saved)
        return failure(err, "%s has %" PRId64 " bytes, but was saved with %" PRId64, path, bytes,
                       saved);
    return OK;
}

static Status check_digest(const char *path, const json_t *entry, Error *err)
{
    FileDigest digest;
    if (file_digest(path, &digest, err))
        return FAILED;
    if (!string_is(digest.hex, json_member_string(entry, "digest")))
        return failure(err, "%s does not match the digest that it was saved with", path);
    return OK;
}

static Status check_files(const char *folder, json_t *files, bool (*is_wanted)(const char *),
                          Status (*check)(const char *, const json_t *, Error *), Error *err)
{
    const char *name;
    json_t *entry;
    json_object_foreach(files, name, entry)
    {
        if (!is_wanted || is_wanted(name))
            TRY(check(path_join(folder, name).text, entry, err));
    }
    return OK;
}

static Status check_manifest(const char *folder, const json_t *manifest,
                             bool (*is_wanted)(const char *), int64_t *step, Error *err)
{
    bool is_ours = string_is(json_member_string(manifest, "format"), FORMAT);
    int64_t version = json_integer_value(json_object_get(manifest, "version"));
    if (is_ours && version > FORMAT_VERSION)
        return bad_input(err,
                         "%s has checkpoint format %" PRId64 ", which is newer than the %d that "
                         "this Troupe reads; use a newer Troupe",
                         folder, version, FORMAT_VERSION);
    json_t *files = json_object_get(manifest, "files"), *saved = json_object_get(manifest, "step");
    if (!is_ours || version < 1 || !json_is_object(files) || !json_is_integer(saved) ||
        json_integer_value(saved) < 0)
        return failure(err, "%s is not a checkpoint's manifest",
                       path_join(folder, MANIFEST_FILE).text);
    *step = json_integer_value(saved);
    TRY(check_files(folder, files, is_wanted, check_size, err));
    return check_files(folder, files, is_wanted, check_digest, err);
}

Status manifest_verify(const char *folder, bool (*is_wanted)(const char *name), int64_t *step,
                       Error *err)
{
    json_t *manifest;
    TRY(read_sealed(path_join(folder, MANIFEST_FILE).text, &manifest, err));
    Status status = check_manifest(folder, manifest, is_wanted, step, err);
    json_decref(manifest);
    return status;
}

bool manifest_exists(const char *folder)
{
    Text text;
    Error ignored;
    if (file_read(path_join(folder, MANIFEST_FILE).text, MAX_MANIFEST_BYTES, &text, &ignored))
        return false;
    bool is_ours = strstr(text.data, FORMAT);
    text_free(&text);
    return is_ours;
}
