#include "base/digest.h"

#include <errno.h>
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "base/memory.h"

enum { BLOCK_BYTES = 256 << 10, SAMPLED_BLOCKS = 256 };

/* These two return the file's size, or -1 after a failure. */
static int64_t hash_all(FILE *file, char *block, XXH3_state_t *state)
{
    int64_t size = 0;
    for (size_t n; (n = fread(block, 1, BLOCK_BYTES, file)) > 0; size += (int64_t)n)
        XXH3_128bits_update(state, block, n);
    return ferror(file) ? -1 : size;
}

static int64_t hash_sample(FILE *file, char *block, XXH3_state_t *state)
{
    struct stat info;
    if (fstat(fileno(file), &info) != 0 || info.st_size <= (int64_t)SAMPLED_BLOCKS * BLOCK_BYTES)
        return hash_all(file, block, state);
    for (int i = 0; i < SAMPLED_BLOCKS; i++) {
        off_t offset = (info.st_size - BLOCK_BYTES) * i / (SAMPLED_BLOCKS - 1);
        if (fseeko(file, offset, SEEK_SET) != 0 || fread(block, BLOCK_BYTES, 1, file) != 1)
            return -1;
        XXH3_128bits_update(state, block, BLOCK_BYTES);
    }
    return info.st_size;
}

static Status digest(const char *path, bool samples, FileDigest *out, Error *err)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return bad_input(err, "cannot read %s: %s", path, strerror(errno));
    char *block = NEW(char, BLOCK_BYTES);
    XXH3_state_t *state = XXH3_createState();
    XXH3_128bits_reset(state);
    out->bytes = samples ? hash_sample(file, block, state) : hash_all(file, block, state);
    Status status =
        out->bytes < 0 ? bad_input(err, "cannot read %s: %s", path, strerror(errno)) : OK;
    XXH128_hash_t hash = XXH3_128bits_digest(state);
    snprintf(out->hex, sizeof out->hex, "%016" PRIx64 "%016" PRIx64, hash.high64, hash.low64);
    XXH3_freeState(state);
    free(block);
    fclose(file);
    return status;
}

Status file_digest(const char *path, FileDigest *out, Error *err)
{
    return digest(path, false, out, err);
}

Status file_digest_sampled(const char *path, FileDigest *out, Error *err)
{
    return digest(path, true, out, err);
}
