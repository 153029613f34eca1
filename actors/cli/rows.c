#include "actors/cli/rows.h"

#include <errno.h>
#include <string.h>

Status input_open(RowReader **out, const char *path, const Config *config, const char *usual,
                  Error *err)
{
    const DataConfig *data = &config->data;
    TRY(row_reader_open_as(out, path, &data->reading, err));
    FileFormat format = data->reading.format ? data->reading.format : file_format_of(path);
    if (data->input_field || format == FILE_TEXT)
        row_reader_alias(*out, usual, data->input_field ? data->input_field : "text");
    return OK;
}

Status print_json_line(json_t *row, Error *err)
{
    bool written = json_write_line(stdout, row);
    json_decref(row);
    return written ? OK : failure(err, "cannot write to standard output: %s", strerror(errno));
}
