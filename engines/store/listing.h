/* Lists of file names. */
#pragma once

#include "base/text.h"

void names_add(StringList *names, const char *name);
void names_sort(StringList *names);
/* All files beneath the folder but the hidden ones, relative to it and sorted. Follows links. Free
 * *out, which starts empty, even after a failure. */
Status folder_list(const char *folder, StringList *out, Error *err);
