/* The query casts each column to the few types that JSON has. */
#include "engines/data/formats/parquet_query.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

enum { MAX_DEPTH = 30 }; /* Msgpack unpacks 32 levels, of which the row is one. */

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
    msgpack_packer *out;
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

static void pack_text(msgpack_packer *out, const char *text)
{
    msgpack_pack_str_with_body(out, text, strlen(text));
}

static void pack_string(msgpack_packer *out, const Column *column, const DuckString *string)
{
    const char *bytes = string->length <= DUCK_INLINE_BYTES
                            ? (const char *)string + sizeof string->length
                            : string->bytes;
    if (column->holds_json)
        msgpack_pack_ext_with_body(out, bytes, string->length, 0);
    else
        msgpack_pack_str_with_body(out, bytes, string->length);
}

static void pack_value(const Query *query, const Column *column, DuckVector *vector, uint64_t i);

static void pack_list(const Query *query, const Column *column, DuckVector *vector, DuckList list)
{
    DuckVector *items = query->duck->list_vector_get_child(vector);
    msgpack_pack_array(query->out, list.length);
    for (uint64_t i = list.offset; i < list.offset + list.length; i++)
        pack_value(query, column->parts, items, i);
}

static void pack_map(const Query *query, const Column *column, DuckVector *vector, DuckList list)
{
    const DuckDb *duck = query->duck;
    const Column *key = column->parts->parts, *value = key + 1;
    DuckVector *entries = duck->list_vector_get_child(vector);
    msgpack_pack_map(query->out, list.length);
    for (uint64_t i = list.offset; i < list.offset + list.length; i++) {
        pack_value(query, key, duck->struct_vector_get_child(entries, 0), i);
        pack_value(query, value, duck->struct_vector_get_child(entries, 1), i);
    }
}

static void pack_value(const Query *query, const Column *column, DuckVector *vector, uint64_t i)
{
    const DuckDb *duck = query->duck;
    msgpack_packer *out = query->out;
    const uint64_t *valid = duck->vector_get_validity(vector);
    if (valid && !(valid[i / 64] >> i % 64 & 1)) {
        msgpack_pack_nil(out);
        return;
    }
    if (column->kind == DUCK_STRUCT) {
        msgpack_pack_map(out, column->n_parts);
        for (size_t k = 0; k < column->n_parts; k++) {
            pack_text(out, column->parts[k].name);
            pack_value(query, &column->parts[k], duck->struct_vector_get_child(vector, k), i);
        }
        return;
    }
    const void *data = duck->vector_get_data(vector);
    switch (column->kind) {
    case DUCK_BOOLEAN:
        (((const uint8_t *)data)[i] ? msgpack_pack_true : msgpack_pack_false)(out);
        break;
    case DUCK_BIGINT: msgpack_pack_int64(out, ((const int64_t *)data)[i]); break;
    case DUCK_UBIGINT: msgpack_pack_uint64(out, ((const uint64_t *)data)[i]); break;
    case DUCK_DOUBLE: msgpack_pack_double(out, ((const double *)data)[i]); break;
    case DUCK_LIST: pack_list(query, column, vector, ((const DuckList *)data)[i]); break;
    case DUCK_MAP: pack_map(query, column, vector, ((const DuckList *)data)[i]); break;
    default: pack_string(out, column, (const DuckString *)data + i);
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

static Status select_columns(Query *query, Error *err)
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
        describe(duck, duck->column_logical_type(&query->result, i), 0, column);
        text_appendf(&casts, "%sCAST(#%zu AS ", i ? ", " : "", i + 1);
        append_type(column, &casts);
        text_appendf(&casts, ")");
    }
    Status status = select_from_file(query, casts.data, "", err);
    text_free(&casts);
    return status;
}

static void pack_row(const Query *query, DuckChunk *chunk, uint64_t at)
{
    msgpack_pack_map(query->out, query->table.n_parts);
    for (size_t i = 0; i < query->table.n_parts; i++) {
        const Column *column = &query->table.parts[i];
        pack_text(query->out, column->name);
        pack_value(query, column, query->duck->data_chunk_get_vector(chunk, i), at);
    }
}

static Status pack_table(Query *query, Error *err)
{
    const DuckDb *duck = query->duck;
    TRY(start_database(query, err));
    TRY(select_columns(query, err));
    msgpack_pack_array(query->out, query->table.n_parts);
    for (size_t i = 0; i < query->table.n_parts; i++)
        pack_text(query->out, query->table.parts[i].name);
    for (DuckChunk *chunk; (chunk = duck->stream_fetch_chunk(query->result));) {
        for (uint64_t i = 0, n = duck->data_chunk_get_size(chunk); i < n; i++)
            pack_row(query, chunk, i);
        duck->destroy_data_chunk(&chunk);
    }
    const char *problem = duck->result_error(&query->result);
    return problem ? duck_refusal(problem, err) : OK;
}

bool parquet_query(const DuckDb *duck, int descriptor, msgpack_packer *out)
{
    Query query = {.duck = duck, .descriptor = descriptor, .out = out};
    Error err;
    Status status = pack_table(&query, &err);
    if (status == BAD_INPUT)
        pack_text(out, err.message);
    else if (status == OK)
        msgpack_pack_nil(out);
    return status != FAILED;
}
