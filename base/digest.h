/* Tells files apart, and whole ones from damaged. It is XXH3-128, so no defence against forgery. */
#pragma once

#include <stdint.h>

#include "base/error.h"

typedef struct {
    int64_t bytes;
    char hex[33];
} FileDigest;

Status file_digest(const char *path, FileDigest *out, Error *err);
