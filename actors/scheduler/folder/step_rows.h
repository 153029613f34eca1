/* JSON Lines files whose rows each have a `step`, in rising order. They may be gigabytes long, so
 * they are searched from the end. A missing file is empty, and a torn row is no row. */
#pragma once

#include <stdint.h>

#include "base/error.h"

int64_t step_rows_last(const char *path); /* -1 if there are none. */
/* These keep the rows up to and with `step`. */
Status step_rows_cut(const char *path, int64_t step, Error *err);
Status step_rows_copy(const char *from, const char *to, int64_t step, Error *err);
