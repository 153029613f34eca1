/* Where the program's own modules lie. */
#pragma once

#include "base/files.h"

/* The `troupe` program: this process's own, unless the library has named another. */
const char *program_path(void);
void program_set_path(const Path *path);

/* Beside the program in a build folder, and in lib/ once installed. False if it is nowhere. */
bool module_find(Path *out, const char *name);
