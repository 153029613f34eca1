/* Token texts and their ids, both ways. */
#pragma once

#include "engines/text/unicode.h"

enum { MAX_TOKEN_IDS = 1 << 22 };

typedef struct {
    size_t offset, length;
    int32_t id;
} VocabularyEntry;

/* {0} is empty. `slots` and `by_id` hold an entry's index plus one, or 0 for none. */
typedef struct {
    Text texts;
    VocabularyEntry *entries;
    size_t n, capacity;
    uint32_t *slots;
    size_t n_slots;
    uint32_t *by_id;
    size_t n_ids, ids_capacity;
    size_t longest; /* In bytes. */
} Vocabulary;

Status vocabulary_add(Vocabulary *vocabulary, Slice text, int32_t id, Error *err);
int32_t vocabulary_id(const Vocabulary *vocabulary, Slice text); /* -1 if absent. */
Slice vocabulary_text(const Vocabulary *vocabulary, int32_t id); /* Empty if absent. */
void vocabulary_free(Vocabulary *vocabulary);
