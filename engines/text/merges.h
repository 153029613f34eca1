/* The ranked merges of byte-pair encoding. */
#pragma once

#include "base/json.h"
#include "base/tokens.h"
#include "engines/text/vocabulary.h"

typedef struct Merge Merge;

typedef struct {
    Merge *slots;
    size_t n_slots;
} Merges;

/* Reads "a b" and ["a", "b"] alike. A merged token leaves out the first `prefix_length` bytes of
 * its right half. The merges need freeing even if this fails. */
Status merges_load(Merges *merges, const json_t *list, const Vocabulary *vocabulary,
                   size_t prefix_length, Error *err);
void merges_free(Merges *merges);

/* Merges the ids from `start` on, lowest rank and leftmost first, in O(n log n). */
void merges_apply(const Merges *merges, Tokens *tokens, int start);
