/* A Parquet file's rows as JSON, through DuckDB. */
#pragma once

#include <jansson.h>

#include "engines/data/formats/duckdb.h"

/* Hands `take` the list of the columns' names and then each row, to keep. For a process that ends
 * afterwards: the database is left open. A refusal's message is DuckDB's own. */
Status parquet_query(const DuckDb *duck, int descriptor, void (*take)(json_t *, void *),
                     void *context, Error *err);
