#include "engines/data/file_format.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

#include "base/memory.h"

static const char PARQUET_START[] = "PAR1\x15"; /* The magic, and a page header's first field. */

FileFormat file_format_of(const char *name)
{
    static const struct {
        const char *extension;
        FileFormat format;
    } EXTENSIONS[] = {
        {".json", FILE_JSON},       {".jsonl", FILE_JSON}, {".ndjson", FILE_JSON},
        {".csv", FILE_CSV},         {".tsv", FILE_TSV},    {".tab", FILE_TSV},
        {".txt", FILE_TEXT},        {".text", FILE_TEXT},  {".pq", FILE_PARQUET},
        {".parquet", FILE_PARQUET},
    };
    size_t end = strlen(name);
    if (end > 3 && strcasecmp(name + end - 3, ".gz") == 0)
        end -= 3;
    for (size_t i = 0; i < LENGTH(EXTENSIONS); i++) {
        size_t length = strlen(EXTENSIONS[i].extension);
        if (end >= length && strncasecmp(name + end - length, EXTENSIONS[i].extension, length) == 0)
            return EXTENSIONS[i].format;
    }
    return FILE_AUTO;
}

FileFormat file_format_chosen(FileFormat given, const char *name)
{
    return given == FILE_AUTO ? file_format_of(name) : given;
}

/* Files that no reader takes, and that would otherwise fail for some lesser reason. */
static Status refuse_foreign(Slice start, Error *err)
{
    static const char CONVERT[] = "save the rows as Parquet or JSON Lines",
                      UNPACK[] = "unpack it, or pack it with gzip", RESAVE[] = "save it as UTF-8";
    static const struct {
        const char *magic, *kind, *advice;
    } FOREIGN[] = {
        {"\x28\xB5\x2F\xFD", "a Zstandard file", UNPACK},
        {"BZh91AY", "a bzip2 file", UNPACK},
        {"\xFD\x37zXZ", "an xz file", UNPACK},
        {"\x1F\x8B", "packed with gzip twice", "unpack it"},
        {"PK\x03\x04", "a ZIP archive or a workbook", "unpack it, or save the sheet as CSV"},
        {"\xD0\xCF\x11\xE0", "a workbook", "save the sheet as CSV"},
        {"ARROW1", "an Arrow file", CONVERT},
        {"\xFF\xFF\xFF\xFF", "an Arrow file", CONVERT},
        {"\xFF\xFE", "UTF-16", RESAVE},
        {"\xFE\xFF", "UTF-16", RESAVE},
        {"version https://git-lfs.", "a Git LFS pointer", "run `git lfs pull`"},
    };
    for (size_t i = 0; i < LENGTH(FOREIGN); i++)
        if (slice_starts_with(start, slice_from(FOREIGN[i].magic)))
            return bad_input(err, "the file is %s; %s", FOREIGN[i].kind, FOREIGN[i].advice);
    if (memchr(start.bytes, '\0', MIN(start.length, 4)))
        return bad_input(err, "the file is UTF-16 or binary; %s", RESAVE);
    return OK;
}

Status file_format_settle(FileFormat *format, const char *name, Slice start, Error *err)
{
    TRY(refuse_foreign(start, err));
    if (*format != FILE_AUTO)
        return OK;
    *format =
        slice_starts_with(start, slice_from(PARQUET_START)) ? FILE_PARQUET : file_format_of(name);
    if (*format == FILE_TEXT && slice_starts_with(start, slice_from("{\"")))
        return bad_input(err, "named as text, but starts as JSON; set `format` to json or text");
    return OK;
}

bool is_parquet_file(const char *path)
{
    char start[sizeof PARQUET_START] = {0};
    struct stat info;
    /* What is read from a pipe is gone. */
    FILE *file = stat(path, &info) == 0 && S_ISREG(info.st_mode) ? fopen(path, "rbe") : NULL;
    if (!file)
        return false;
    size_t n = fread(start, 1, sizeof start - 1, file);
    fclose(file);
    return n && string_is(start, PARQUET_START);
}
