/* Where the program's own modules lie. */
#pragma once

#include "base/files.h"

/* Beside the program in a build folder, and in lib/ once installed. False if it is nowhere. */
bool module_find(Path *out, const char *name);
