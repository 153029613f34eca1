/* Structs to and from msgpack maps, driven by a table of their fields. */
#pragma once

#include <msgpack.h>

#include "base/error.h"

typedef enum {
    FIELD_BOOL,
    FIELD_INT, /* int or an enum, from 0 to the field's max. */
    FIELD_INT64,
    FIELD_UINT64,
    FIELD_FLOAT,
    FIELD_DOUBLE,
    FIELD_TEXT,
    FIELD_STRINGS,
    FIELD_TOKENS, /* This and the next are little-endian binary. */
    FIELD_FLOATS,
} FieldKind;

/* A table ends with {0}. */
typedef struct {
    const char *name;
    size_t offset;
    FieldKind kind;
    int max;  /* 0: INT_MAX. */
    int part; /* 0: always packed. */
} Field;

void fields_pack(msgpack_packer *packer, const Field *fields, const void *record, int parts);
/* `record` starts zeroed. Free its fields even after a failure. */
Status fields_unpack(void *record, const Field *fields, const msgpack_object *map, Error *err);
/* Exchanges the fields that belong to `parts`. */
void fields_swap(void *record, void *other, const Field *fields, int parts);
void fields_free(void *record, const Field *fields);

/* msgpack-c allocates for a container's declared count before it reads an element. This walk
 * refuses counts that the remaining bytes cannot hold. */
bool packed_counts_fit(const char *bytes, size_t length);
