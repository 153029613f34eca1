/* The query casts each column to the few types that JSON has. */
#include "engines/data/formats/parquet_query.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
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
    const DuckDb *duck;
    int descriptor;
    DuckConnection *connection;
    DuckResult result;
    Column table;
} Query;

/* NOLINTBEGIN(misc-no-recursion): describe caps the depth. */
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

static Status duck_refusal(const char *cause, Error *err)
{
    cause = cause ? cause : "DuckDB gives no reason";
    return bad_input(err, "%.*s", (int)strcspn(cause, "\n"), cause);
}

static Status start_database(Query *query, Error *err)
{
    static const char *const SETTINGS[][2] = {{"autoinstall_known_extensions", "false"},
                                              {"autoload_known_extensions", "false"},
                                              {"threads", "1"}};
    const DuckDb *duck = query->duck;
    DuckConfig *config = NULL;
    DuckDatabase *database = NULL;
    int failed = duck->create_config(&config);
    for (size_t i = 0; i < LENGTH(SETTINGS) && !failed; i++)
        failed = duck->set_config(config, SETTINGS[i][0], SETTINGS[i][1]);
    failed = failed || duck->open_ext(NULL, &database, config, NULL) ||
             duck->connect(database, &query->connection);
    return failed ? failure(err, "DuckDB does not start") : OK;
}

/* The file goes by its descriptor: DuckDB would take a name for a pattern, an address or columns.
 */
static Status select_from_file(Query *query, const char *columns, const char *limit, Error *err)
{
    const DuckDb *duck = query->duck;
    duck->destroy_result(&query->result);
    char *sql = string_format("SELECT %s FROM read_parquet('/proc/self/fd/%d') %s", columns,
                              query->descriptor, limit);
    DuckStatement *statement = NULL;
    int failed = duck->prepare(query->connection, sql, &statement);
    free(sql);
    if (failed)
        return duck_refusal(duck->prepare_error(statement), err);
    if (duck->execute_prepared_streaming(statement, &query->result))
        return duck_refusal(duck->result_error(&query->result), err);
    return OK;
}

static Status select_columns(Query *query, json_t *names, Error *err)
{
    const DuckDb *duck = query->duck;
    TRY(select_from_file(query, "*", "LIMIT 0", err));
    Column *table = &query->table;
    table->n_parts = duck->column_count(&query->result);
    table->parts = NEW(Column, table->n_parts);
    Text casts = text_from("", 0);
    for (size_t i = 0; i < table->n_parts; i++) {
        Column *column = &table->parts[i];
        column->name = string_copy(duck->column_name(&query->result, i));
        json_array_append_new(names, json_string(column->name));
        describe(duck, duck->column_logical_type(&query->result, i), 0, column);
        text_appendf(&casts, "%sCAST(#%zu AS ", i ? ", " : "", i + 1);
        append_type(column, &casts);
        text_appendf(&casts, ")");
    }
    Status status = select_from_file(query, casts.data, "", err);
    text_free(&casts);
    return status;
}

static json_t *row_at(const Query *query, DuckChunk *chunk, uint64_t at)
{
    const DuckDb *duck = query->duck;
    json_t *row = json_object();
    for (size_t i = 0; i < query->table.n_parts; i++) {
        const Column *column = &query->table.parts[i];
        json_object_set_new(row, column->name,
                            value_at(duck, column, duck->data_chunk_get_vector(chunk, i), at));
    }
    return row;
}

Status parquet_query(const DuckDb *duck, int descriptor, void (*take)(json_t *, void *),
                     void *context, Error *err)
{
    Query query = {.duck = duck, .descriptor = descriptor};
    json_t *names = json_array();
    TRY(start_database(&query, err));
    TRY(select_columns(&query, names, err));
    take(names, context);
    for (DuckChunk *chunk; (chunk = duck->stream_fetch_chunk(query.result));) {
        for (uint64_t i = 0, n = duck->data_chunk_get_size(chunk); i < n; i++)
            take(row_at(&query, chunk, i), context);
        duck->destroy_data_chunk(&chunk);
    }
    const char *problem = duck->result_error(&query.result);
    return problem ? duck_refusal(problem, err) : OK;
}
