/* Tells files apart, and whole ones from damaged. It is XXH3-128, so no defence against forgery. */
#pragma once

#include <stdint.h>

#include "base/error.h"

typedef struct {
    int64_t bytes;
    char hex[33];
} FileDigest;

Status file_digest(const char *path, FileDigest *out, Error *err);
/* The same up to 64 MiB. Of a larger file it reads only that much, in blocks spread over it. */
Status file_digest_sampled(const char *path, FileDigest *out, Error *err);
