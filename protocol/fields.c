#include "protocol/fields.h"

#include <limits.h>
#include <stdlib.h>

#include "base/memory.h"
#include "protocol/batch.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "arrays travel as they lie in memory");

typedef union {
    bool boolean;
    int integer;
    int64_t int64;
    uint64_t uint64;
    float single;
    double real;
    Text text;
    StringList strings;
    Tokens tokens;
    Floats floats;
} Value;

static const size_t value_sizes[] = {
    [FIELD_BOOL] = sizeof(bool),     [FIELD_INT] = sizeof(int),
    [FIELD_INT64] = sizeof(int64_t), [FIELD_UINT64] = sizeof(uint64_t),
    [FIELD_FLOAT] = sizeof(float),   [FIELD_DOUBLE] = sizeof(double),
    [FIELD_TEXT] = sizeof(Text),     [FIELD_STRINGS] = sizeof(StringList),
    [FIELD_TOKENS] = sizeof(Tokens), [FIELD_FLOATS] = sizeof(Floats),
};

static Value get(const void *record, const Field *field)
{
    Value value;
    memset(&value, 0, sizeof value);
    memcpy(&value, (const char *)record + field->offset, value_sizes[field->kind]);
    return value;
}

static void set(void *record, const Field *field, const Value *value)
{
    memcpy((char *)record + field->offset, value, value_sizes[field->kind]);
}

/* Every kind begins with its number or its pointer. */
static bool is_set(const void *record, const Field *field)
{
    return get(record, field).uint64 != 0;
}

static bool travels(const void *record, const Field *field, int parts)
{
    return (!field->part || field->part & parts) && is_set(record, field);
}

static void pack_binary(msgpack_packer *packer, const void *bytes, size_t length)
{
    msgpack_pack_bin(packer, length);
    msgpack_pack_bin_body(packer, bytes, length);
}

static void pack_value(msgpack_packer *packer, FieldKind kind, Value v)
{
    switch (kind) {
    case FIELD_BOOL: msgpack_pack_true(packer); break;
    case FIELD_INT: msgpack_pack_int(packer, v.integer); break;
    case FIELD_INT64: msgpack_pack_int64(packer, v.int64); break;
    case FIELD_UINT64: msgpack_pack_uint64(packer, v.uint64); break;
    case FIELD_FLOAT: msgpack_pack_float(packer, v.single); break;
    case FIELD_DOUBLE: msgpack_pack_double(packer, v.real); break;
    case FIELD_TEXT: pack_binary(packer, v.text.data, v.text.length); break;
    case FIELD_TOKENS: pack_binary(packer, v.tokens.ids, (size_t)v.tokens.n * 4); break;
    case FIELD_FLOATS: pack_binary(packer, v.floats.at, (size_t)v.floats.n * 4); break;
    case FIELD_STRINGS:
        msgpack_pack_array(packer, (size_t)v.strings.n);
        for (int i = 0; i < v.strings.n; i++)
            pack_binary(packer, v.strings.items[i], strlen(v.strings.items[i]));
    }
}

void fields_pack(msgpack_packer *packer, const Field *fields, const void *record, int parts)
{
    size_t count = 0;
    for (const Field *field = fields; field->name; field++)
        count += travels(record, field, parts);
    msgpack_pack_map(packer, count);
    for (const Field *field = fields; field->name; field++) {
        if (travels(record, field, parts)) {
            msgpack_pack_str(packer, strlen(field->name));
            msgpack_pack_str_body(packer, field->name, strlen(field->name));
            pack_value(packer, field->kind, get(record, field));
        }
    }
}

static bool unpack_number(Value *v, const Field *field, const msgpack_object *object)
{
    bool natural = object->type == MSGPACK_OBJECT_POSITIVE_INTEGER;
    if (field->kind == FIELD_FLOAT || field->kind == FIELD_DOUBLE) {
        /* Some releases of msgpack-c pack a whole real as an integer. */
        bool negative = object->type == MSGPACK_OBJECT_NEGATIVE_INTEGER;
        double real = natural    ? (double)object->via.u64
                      : negative ? (double)object->via.i64
                                 : object->via.f64;
        *v = field->kind == FIELD_FLOAT ? (Value){.single = (float)real} : (Value){.real = real};
        return natural || negative || object->type == MSGPACK_OBJECT_FLOAT32 ||
               object->type == MSGPACK_OBJECT_FLOAT64;
    }
    uint64_t most = field->kind == FIELD_UINT64  ? UINT64_MAX
                    : field->kind == FIELD_INT64 ? INT64_MAX
                    : field->max                 ? (uint64_t)field->max
                                                 : INT_MAX;
    v->uint64 = object->via.u64; /* Little-endian, so the narrower members follow. */
    return natural && object->via.u64 <= most;
}

static bool unpack_strings(StringList *list, const msgpack_object *array)
{
    if (array->type != MSGPACK_OBJECT_ARRAY)
        return false;
    const msgpack_object *items = array->via.array.ptr;
    for (uint32_t i = 0; i < array->via.array.size; i++)
        if (items[i].type != MSGPACK_OBJECT_BIN)
            return false;
    *list = (StringList){NEW(char *, array->via.array.size), (int)array->via.array.size};
    for (int i = 0; i < list->n; i++)
        list->items[i] = text_from(items[i].via.bin.ptr, items[i].via.bin.size).data;
    return true;
}

static bool unpack_binary(Value *v, FieldKind kind, const msgpack_object *object)
{
    if (object->type != MSGPACK_OBJECT_BIN || (kind != FIELD_TEXT && object->via.bin.size % 4))
        return false;
    size_t size = object->via.bin.size, n = size / 4;
    if (kind == FIELD_TEXT)
        v->text = text_from(object->via.bin.ptr, size);
    else if (kind == FIELD_TOKENS)
        v->tokens = (Tokens){alloc_copy(object->via.bin.ptr, n, 4), (int)n, n};
    else
        v->floats = (Floats){alloc_copy(object->via.bin.ptr, n, 4), (int)n};
    return true;
}

static bool unpack_value(Value *v, const Field *field, const msgpack_object *object)
{
    switch (field->kind) {
    case FIELD_BOOL:
        v->boolean = object->type == MSGPACK_OBJECT_BOOLEAN && object->via.boolean;
        return object->type == MSGPACK_OBJECT_BOOLEAN;
    case FIELD_STRINGS: return unpack_strings(&v->strings, object);
    case FIELD_TEXT:
    case FIELD_TOKENS:
    case FIELD_FLOATS: return unpack_binary(v, field->kind, object);
    default: return unpack_number(v, field, object);
    }
}

static const Field *find_field(const Field *fields, const msgpack_object *key)
{
    for (; key->type == MSGPACK_OBJECT_STR && fields->name; fields++)
        if (strlen(fields->name) == key->via.str.size &&
            memcmp(fields->name, key->via.str.ptr, key->via.str.size) == 0)
            return fields;
    return NULL;
}

Status fields_unpack(void *record, const Field *fields, const msgpack_object *map, Error *err)
{
    if (map->type != MSGPACK_OBJECT_MAP)
        return failure(err, "expected a map");
    for (uint32_t i = 0; i < map->via.map.size; i++) {
        const Field *field = find_field(fields, &map->via.map.ptr[i].key);
        Value value;
        if (!field || is_set(record, field))
            return failure(err, "an unknown or repeated field");
        if (!unpack_value(&value, field, &map->via.map.ptr[i].val))
            return failure(err, "field %s has the wrong type or is out of range", field->name);
        set(record, field, &value);
    }
    return OK;
}

void fields_swap(void *record, void *other, const Field *fields, int parts)
{
    for (const Field *field = fields; field->name; field++) {
        if (field->part & parts) {
            Value mine = get(record, field), theirs = get(other, field);
            set(record, field, &theirs);
            set(other, field, &mine);
        }
    }
}

void fields_free(void *record, const Field *fields)
{
    for (const Field *field = fields; field->name; field++) {
        Value v = get(record, field);
        if (field->kind == FIELD_STRINGS)
            string_list_free(&v.strings);
        else if (field->kind >= FIELD_TEXT)
            free(v.text.data); /* The pointer of any of these kinds. */
    }
}

/* What follows a value's first byte: a big-endian count of `width` bytes, then `fixed` bytes, and
 * for each of the count either `bytes_each` bytes or `values_each` values. */
typedef struct {
    uint8_t width, fixed, bytes_each, values_each;
    uint64_t count;
} Layout;

static Layout layout_of(uint8_t first)
{
    static const Layout from_c4[] = {
        {1, 0, 1},    {2, 0, 1},    {4, 0, 1},                  /* bin */
        {1, 1, 1},    {2, 1, 1},    {4, 1, 1},                  /* ext */
        {0, 4},       {0, 8},                                   /* float */
        {0, 1},       {0, 2},       {0, 4},    {0, 8},          /* uint */
        {0, 1},       {0, 2},       {0, 4},    {0, 8},          /* int */
        {0, 2},       {0, 3},       {0, 5},    {0, 9}, {0, 17}, /* fixext */
        {1, 0, 1},    {2, 0, 1},    {4, 0, 1},                  /* str */
        {2, 0, 0, 1}, {4, 0, 0, 1},                             /* array */
        {2, 0, 0, 2}, {4, 0, 0, 2},                             /* map */
    };
    if (first >= 0xC4 && first <= 0xDF)
        return from_c4[first - 0xC4];
    if (first >= 0xA0 && first <= 0xBF)
        return (Layout){.bytes_each = 1, .count = first & 0x1F};
    if (first >= 0x80 && first <= 0x9F)
        return (Layout){.values_each = first < 0x90 ? 2 : 1, .count = first & 0x0F};
    return (Layout){0};
}

bool packed_counts_fit(const char *bytes, size_t length)
{
    uint64_t at = 0, values = 1;
    while (values > 0 && at < length && values <= length - at) {
        Layout layout = layout_of((uint8_t)bytes[at++]);
        if (layout.width > length - at)
            return false;
        for (int i = 0; i < layout.width; i++)
            layout.count = layout.count << 8 | (uint8_t)bytes[at++];
        at += layout.fixed + layout.count * layout.bytes_each;
        values += layout.count * layout.values_each - 1;
    }
    return values == 0 && at == length;
}
