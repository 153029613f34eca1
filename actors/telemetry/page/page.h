/* report.html: one page that needs no other file, no network and no script. */
#pragma once

#include "base/error.h"

/* Shows one run folder, or compares several. */
Status page_write(const char *path, char *const *folders, int n_folders, Error *err);
