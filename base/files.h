/* Whole files and folders. A failed read is BAD_INPUT, a failed write FAILED; both name the path.
 */
#pragma once

#include <limits.h>

#include "base/text.h"

/* A value, so that joining needs no free. An overlong result is cut and then fails to open. */
typedef struct {
    char text[PATH_MAX + 1];
} Path;

Path path_join(const char *folder, const char *name);
bool is_file(const char *path);
bool is_folder(const char *path);

Status file_read(const char *path, size_t max_bytes, Text *out, Error *err);
/* Readers see the old content or the new, never a part. */
Status file_write(const char *path, const void *bytes, size_t length, Error *err);
Status file_copy(const char *from, const char *to, Error *err);
Status folder_create(const char *path, Error *err);       /* With its parents. */
void folder_remove(const char *path);                     /* With its content; follows no links. */
Status folder_create_empty(const char *path, Error *err); /* Removes what it held. */
Status path_sync(const char *path, Error *err); /* Flushes a file, or a folder's names, to disk. */

/* Renames a folder, in place of any that has the name. Where the file system cannot swap two names
 * at once, a kill may leave the old one under the name with this suffix. */
#define REPLACED_SUFFIX ".replaced"
Status folder_replace(const char *from, const char *to, Error *err);
/* Gives such a one its name back, or removes it if the new one is there. */
void folder_recover(const char *path);
