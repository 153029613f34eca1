#include "engines/data/corpus/reel.h"

#include <math.h>
#include <stdlib.h>

#include "base/memory.h"
#include "base/random.h"

enum { DOCUMENTS_PER_MARK = 32, SHORTEST_WINDOW = 2 };
enum { ORDER_OF_DOCUMENTS, ORDER_OF_WINDOWS };

/* A Feistel network over a power of two, applied until the result is below n (Black and Rogaway
 * 2002). It needs no table, however many documents there are. */
int64_t shuffled_place(uint64_t key, int64_t place, int64_t n)
{
    int bits = n <= 64 ? 6 : 64 - __builtin_clzll((uint64_t)n - 1), low_bits = bits / 2;
    uint64_t low_mask = (1ULL << low_bits) - 1, high_mask = (1ULL << (bits - low_bits)) - 1;
    uint64_t low = (uint64_t)place & low_mask, high = (uint64_t)place >> low_bits;
    uint64_t rounds = bits < 20 ? 12 : 4; /* Short halves need more to mix evenly. */
    do {
        for (uint64_t round = 0; round < rounds; round += 2) {
            low ^= random_bits(key, high * rounds + round) & low_mask;
            high ^= random_bits(key, low * rounds + round + 1) & high_mask;
        }
        place = (int64_t)(high << low_bits | low);
    } while (place >= n);
    return place;
}

/* Where a share starts among n things. Halves round to even. */
static int64_t share_start(const Holdout *holdout, int share, int64_t n)
{
    double total = 0, before = 0;
    for (int i = 0; i < N_SHARES; i++)
        total += (double)holdout->sizes[i] / 1e6;
    if (total == 0)
        return share == SHARE_TRAIN ? 0 : n;
    for (int i = 0; i < share; i++)
        before += (double)holdout->sizes[i] / 1e6 / total;
    return MIN((int64_t)nearbyint(before * (double)n), n);
}

/* The first document that starts at the token or after it. */
static int64_t document_from(const Documents *documents, int64_t token)
{
    int64_t low = 0, high = documents->n;
    while (low < high) {
        int64_t middle = low + (high - low) / 2;
        if (documents_start(documents, middle) < token)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static void take_share(Reel *reel, const Holdout *holdout, DataShare share)
{
    const Documents *all = reel->documents;
    int64_t cuts[N_SHARES + 1];
    for (int i = 0; i <= N_SHARES; i++)
        cuts[i] = documents_start(all, share_start(holdout, i, all->n));
    if (holdout->sizes[SHARE_EVAL] && (cuts[0] == cuts[1] || cuts[1] == cuts[2]))
        for (int i = 0; i <= N_SHARES; i++)
            cuts[i] = share_start(holdout, i, documents_start(all, all->n));
    reel->first_token = cuts[share];
    reel->n_tokens = cuts[share + 1] - cuts[share];
    if (!reel->n_tokens)
        return;
    reel->first_document = document_from(all, cuts[share] + 1) - 1;
    reel->n_documents = document_from(all, cuts[share + 1]) - reel->first_document;
}

static uint64_t order_key(const Reel *reel, int64_t epoch, int order)
{
    return random_bits(random_bits(reel->key, (uint64_t)epoch), (uint64_t)order);
}

/* A document's tokens, as far as they are in the share. */
typedef struct {
    int64_t first, n;
} Extent;

static int64_t document_at(const Reel *reel, uint64_t key, int64_t turn)
{
    bool is_moved = reel->shuffles && !reel->cutting.within_documents;
    return reel->first_document + (is_moved ? shuffled_place(key, turn, reel->n_documents) : turn);
}

static Extent extent_of(const Reel *reel, int64_t document)
{
    int64_t start = documents_start(reel->documents, document);
    int64_t end = documents_start(reel->documents, document + 1);
    start = MAX(start, reel->first_token);
    return (Extent){start, MIN(end, reel->first_token + reel->n_tokens) - start};
}

static Extent extent_at(const Reel *reel, uint64_t key, int64_t turn)
{
    return extent_of(reel, document_at(reel, key, turn));
}

static int64_t windows_in(const Cutting *cutting, int64_t n_tokens, bool keeps_rest)
{
    int least = keeps_rest ? SHORTEST_WINDOW : cutting->length;
    return n_tokens < least ? 0 : (n_tokens - least) / cutting->stride + 1;
}

/* What the marks count: windows if each document has its own, and else tokens. */
static int64_t units_in(const Reel *reel, Extent extent)
{
    return reel->cutting.within_documents ? windows_in(&reel->cutting, extent.n, true) : extent.n;
}

/* Notes the units before every few documents of the epoch's order. Returns the total. */
static int64_t mark_epoch(Reel *reel, int64_t epoch)
{
    uint64_t key = order_key(reel, epoch, ORDER_OF_DOCUMENTS);
    int64_t total = 0;
    for (int64_t turn = 0; turn < reel->n_documents; turn += DOCUMENTS_PER_MARK) {
        int64_t documents[DOCUMENTS_PER_MARK],
            n = MIN(DOCUMENTS_PER_MARK, reel->n_documents - turn);
        reel->marks[turn / DOCUMENTS_PER_MARK] = total;
        for (int i = 0; i < n; i++) /* All first, so that the index's cache misses overlap. */
            documents[i] = document_at(reel, key, turn + i);
        for (int i = 0; i < n; i++)
            total += units_in(reel, extent_of(reel, documents[i]));
    }
    reel->marked_epoch = epoch;
    return total;
}

Reel reel_create(const Documents *documents, const Holdout *holdout, DataShare share,
                 Cutting cutting, const uint64_t *key)
{
    Reel reel = {documents, cutting, .shuffles = key, .key = key ? *key : 0, .marked_epoch = -1};
    take_share(&reel, holdout, share);
    reel.marks = NEW(int64_t, (size_t)CEIL_DIV(reel.n_documents, DOCUMENTS_PER_MARK));
    reel.n_windows = cutting.within_documents
                         ? mark_epoch(&reel, 0)
                         : windows_in(&cutting, reel.n_tokens, cutting.keeps_rest);
    return reel;
}

void reel_destroy(Reel *reel)
{
    free(reel->marks);
}

/* The turn of the document that holds the unit, which becomes its place there. */
static int64_t find_unit(const Reel *reel, uint64_t key, int64_t *unit)
{
    int64_t low = 0, high = CEIL_DIV(reel->n_documents, DOCUMENTS_PER_MARK);
    while (high - low > 1) {
        int64_t middle = low + (high - low) / 2;
        *(reel->marks[middle] <= *unit ? &low : &high) = middle;
    }
    *unit -= reel->marks[low];
    int64_t turn = low * DOCUMENTS_PER_MARK;
    for (int64_t n; *unit >= (n = units_in(reel, extent_at(reel, key, turn))); turn++)
        *unit -= n;
    return turn;
}

Status reel_read(Reel *reel, int64_t place, Tokens *ids, Tokens *starts, Error *err)
{
    const Cutting *cutting = &reel->cutting;
    int64_t epoch = reel->shuffles ? place / reel->n_windows : 0, window = place % reel->n_windows;
    if (reel->shuffles)
        window = shuffled_place(order_key(reel, epoch, ORDER_OF_WINDOWS), window, reel->n_windows);
    if (!cutting->within_documents && reel->marked_epoch != epoch)
        mark_epoch(reel, epoch);

    uint64_t key = order_key(reel, epoch, ORDER_OF_DOCUMENTS);
    int64_t skipped = cutting->within_documents ? window : window * cutting->stride;
    int64_t turn = find_unit(reel, key, &skipped);
    int64_t end = cutting->within_documents ? turn + 1 : reel->n_documents;
    skipped *= cutting->within_documents ? cutting->stride : 1;
    for (; turn < end && ids->n < cutting->length; turn++, skipped = 0) {
        Extent extent = extent_at(reel, key, turn);
        if (ids->n && extent.n)
            tokens_push(starts, ids->n);
        TRY(documents_read(reel->documents, extent.first + skipped,
                           (int)MIN(extent.n - skipped, cutting->length - ids->n), ids, err));
    }
    return OK;
}
