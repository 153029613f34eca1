#pragma once

#include "engines/data/row_reader.h"

/* With the options that a config has by default. */
static inline Status open_rows(RowReader **out, const char *path, Error *err)
{
    return row_reader_open(out, path, &(ReadOptions){.header = true}, err);
}
