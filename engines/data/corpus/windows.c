#include "engines/data/corpus/windows.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/memory.h"
#include "base/random.h"
#include "engines/data/apportion.h"
#include "engines/data/corpus/mixture.h"
#include "engines/data/corpus/reel.h"
#include "engines/store/listing.h"

typedef struct {
    Reel reel;
    int source;
    double weight;
    int64_t n_rows; /* In an epoch, or that are evaluated. */
} Strand;

struct Windows {
    WindowRequest request;
    Strand *strands;
    size_t n_strands, capacity;
    Mixture mixture;
    pthread_mutex_t lock; /* Reading moves the mixture and the reels on. */
};

static Cutting cutting_for(const WindowRequest *request)
{
    return (Cutting){.length = request->length + (request->kind == NEXT_TOKENS),
                     .stride = request->length,
                     .within_documents = request->kind == DOCUMENT_PIECES,
                     .keeps_rest = request->is_held_out};
}

/* A file of a folder may be too small without harm, but not what was given a weight. */
static Status note_too_small(const WindowRequest *request, const CorpusSource *source,
                             const Shard *shard, const Reel *reel, Error *err)
{
    const char *prefix = shard->documents.file.prefix;
    if (request->is_held_out)
        return OK;
    error_set(err, "%s has %" PRId64 " tokens to train on, too few for one sample%s",
              prefix ? prefix : source->name, reel->n_tokens,
              reel->n_tokens > 2 && !reel->cutting.within_documents ? "; lower data.max_length"
                                                                    : "");
    if (source->n_shards == 1 || shard->weight > 0)
        return BAD_INPUT;
    log_warning("%s", err->message);
    return OK;
}

static Status add_strands(Windows *windows, int index, Error *err)
{
    const WindowRequest *request = &windows->request;
    const CorpusSource *source = &request->corpus->sources[index];
    size_t first = windows->n_strands;
    double total = 0, n_rows = 0;
    for (const Shard *shard = source->shards; shard < source->shards + source->n_shards; shard++) {
        uint64_t key = random_key(request->seed, STREAM_DATA_ORDER, (int64_t)windows->n_strands);
        Reel reel = reel_create(&shard->documents, &request->holdout, request->share,
                                cutting_for(request), request->shuffle ? &key : NULL);
        if (!reel.n_windows) {
            reel_destroy(&reel);
            TRY(note_too_small(request, source, shard, &reel, err));
            continue;
        }
        double weight = shard->weight > 0 ? shard->weight : (double)reel.n_windows;
        RESERVE(windows->strands, windows->capacity, windows->n_strands + 1);
        windows->strands[windows->n_strands++] = (Strand){reel, index, weight, reel.n_windows};
        total += weight;
        n_rows += (double)reel.n_windows;
    }
    if (windows->n_strands == first && !request->is_held_out)
        return bad_input(err, "%s has no file with enough tokens for one sample", source->name);
    /* Weights that need no scaling keep their bits, which decide Megatron's order at a tie. */
    for (size_t i = first; i < windows->n_strands && request->corpus->n > 1; i++)
        windows->strands[i].weight =
            windows->strands[i].weight / total * (source->weight > 0 ? source->weight : n_rows);
    return OK;
}

static int64_t count_rows(const Windows *windows)
{
    int64_t total = 0;
    for (size_t i = 0; i < windows->n_strands; i++)
        total += windows->strands[i].n_rows;
    return total;
}

static void trim(Windows *windows, int limit)
{
    Claim *claims = NEW(Claim, windows->n_strands);
    for (size_t i = 0; i < windows->n_strands; i++)
        claims[i] = (Claim){windows->strands[i].weight, windows->strands[i].n_rows};
    apportion(claims, (int)windows->n_strands, limit);
    for (size_t i = 0; i < windows->n_strands; i++)
        windows->strands[i].n_rows = claims[i].granted;
    free(claims);
}

static Status read_window(Windows *windows, int index, Tokens *ids, Tokens *starts, Error *err)
{
    Strand *strand = windows->strands;
    int64_t place = index;
    pthread_mutex_lock(&windows->lock);
    if (windows->request.is_held_out)
        for (; place >= strand->n_rows; strand++)
            place -= strand->n_rows;
    else
        strand += mixture_pick(&windows->mixture, index, &place);
    Status status = reel_read(&strand->reel, place, ids, starts, err);
    pthread_mutex_unlock(&windows->lock);
    return status;
}

static Status make_row(void *state, int index, Row *out, Error *err)
{
    Windows *windows = state;
    const WindowRequest *request = &windows->request;
    Tokens ids = {0};
    *out = (Row){0};
    Status status = read_window(windows, index, &ids, &out->documents, err);
    if (status == OK && request->kind == CORRUPTED_SPANS) {
        uint64_t key = random_key(request->seed, STREAM_NOISE, request->is_held_out);
        corrupt_spans(request->corruption, &ids, random_bits(key, (uint64_t)index),
                      &out->prompt_ids, &out->chosen);
        tokens_free(&out->documents);
    } else if (status == OK) {
        int n_prompt = request->kind == NEXT_TOKENS ? 1 : ids.n;
        tokens_append(&out->prompt_ids, ids.ids, n_prompt);
        tokens_append(&out->chosen, ids.ids + n_prompt, ids.n - n_prompt);
    }
    tokens_free(&ids);
    if (status)
        row_free(out);
    return status;
}

static void describe(Windows *windows, Dataset *data)
{
    const Corpus *corpus = windows->request.corpus;
    data->maker = (RowMaker){windows, make_row, windows->request.length};
    data->parts = NEW(DataPart, corpus->n);
    data->n_parts = corpus->n;
    for (size_t i = 0; i < windows->n_strands; i++)
        data->parts[windows->strands[i].source].n += (int)windows->strands[i].n_rows;
    for (int i = 0; i < corpus->n; i++) {
        const CorpusSource *source = &corpus->sources[i];
        DataPart *part = &data->parts[i];
        part->name = string_copy(source->name);
        for (int k = 0; k < source->files.n; k++)
            names_add(&part->files, source->files.items[k]);
        for (int k = 0; k < source->n_shards; k++) {
            const Documents *documents = &source->shards[k].documents;
            part->counts.read += documents->n + documents->n_dropped;
            part->counts.dropped += documents->n_dropped;
        }
        part->first = data->n;
        data->n += part->n;
        data->counts.read += part->counts.read;
        data->counts.dropped += part->counts.dropped;
    }
}

Status windows_create(Windows **out, Dataset *data, const WindowRequest *request, Error *err)
{
    Windows *windows = *out = NEW(Windows, 1);
    *data = (Dataset){0};
    windows->request = *request;
    pthread_mutex_init(&windows->lock, NULL);
    for (int i = 0; i < request->corpus->n; i++)
        TRY(add_strands(windows, i, err));
    if (!windows->n_strands)
        return bad_input(err, "too few tokens are held out to evaluate on; %s",
                         request->share == SHARE_EVAL ? "raise data.split's second share"
                                                      : "give data.eval more text");
    if (request->max_rows && count_rows(windows) > request->max_rows)
        trim(windows, request->max_rows);
    if (count_rows(windows) > MAX_WINDOWS)
        return bad_input(err,
                         "the corpus makes more than the limit of %d samples; raise "
                         "data.max_length, or leave a share out with data.split",
                         MAX_WINDOWS);
    double *weights = NEW(double, windows->n_strands);
    for (size_t i = 0; i < windows->n_strands; i++)
        weights[i] = windows->strands[i].weight;
    windows->mixture = mixture_create(weights, (int)windows->n_strands);
    free(weights);
    describe(windows, data);
    return OK;
}

WindowCounts windows_counts(const Windows *windows, int source)
{
    WindowCounts counts = {0};
    double n_rows = (double)count_rows(windows);
    for (size_t i = 0; i < windows->n_strands; i++) {
        const Strand *strand = &windows->strands[i];
        if (strand->source != source)
            continue;
        counts.documents += strand->reel.n_documents;
        counts.tokens += strand->reel.n_tokens;
        counts.weight += windows->request.is_held_out ? (double)strand->n_rows / n_rows
                                                      : windows->mixture.shares[i];
    }
    return counts;
}

void windows_destroy(Windows *windows)
{
    if (!windows)
        return;
    for (size_t i = 0; i < windows->n_strands; i++)
        reel_destroy(&windows->strands[i].reel);
    free(windows->strands);
    mixture_destroy(&windows->mixture);
    pthread_mutex_destroy(&windows->lock);
    free(windows);
}
