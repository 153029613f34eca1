#include "actors/telemetry/wandb/table.h"

#include <openssl/sha.h>
#include <stdlib.h>
#include <string.h>

#include "actors/telemetry/wandb/entry.h"
#include "base/files.h"
#include "base/memory.h"

enum { MAX_ROWS = 1000 };
static const char *const COLUMNS[] = {"step", "prompt", "response", "reward", "label", "finish"};

Table table_open(const char *run_folder, const char *name)
{
    char *file = string_format("%s.jsonl", name);
    Table table = {name, tail_open(run_folder, file), json_array()};
    free(file);
    return table;
}

void table_close(Table *table)
{
    tail_close(&table->source);
    json_decref(table->rows);
}

void table_read(Table *table)
{
    for (json_t *sample; (sample = tail_next_object(&table->source)); json_decref(sample)) {
        if (json_array_size(table->rows) == MAX_ROWS)
            for (size_t i = 1; i < json_array_size(table->rows); i++)
                json_array_remove(table->rows, i);
        json_t *row = json_array();
        for (size_t i = 0; i < LENGTH(COLUMNS); i++) {
            json_t *cell = json_object_get(sample, COLUMNS[i]);
            json_array_append(row, cell ? cell : json_null());
        }
        json_array_append_new(table->rows, row);
        table->changed = true;
    }
}

static char *dump_table(const Table *table)
{
    json_t *columns = json_array();
    for (size_t i = 0; i < LENGTH(COLUMNS); i++)
        json_array_append_new(columns, json_string(COLUMNS[i]));
    json_t *whole = json_pack("{sosO}", "columns", columns, "data", table->rows);
    char *content = dump_compact(whole);
    json_decref(whole);
    return content;
}

Status table_save(Table *table, const char *files, int64_t step, json_t **value, Error *err)
{
    TRY(folder_create(path_join(files, "media/table").text, err));
    char *content = dump_table(table), hex[2 * SHA256_DIGEST_LENGTH + 1];
    unsigned char digest[SHA256_DIGEST_LENGTH];
    size_t size = strlen(content);
    SHA256((unsigned char *)content, size, digest);
    for (size_t i = 0; i < sizeof digest; i++)
        snprintf(hex + 2 * i, 3, "%02x", digest[i]);
    char *path =
        string_format("media/table/%s_%lld_%.20s.table.json", table->name, (long long)step, hex);
    Status status = file_write(path_join(files, path).text, content, size, err);
    if (status == OK)
        *value = json_pack("{sssssssIsisi}", "_type", "table-file", "path", path, "sha256", hex,
                           "size", (json_int_t)size, "ncols", (int)LENGTH(COLUMNS), "nrows",
                           (int)json_array_size(table->rows));
    table->changed = false;
    free(path);
    free(content);
    return status;
}
