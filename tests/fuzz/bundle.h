/* Several files in one input. Each follows a line "-- NAME --", and the line break before such a
 * line belongs to no file. */
#pragma once

#include "base/files.h"
#include "engines/text/unicode.h"

/* Takes the first file off *rest. False if there is none. */
bool bundle_next(Slice *rest, Slice *name, Slice *content);
/* Its bytes are NULL if there is no such file. */
Slice bundle_find(Slice bundle, const char *name);

/* A folder of this process's own, which is removed when it exits. */
const char *scratch_folder(void);
Path scratch_path(const char *name);
/* Writes the file, or removes it if the bytes are NULL. */
Path scratch_put(const char *name, Slice content);
/* Puts each of these names, which end with NULL. The input never chooses a path. */
void scratch_unpack(Slice bundle, const char *const names[]);
