/* Changes to bytes mostly make JSON that does not parse. So two mutations in three take a line that
 * is JSON, and replace, remove or copy one of its values. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/memory.h"

size_t LLVMFuzzerMutate(uint8_t *bytes, size_t length, size_t room);
size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t length, size_t room, unsigned seed);

static size_t below(unsigned *seed, size_t n)
{
    return (size_t)rand_r(seed) % n;
}

/* A member of an object if it has a key, else an item of a list. */
typedef struct {
    json_t *parent, *value;
    const char *key;
    size_t index;
} Spot;

static Spot random_spot(json_t *root, unsigned *seed)
{
    Spot spot = {.value = root};
    for (size_t n; (n = json_array_size(spot.value) + json_object_size(spot.value));) {
        spot = (Spot){spot.value, .index = below(seed, n)};
        void *member = json_object_iter(spot.parent);
        for (size_t i = 0; member && i < spot.index; i++)
            member = json_object_iter_next(spot.parent, member);
        spot.key = json_object_iter_key(member);
        spot.value =
            member ? json_object_iter_value(member) : json_array_get(spot.parent, spot.index);
        if (below(seed, 5) == 0)
            break;
    }
    return spot;
}

/* libFuzzer's own mutations bring in the dictionary, and strings that the code has compared. */
static json_t *mutated_string(const char *old, unsigned *seed)
{
    uint8_t bytes[256];
    size_t length = old && below(seed, 2) ? MIN(strlen(old), sizeof bytes) : 0;
    memcpy(bytes, length ? old : "", length);
    length = LLVMFuzzerMutate(bytes, length, sizeof bytes);
    return json_from_text(&(Text){(char *)bytes, length});
}

static json_t *new_value(json_t *root, const json_t *old, unsigned *seed)
{
    static const char *const odd_values[] = {"null",
                                             "true",
                                             "false",
                                             "\"\"",
                                             "\"\\u0000\"",
                                             "\"\\n \"",
                                             "[]",
                                             "{}",
                                             "[[]]",
                                             "[null]",
                                             "0",
                                             "1",
                                             "-1",
                                             "0.5",
                                             "1e-320",
                                             "1e39",
                                             "1e308",
                                             "65536",
                                             "16777216",
                                             "2147483647",
                                             "2147483648",
                                             "-2147483648",
                                             "4294967296",
                                             "9223372036854775807",
                                             "-9223372036854775808"};
    switch (below(seed, 5)) {
    case 0: return json_deep_copy(random_spot(root, seed).value);
    case 1: return json_pack("[o]", json_deep_copy(old));
    case 2:
        return json_is_number(old) ? json_integer((json_int_t)below(seed, 17))
                                   : mutated_string(json_string_value(old), seed);
    default:
        return json_loads(odd_values[below(seed, LENGTH(odd_values))],
                          JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
    }
}

static void mutate_value(json_t *root, unsigned *seed)
{
    Spot spot = random_spot(root, seed);
    json_t *value = new_value(root, spot.value, seed), *key = mutated_string(spot.key, seed);
    size_t action = below(seed, 5);
    if (action == 0 && spot.key)
        json_object_del(spot.parent, spot.key);
    else if (action == 0)
        json_array_remove(spot.parent, spot.index);
    else if (spot.key)
        json_object_set(spot.parent, action == 1 ? json_string_value(key) : spot.key, value);
    else
        (action == 1 ? json_array_insert : json_array_set)(spot.parent, spot.index, value);
    json_decref(key);
    json_decref(value);
}

/* The new length, or 0 if the line is no JSON or the result does not fit. */
static size_t mutate_line(char *bytes, size_t length, size_t room, unsigned *seed)
{
    size_t start = below(seed, length), end = start;
    while (start > 0 && bytes[start - 1] != '\n')
        start--;
    while (end < length && bytes[end] != '\n')
        end++;
    json_t *root = json_loadb(bytes + start, end - start, JSON_ALLOW_NUL, NULL);
    if (!root)
        return 0;
    mutate_value(root, seed);
    char *line = json_dumps(root, JSON_COMPACT);
    size_t size = line ? strlen(line) : room + 1, total = start + size + (length - end);
    if (line && total <= room) {
        memmove(bytes + start + size, bytes + end, length - end);
        memcpy(bytes + start, line, size);
    }
    free(line);
    json_decref(root);
    return total <= room ? total : 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t length, size_t room, unsigned seed)
{
    size_t mutated =
        length && below(&seed, 3) ? mutate_line((char *)bytes, length, room, &seed) : 0;
    return mutated ? mutated : LLVMFuzzerMutate(bytes, length, room);
}
