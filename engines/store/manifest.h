/* A checkpoint's manifest.json: its format, its step, and the size and digest of every file. */
#pragma once

#include <stdint.h>

#include "base/files.h"

#define MANIFEST_FILE "manifest.json"

/* Lists the folder's files, and flushes them, the manifest and the folders to disk. */
Status manifest_write(const char *folder, int64_t step, Error *err);
/* Returns as checkpoint_verify does. With `is_wanted`, checks only the files that it picks by their
 * names within the folder. */
Status manifest_verify(const char *folder, bool (*is_wanted)(const char *name), int64_t *step,
                       Error *err);
bool manifest_exists(const char *folder); /* And is not some other program's. */
