/* The part of DuckDB's C interface that reads query results, from version 0.10 on. The library is
 * loaded when it is first needed, so that building takes neither it nor its header. */
#pragma once

#include <stdint.h>

#include "base/text.h"

typedef enum {
    DUCK_BOOLEAN = 1,
    DUCK_TINYINT = 2,
    DUCK_BIGINT = 5,
    DUCK_UBIGINT = 9,
    DUCK_FLOAT = 10,
    DUCK_DOUBLE = 11,
    DUCK_VARCHAR = 17,
    DUCK_BLOB = 18,
    DUCK_DECIMAL = 19,
    DUCK_LIST = 24,
    DUCK_STRUCT = 25,
    DUCK_MAP = 26,
} DuckKind;

typedef struct DuckDatabase DuckDatabase;
typedef struct DuckConnection DuckConnection;
typedef struct DuckConfig DuckConfig;
typedef struct DuckStatement DuckStatement;
typedef struct DuckType DuckType;
typedef struct DuckChunk DuckChunk;
typedef struct DuckVector DuckVector;

typedef struct {
    uint64_t counts[3];
    void *pointers[3];
} DuckResult;

/* Up to DUCK_INLINE_BYTES follow the length directly. */
enum { DUCK_INLINE_BYTES = 12 };
typedef struct {
    uint32_t length;
    char prefix[4];
    const char *bytes;
} DuckString;

typedef struct {
    uint64_t offset, length;
} DuckList;

/* Each is "duckdb_" and its name. An int result is 0 on success. */
#define DUCK_FUNCTIONS(F)                                                    \
    F(int, create_config, (DuckConfig **))                                   \
    F(int, set_config, (DuckConfig *, const char *, const char *))           \
    F(int, open_ext, (const char *, DuckDatabase **, DuckConfig *, char **)) \
    F(int, connect, (DuckDatabase *, DuckConnection **))                     \
    F(int, prepare, (DuckConnection *, const char *, DuckStatement **))      \
    F(const char *, prepare_error, (DuckStatement *))                        \
    F(int, execute_prepared_streaming, (DuckStatement *, DuckResult *))      \
    F(const char *, result_error, (DuckResult *))                            \
    F(void, destroy_result, (DuckResult *))                                  \
    F(uint64_t, column_count, (DuckResult *))                                \
    F(const char *, column_name, (DuckResult *, uint64_t))                   \
    F(DuckType *, column_logical_type, (DuckResult *, uint64_t))             \
    F(DuckKind, get_type_id, (DuckType *))                                   \
    F(char *, logical_type_get_alias, (DuckType *))                          \
    F(DuckType *, list_type_child_type, (DuckType *))                        \
    F(uint64_t, struct_type_child_count, (DuckType *))                       \
    F(char *, struct_type_child_name, (DuckType *, uint64_t))                \
    F(DuckType *, struct_type_child_type, (DuckType *, uint64_t))            \
    F(void, destroy_logical_type, (DuckType **))                             \
    F(DuckChunk *, stream_fetch_chunk, (DuckResult))                         \
    F(uint64_t, data_chunk_get_size, (DuckChunk *))                          \
    F(DuckVector *, data_chunk_get_vector, (DuckChunk *, uint64_t))          \
    F(void, destroy_data_chunk, (DuckChunk **))                              \
    F(void *, vector_get_data, (DuckVector *))                               \
    F(uint64_t *, vector_get_validity, (DuckVector *))                       \
    F(DuckVector *, list_vector_get_child, (DuckVector *))                   \
    F(DuckVector *, struct_vector_get_child, (DuckVector *, uint64_t))       \
    F(void, free, (void *))

typedef struct {
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define DUCK_MEMBER(result, name, parameters) result(*name) parameters;
    DUCK_FUNCTIONS(DUCK_MEMBER)
} DuckDb;

/* The library stays loaded. If it is absent, the error says how to get it. For the main thread
 * alone: another would free, as it ends, memory of the library's allocator with the program's. */
Status duckdb_load(DuckDb *out, Error *err);
