#include "engines/text/vocabulary.h"

#include <stdlib.h>
#include <xxhash.h>

#include "base/memory.h"

static Slice entry_text(const Vocabulary *vocabulary, uint32_t number)
{
    const VocabularyEntry *entry = &vocabulary->entries[number - 1];
    return (Slice){vocabulary->texts.data + entry->offset, entry->length};
}

/* The slot that holds this text, or the free one where it belongs. */
static uint32_t *find_slot(const Vocabulary *vocabulary, Slice text)
{
    for (size_t at = XXH3_64bits(text.bytes, text.length);; at++) {
        uint32_t *slot = &vocabulary->slots[at & (vocabulary->n_slots - 1)];
        if (!*slot || slice_equals(entry_text(vocabulary, *slot), text))
            return slot;
    }
}

static void grow_slots(Vocabulary *vocabulary)
{
    free(vocabulary->slots);
    vocabulary->n_slots = MAX(64, 4 * vocabulary->n_slots);
    vocabulary->slots = NEW(uint32_t, vocabulary->n_slots);
    for (uint32_t number = 1; number <= vocabulary->n; number++)
        *find_slot(vocabulary, entry_text(vocabulary, number)) = number;
}

Status vocabulary_add(Vocabulary *vocabulary, Slice text, int32_t id, Error *err)
{
    if (id < 0 || id >= MAX_TOKEN_IDS)
        return bad_input(err, "the id of token '%.*s' must be a whole number from 0 to %d",
                         (int)text.length, text.bytes, MAX_TOKEN_IDS - 1);
    if (2 * vocabulary->n >= vocabulary->n_slots)
        grow_slots(vocabulary);
    RESERVE(vocabulary->entries, vocabulary->capacity, vocabulary->n + 1);
    vocabulary->entries[vocabulary->n++] =
        (VocabularyEntry){vocabulary->texts.length, text.length, id};
    slice_append(&vocabulary->texts, text);
    vocabulary->longest = MAX(vocabulary->longest, text.length);
    RESERVE(vocabulary->by_id, vocabulary->ids_capacity, (size_t)id + 1);
    while (vocabulary->n_ids <= (size_t)id)
        vocabulary->by_id[vocabulary->n_ids++] = 0;
    *find_slot(vocabulary, text) = vocabulary->by_id[id] = (uint32_t)vocabulary->n;
    return OK;
}

int32_t vocabulary_id(const Vocabulary *vocabulary, Slice text)
{
    uint32_t number = vocabulary->n ? *find_slot(vocabulary, text) : 0;
    return number ? vocabulary->entries[number - 1].id : -1;
}

Slice vocabulary_text(const Vocabulary *vocabulary, int32_t id)
{
    uint32_t number = id >= 0 && (size_t)id < vocabulary->n_ids ? vocabulary->by_id[id] : 0;
    return number ? entry_text(vocabulary, number) : slice_from("");
}

void vocabulary_free(Vocabulary *vocabulary)
{
    text_free(&vocabulary->texts);
    free(vocabulary->entries);
    free(vocabulary->slots);
    free(vocabulary->by_id);
}
