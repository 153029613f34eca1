/* The rows that a command reads, and those that it prints. */
#pragma once

#include "actors/config/config.h"

/* Opens --input. The key `field`, or else a text file's text, goes by the name `usual`. */
Status input_open(RowReader **out, const char *path, const Config *config, const char *usual,
                  Error *err);

Status print_json_line(json_t *row, Error *err); /* Takes the row. */
