/* Files fetched from runs, kept by digest in $XDG_CACHE_HOME/troupe/blobs. */
#pragma once

#include "actors/roles/line.h"
#include "base/digest.h"
#include "base/files.h"

/* Makes a folder of the cache, and gives its absolute path. */
Status cache_folder(const char *name, Path *out, Error *err);
/* Reads it whole if its size is right. */
bool file_matches(Line *line, const char *path, const FileDigest *wanted);
/* The cache's verified copy of the shelf's file `name`, fetched if need be. Sets *cut_off as
 * download_run does. */
Status cache_get(Line *line, const char *name, const FileDigest *wanted, Path *out, bool *cut_off,
                 Error *err);
