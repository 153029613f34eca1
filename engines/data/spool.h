/* Bytes that are appended once and then read in any order. Past a few megabytes they move to a file
 * with no name, which goes when the process does. */
#pragma once

#include <stdint.h>

#include "base/text.h"

/* {0} is empty. */
typedef struct {
    Text recent; /* What follows the file's part. */
    int64_t n_stored;
    int descriptor; /* Open once n_stored is above 0. */
} Spool;

int64_t spool_size(const Spool *spool);
/* What one call appends, spool_read can give back in one or several. */
Status spool_append(Spool *spool, const void *bytes, size_t length, Error *err);
Status spool_read(const Spool *spool, int64_t offset, void *out, size_t length, Error *err);
void spool_free(Spool *spool);
