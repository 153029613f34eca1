#include "engines/text/merges.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "engines/text/options.h"

enum { WINDOW_SYMBOLS = 512, OVERLAP_TOKENS = 4 };

struct Merge {
    int32_t left, right, result;
    uint32_t rank; /* From 1; 0 marks a free slot. */
};

static Merge *find_slot(const Merges *merges, int32_t left, int32_t right)
{
    uint64_t pair = (uint64_t)left * MAX_TOKEN_IDS + (uint64_t)right;
    for (size_t at = (pair * 0x9E3779B97F4A7C15U) >> 32;; at++) {
        Merge *slot = &merges->slots[at & (merges->n_slots - 1)];
        if (!slot->rank || (slot->left == left && slot->right == right))
            return slot;
    }
}

static bool read_halves(const json_t *entry, Slice halves[2])
{
    if (json_is_array(entry)) {
        halves[0] = json_slice(json_array_get(entry, 0));
        halves[1] = json_slice(json_array_get(entry, 1));
        return json_array_size(entry) == 2 && halves[0].length && halves[1].length;
    }
    Slice line = json_slice(entry);
    const char *space = memchr(line.bytes, ' ', line.length);
    if (!space)
        return false;
    halves[0] = slice_part(line, 0, (size_t)(space - line.bytes));
    halves[1] = slice_part(line, halves[0].length + 1, line.length);
    return !memchr(halves[1].bytes, ' ', halves[1].length);
}

static Status add_merge(Merges *merges, const Vocabulary *vocabulary, const Slice texts[3],
                        uint32_t rank, Error *err)
{
    int32_t ids[3];
    for (int i = 0; i < 3; i++) {
        ids[i] = vocabulary_id(vocabulary, texts[i]);
        if (ids[i] < 0)
            return bad_input(err, "merge %u needs '%.*s', which is not in the vocabulary", rank,
                             (int)texts[i].length, texts[i].bytes);
    }
    *find_slot(merges, ids[0], ids[1]) = (Merge){ids[0], ids[1], ids[2], rank};
    return OK;
}

Status merges_load(Merges *merges, const json_t *list, const Vocabulary *vocabulary,
                   size_t prefix_length, Error *err)
{
    merges->n_slots = 1;
    while (merges->n_slots <= 2 * json_array_size(list))
        merges->n_slots *= 2;
    merges->slots = NEW(Merge, merges->n_slots);
    Text joined = {0};
    Status status = OK;
    for (uint32_t rank = 1; !status && rank <= json_array_size(list); rank++) {
        const json_t *entry = json_array_get(list, rank - 1);
        if (slice_starts_with(json_slice(entry), slice_from("#version")))
            continue;
        Slice texts[3];
        if (!read_halves(entry, texts) || texts[1].length < prefix_length) {
            status = bad_input(err, "merge %u is not a pair of tokens", rank);
            break;
        }
        text_truncate(&joined, 0);
        slice_append(&joined, texts[0]);
        slice_append(&joined, slice_part(texts[1], prefix_length, texts[1].length));
        texts[2] = slice_of(&joined);
        status = add_merge(merges, vocabulary, texts, rank, err);
    }
    text_free(&joined);
    return status;
}

void merges_free(Merges *merges)
{
    free(merges->slots);
}

typedef struct {
    int previous, next;
    int32_t result; /* Of merging with the next symbol; -1 if they do not merge. */
} Link;

typedef struct {
    uint64_t order; /* The rank, then the position of the left symbol. */
    int32_t result;
} Candidate;

/* A linked list of symbols, and a binary heap of the merges that have been possible. */
typedef struct {
    const Merges *merges;
    int32_t *ids;
    Link *links;
    int n;
    Candidate *heap;
    size_t n_candidates, capacity;
} Word;

static const Merge *merge_at(const Word *word, int position)
{
    int next = word->links[position].next;
    if (next == word->n)
        return NULL;
    const Merge *merge = find_slot(word->merges, word->ids[position], word->ids[next]);
    return merge->rank ? merge : NULL;
}

static void propose(Word *word, int position)
{
    const Merge *merge = merge_at(word, position);
    word->links[position].result = merge ? merge->result : -1;
    if (!merge)
        return;
    Candidate candidate = {(uint64_t)merge->rank << 32 | (uint32_t)position, merge->result};
    RESERVE(word->heap, word->capacity, word->n_candidates + 1);
    size_t at = word->n_candidates++;
    for (; at > 0 && candidate.order < word->heap[(at - 1) / 2].order; at = (at - 1) / 2)
        word->heap[at] = word->heap[(at - 1) / 2];
    word->heap[at] = candidate;
}

static Candidate take_best(Word *word)
{
    Candidate *heap = word->heap, best = heap[0], last = heap[--word->n_candidates];
    size_t at = 0;
    for (size_t child; (child = 2 * at + 1) < word->n_candidates; at = child) {
        child += child + 1 < word->n_candidates && heap[child + 1].order < heap[child].order;
        if (last.order <= heap[child].order)
            break;
        heap[at] = heap[child];
    }
    heap[at] = last;
    return best;
}

static void merge_if_current(Word *word, Candidate candidate)
{
    int position = (int)(uint32_t)candidate.order;
    Link *link = &word->links[position];
    if (link->result != candidate.result)
        return;
    word->ids[position] = candidate.result;
    word->links[link->next].result = -1;
    link->next = word->links[link->next].next;
    if (link->next < word->n)
        word->links[link->next].previous = position;
    if (link->previous >= 0)
        propose(word, link->previous);
    propose(word, position);
}

/* Merges in place, and returns how many tokens that leaves. `starts`, unless it is NULL, gets the
 * symbol at which each token starts, and then n, all counted on from starts[0]. */
static int merge_symbols(const Merges *merges, int32_t *ids, int n, int *starts)
{
    Word word = {merges, ids, NEW(Link, (size_t)n), n};
    for (int i = 0; i < n; i++) {
        word.links[i] = (Link){i - 1, i + 1};
        propose(&word, i);
    }
    while (word.n_candidates)
        merge_if_current(&word, take_best(&word));
    int n_tokens = 0;
    for (int i = 0; i < n; i = word.links[i].next) {
        ids[n_tokens++] = ids[i];
        if (starts)
            starts[n_tokens] = starts[0] + word.links[i].next;
    }
    free(word.links);
    free(word.heap);
    return n_tokens;
}

/* The same for a long word, whose heap would fit in no cache. Tokens are a word's own exactly if
 * every two neighbours are their own text's. So each window starts some tokens back, and joins on
 * if the first of them comes out as before; if not, windows become twice as large. */
static int merge_in_windows(const Merges *merges, int32_t *ids, int n)
{
    int32_t *symbols = COPY(ids, (size_t)n);
    int *starts = NEW(int, (size_t)n + 1), n_tokens = 0;
    for (int64_t scale = 1; starts[n_tokens] < n;) {
        int first = (int)MAX(n_tokens - scale * OVERLAP_TOKENS, 0), first_end = starts[first + 1];
        int length = (int)MIN(starts[n_tokens] + scale * WINDOW_SYMBOLS, n) - starts[first];
        memcpy(ids + first, symbols + starts[first], (size_t)length * sizeof *ids);
        n_tokens = first + merge_symbols(merges, ids + first, length, starts + first);
        if (first && starts[first + 1] != first_end) {
            n_tokens = first;
            scale *= 2;
        }
    }
    free(symbols);
    free(starts);
    return n_tokens;
}

void merges_apply(const Merges *merges, Tokens *tokens, int start)
{
    int n = tokens->n - start;
    if (n > WINDOW_SYMBOLS)
        tokens->n = start + merge_in_windows(merges, tokens->ids + start, n);
    else if (n > 1)
        tokens->n = start + merge_symbols(merges, tokens->ids + start, n, NULL);
}
