/* Which format a file of rows has, by its name and its first bytes. */
#pragma once

#include "engines/text/unicode.h"

typedef enum { FILE_AUTO, FILE_JSON, FILE_CSV, FILE_TSV, FILE_TEXT, FILE_PARQUET } FileFormat;

/* What the name's extension says, apart from any ".gz"; FILE_AUTO if it says nothing. */
FileFormat file_format_of(const char *name);
FileFormat file_format_chosen(FileFormat given, const char *name); /* Or else the name's. */
/* Replaces FILE_AUTO with what `start`, the first unpacked bytes, or else the name says, if either
 * does. Refuses a file of a kind that no reader takes. */
Status file_format_settle(FileFormat *format, const char *name, Slice start, Error *err);
bool is_parquet_file(const char *path); /* By its content, under any name. */
