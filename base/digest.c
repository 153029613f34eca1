#include "base/digest.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/memory.h"

enum { BLOCK_BYTES = 256 << 10 };

Status file_digest(const char *path, FileDigest *out, Error *err)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return bad_input(err, "cannot read %s: %s", path, strerror(errno));
    char *block = NEW(char, BLOCK_BYTES);
    XXH3_state_t *state = XXH3_createState();
    XXH3_128bits_reset(state);
    out->bytes = 0;
    for (size_t n; (n = fread(block, 1, BLOCK_BYTES, file)) > 0; out->bytes += (int64_t)n)
        XXH3_128bits_update(state, block, n);
    Status status = ferror(file) ? bad_input(err, "cannot read %s: %s", path, strerror(errno)) : OK;
    XXH128_hash_t hash = XXH3_128bits_digest(state);
    snprintf(out->hex, sizeof out->hex, "%016" PRIx64 "%016" PRIx64, hash.high64, hash.low64);
    XXH3_freeState(state);
    free(block);
    fclose(file);
    return status;
}
