/* A Parquet file's rows as msgpack, through DuckDB. */
#pragma once

#include <msgpack.h>

#include "engines/data/formats/duckdb.h"

/* Packs the array of the columns' names, a map for each row, and nil. If DuckDB refuses the file,
 * its reason comes last instead, as a string. A cell of type JSON is an extension that holds its
 * text. False if DuckDB does not start. For a process that ends afterwards: nothing is closed. */
bool parquet_query(const DuckDb *duck, int descriptor, msgpack_packer *out);
