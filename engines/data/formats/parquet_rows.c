/* Parquet, streamed through DuckDB. The query casts each column to the few types that JSON has. */
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/memory.h"
#include "engines/data/formats/duckdb.h"
#include "engines/data/formats/format.h"

enum { MAX_DEPTH = 64 };

/* A column, or a part of one. A map has one part, the struct of its key and value. */
typedef struct Column {
    char *name;
    DuckKind kind; /* After the cast. */
    bool holds_json;
    struct Column *parts;
    size_t n_parts;
} Column;

typedef struct {
    DuckDb duck;
    bool is_loaded;
    DuckDatabase *database;
    DuckConnection *connection;
    DuckStatement *statement;
    DuckResult result;
    DuckChunk *chunk;
    uint64_t at; /* In the chunk. */
    Column table;
} Parquet;

/* NOLINTBEGIN(misc-no-recursion): describe caps the depth. */
static void column_free(Column *column)
{
    for (size_t i = 0; i < column->n_parts; i++)
        column_free(&column->parts[i]);
    free(column->parts);
    free(column->name);
}

/* Dates, times and the like become text. */
static DuckKind plain_kind(DuckKind kind, int depth)
{
    if (kind >= DUCK_TINYINT && kind < DUCK_UBIGINT)
        return DUCK_BIGINT;
    switch (kind) {
    case DUCK_FLOAT:
    case DUCK_DECIMAL: return DUCK_DOUBLE;
    case DUCK_BOOLEAN:
    case DUCK_UBIGINT:
    case DUCK_DOUBLE:
    case DUCK_BLOB: return kind;
    case DUCK_MAP:
    case DUCK_LIST:
    case DUCK_STRUCT: return depth < MAX_DEPTH ? kind : DUCK_VARCHAR;
    default: return DUCK_VARCHAR;
    }
}

/* Takes the type. */
static void describe(const DuckDb *duck, DuckType *type, int depth, Column *out)
{
    char *alias = duck->logical_type_get_alias(type);
    out->holds_json = string_is(alias, "JSON");
    duck->free(alias);
    out->kind = plain_kind(duck->get_type_id(type), depth);
    bool is_struct = out->kind == DUCK_STRUCT;
    out->n_parts = is_struct ? duck->struct_type_child_count(type)
                             : out->kind == DUCK_LIST || out->kind == DUCK_MAP;
    out->parts = NEW(Column, out->n_parts);
    for (size_t i = 0; i < out->n_parts; i++) {
        char *name = is_struct ? duck->struct_type_child_name(type, i) : NULL;
        out->parts[i].name = string_copy(name);
        duck->free(name);
        describe(duck,
                 is_struct ? duck->struct_type_child_type(type, i)
                           : duck->list_type_child_type(type),
                 depth + (out->kind != DUCK_MAP), &out->parts[i]);
    }
    duck->destroy_logical_type(&type);
}

static void append_type(const Column *column, Text *sql)
{
    static const char *const NAMES[] = {
        [DUCK_BOOLEAN] = "BOOLEAN", [DUCK_BIGINT] = "BIGINT",   [DUCK_UBIGINT] = "UBIGINT",
        [DUCK_DOUBLE] = "DOUBLE",   [DUCK_VARCHAR] = "VARCHAR", [DUCK_BLOB] = "BLOB",
        [DUCK_STRUCT] = "STRUCT",   [DUCK_MAP] = "MAP"};
    if (column->kind == DUCK_LIST) {
        append_type(column->parts, sql);
        text_appendf(sql, "[]");
        return;
    }
    text_appendf(sql, "%s", NAMES[column->kind]);
    const Column *whole = column->kind == DUCK_MAP ? column->parts : column;
    for (size_t i = 0; i < whole->n_parts; i++) {
        text_appendf(sql, "%s", i ? ", " : "(");
        if (column->kind == DUCK_STRUCT) {
            text_appendf(sql, "\"");
            for (const char *byte = whole->parts[i].name; *byte; byte++)
                text_append(sql, *byte == '"' ? "\"\"" : byte, *byte == '"' ? 2 : 1);
            text_appendf(sql, "\" ");
        }
        append_type(&whole->parts[i], sql);
    }
    text_appendf(sql, "%s", whole->n_parts ? ")" : "");
}

/* Bytes that are no text, such as an image, become null. */
static json_t *string_value(const Column *column, const DuckString *string)
{
    const char *bytes = string->length <= DUCK_INLINE_BYTES
                            ? (const char *)string + sizeof string->length
                            : string->bytes;
    json_t *value = column->holds_json ? json_in_cell(bytes, string->length) : NULL;
    value = value ? value : json_stringn(bytes, string->length);
    return value ? value : json_null();
}

static json_t *value_at(const DuckDb *duck, const Column *column, DuckVector *vector, uint64_t i);

static json_t *list_value(const DuckDb *duck, const Column *column, DuckVector *vector,
                          DuckList list)
{
    json_t *out = column->kind == DUCK_MAP ? json_object() : json_array();
    DuckVector *items = duck->list_vector_get_child(vector);
    for (uint64_t i = list.offset; i < list.offset + list.length; i++) {
        json_t *item = value_at(duck, column->parts, items, i);
        const json_t *key = json_object_get(item, "key");
        if (column->kind == DUCK_LIST) {
            json_array_append(out, item);
        } else if (key) {
            Text name = json_is_string(key) ? (Text){0} : json_serialized(key);
            json_object_set(out, name.data ? name.data : json_string_value(key),
                            json_object_get(item, "value"));
            text_free(&name);
        }
        json_decref(item);
    }
    return out;
}

static json_t *value_at(const DuckDb *duck, const Column *column, DuckVector *vector, uint64_t i)
{
    const uint64_t *valid = duck->vector_get_validity(vector);
    if (valid && !(valid[i / 64] >> i % 64 & 1))
        return json_null();
    if (column->kind == DUCK_STRUCT) {
        json_t *object = json_object();
        for (size_t k = 0; k < column->n_parts; k++)
            json_object_set_new(
                object, column->parts[k].name,
                value_at(duck, &column->parts[k], duck->struct_vector_get_child(vector, k), i));
        return object;
    }
    const void *data = duck->vector_get_data(vector);
    const int64_t *integers = data;
    const double *reals = data;
    switch (column->kind) {
    case DUCK_BOOLEAN: return json_boolean(((const uint8_t *)data)[i]);
    case DUCK_BIGINT: return json_integer(integers[i]);
    case DUCK_UBIGINT:
        return integers[i] < 0 ? json_real((double)(uint64_t)integers[i])
                               : json_integer(integers[i]);
    case DUCK_DOUBLE: return isfinite(reals[i]) ? json_real(reals[i]) : json_null();
    case DUCK_LIST:
    case DUCK_MAP: return list_value(duck, column, vector, ((const DuckList *)data)[i]);
    default: return string_value(column, (const DuckString *)data + i);
    }
}
/* NOLINTEND(misc-no-recursion) */

static Status refuse(const char *where, const char *cause, Error *err)
{
    cause = cause ? cause : "DuckDB gives no reason";
    return bad_input(err, "%s: not readable as Parquet; is it damaged or cut short? (%.*s)", where,
                     (int)strcspn(cause, "\n"), cause);
}

static Status start_database(Parquet *parquet, Error *err)
{
    static const char *const SETTINGS[][2] = {{"autoinstall_known_extensions", "false"},
                                              {"autoload_known_extensions", "false"},
                                              {"threads", "1"}};
    const DuckDb *duck = &parquet->duck;
    TRY(duckdb_load(&parquet->duck, err));
    parquet->is_loaded = true;
    DuckConfig *config = NULL;
    int failed = duck->create_config(&config);
    for (size_t i = 0; i < LENGTH(SETTINGS) && !failed; i++)
        failed = duck->set_config(config, SETTINGS[i][0], SETTINGS[i][1]);
    failed = failed || duck->open_ext(NULL, &parquet->database, config, NULL) ||
             duck->connect(parquet->database, &parquet->connection);
    duck->destroy_config(&config);
    return failed ? failure(err, "DuckDB does not start") : OK;
}

static void end_query(Parquet *parquet)
{
    parquet->duck.destroy_data_chunk(&parquet->chunk);
    parquet->duck.destroy_result(&parquet->result);
    parquet->duck.destroy_prepare(&parquet->statement);
}

/* The file goes by its descriptor: DuckDB would take a name for a pattern, an address or columns.
 */
static Status select_from_file(RowReader *reader, const char *columns, const char *limit,
                               Error *err)
{
    Parquet *parquet = reader->state;
    const DuckDb *duck = &parquet->duck;
    end_query(parquet);
    char *sql = string_format("SELECT %s FROM read_parquet('/proc/self/fd/%d') %s", columns,
                              reader->stream.descriptor, limit);
    int failed = duck->prepare(parquet->connection, sql, &parquet->statement);
    free(sql);
    if (failed)
        return refuse(reader->name, duck->prepare_error(parquet->statement), err);
    if (duck->execute_prepared_streaming(parquet->statement, &parquet->result))
        return refuse(reader->name, duck->result_error(&parquet->result), err);
    return OK;
}

static Status open_parquet(RowReader *reader, Error *err)
{
    Parquet *parquet = reader->state;
    const DuckDb *duck = &parquet->duck;
    struct stat info;
    if (fstat(reader->stream.descriptor, &info) != 0 || !S_ISREG(info.st_mode) ||
        !gzdirect(reader->stream.file))
        return bad_input(err, "%s: Parquet must come from a file, not through a pipe or gzip",
                         reader->name);
    Status status = start_database(parquet, err);
    if (status)
        return error_wrap(status, err, "%s", reader->name);
    TRY(select_from_file(reader, "*", "LIMIT 0", err));
    Column *table = &parquet->table;
    table->n_parts = duck->column_count(&parquet->result);
    table->parts = NEW(Column, table->n_parts);
    reader->columns = json_array();
    Text casts = text_from("", 0);
    for (size_t i = 0; i < table->n_parts; i++) {
        Column *column = &table->parts[i];
        column->name = string_copy(duck->column_name(&parquet->result, i));
        json_array_append_new(reader->columns, json_string(column->name));
        describe(duck, duck->column_logical_type(&parquet->result, i), 0, column);
        text_appendf(&casts, "%sCAST(#%zu AS ", i ? ", " : "", i + 1);
        append_type(column, &casts);
        text_appendf(&casts, ")");
    }
    status = select_from_file(reader, casts.data, "", err);
    text_free(&casts);
    return status;
}

static Status next_parquet(RowReader *reader, Error *err)
{
    Parquet *parquet = reader->state;
    const DuckDb *duck = &parquet->duck;
    row_starts_at(reader, reader->n_rows + 1);
    while (!parquet->chunk || parquet->at == duck->data_chunk_get_size(parquet->chunk)) {
        duck->destroy_data_chunk(&parquet->chunk);
        parquet->chunk = duck->stream_fetch_chunk(parquet->result);
        parquet->at = 0;
        const char *problem = duck->result_error(&parquet->result);
        if (!parquet->chunk)
            return problem ? refuse(reader->where.data, problem, err) : OK;
    }
    reader->row = json_object();
    reader->can_continue = true;
    for (size_t i = 0; i < parquet->table.n_parts; i++) {
        const Column *column = &parquet->table.parts[i];
        json_object_set_new(
            reader->row, column->name,
            value_at(duck, column, duck->data_chunk_get_vector(parquet->chunk, i), parquet->at));
    }
    parquet->at++;
    return OK;
}

static void close_parquet(RowReader *reader)
{
    Parquet *parquet = reader->state;
    if (!parquet->is_loaded)
        return;
    end_query(parquet);
    parquet->duck.disconnect(&parquet->connection);
    parquet->duck.close(&parquet->database);
    column_free(&parquet->table);
}

const RowFormat PARQUET_ROWS = {sizeof(Parquet), open_parquet, next_parquet, close_parquet};
