#include "engines/data/corpus/token_pairs.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "engines/data/corpus/documents.h"
#include "engines/data/corpus/prefixes.h"
#include "engines/data/draft.h"

typedef struct {
    Documents sides[2];
    const DataOptions *options;
    char *name;
    Tallies tallies;
} Pairs;

static void drop_start(Tokens *ids, int n)
{
    memmove(ids->ids, ids->ids + n, (size_t)(ids->n - n) * sizeof *ids->ids);
    ids->n -= n;
}

/* Each reply keeps a token at least. */
static Fault split_off_prompt(Row *row)
{
    if (tokens_equal(&row->chosen, &row->rejected))
        return DROPPED_IDENTICAL;
    int shared = 0, most = MIN(row->chosen.n, row->rejected.n) - 1;
    while (shared < most && row->chosen.ids[shared] == row->rejected.ids[shared])
        shared++;
    if (!shared)
        return DROPPED_NO_SHARED_START;
    tokens_append(&row->prompt_ids, row->chosen.ids, shared);
    drop_start(&row->chosen, shared);
    drop_start(&row->rejected, shared);
    return NO_FAULT;
}

/* As for rows of text, long replies take room from the prompt first, but leave it half. */
static Status fit(const DataOptions *options, Row *row, Fate *fate, Error *err)
{
    int max_length = options->max_length, reply = MAX(row->chosen.n, row->rejected.n);
    Tokens *prompt = &row->prompt_ids;
    if (prompt->n <= prompt_limit(options) && reply <= max_length - prompt->n)
        return OK;
    if (options->overlong == OVERLONG_ERROR)
        return bad_input(err,
                         "the prompt has %d tokens and the longer reply %d, over the limit; raise "
                         "data.max_length or data.max_prompt_length, or change data.overlong",
                         prompt->n, reply);
    if (options->overlong == OVERLONG_DROP) {
        fate->dropped = DROPPED_OVERLONG;
        return OK;
    }
    int limit = MIN(prompt_limit(options), MAX(max_length - reply, CEIL_DIV(max_length, 2)));
    fate->noted[CUT_PROMPT] = prompt->n > limit;
    if (prompt->n > limit && options->overlong == OVERLONG_KEEP_END)
        drop_start(prompt, prompt->n - limit);
    prompt->n = MIN(prompt->n, limit);
    int room = max_length - prompt->n;
    fate->noted[CUT_REPLY] = reply > room;
    row->chosen.n = MIN(row->chosen.n, room);
    row->rejected.n = MIN(row->rejected.n, room);
    if (tokens_equal(&row->chosen, &row->rejected))
        *fate = (Fate){DROPPED_SAME_AFTER_CUT};
    return OK;
}

/* The row has no prompt if it is dropped. */
static Status read_pair(Pairs *pairs, int64_t document, Row *row, Error *err)
{
    TRY(documents_get(&pairs->sides[0], document, &row->chosen, err));
    TRY(documents_get(&pairs->sides[1], document, &row->rejected, err));
    Fate fate = {split_off_prompt(row)};
    if (!fate.dropped)
        TRY(fit(pairs->options, row, &fate, err));
    if (fate.dropped) {
        fate.noted[fate.dropped] = true;
        row_free(row);
    }
    for (Fault fault = 0; fault < N_FAULTS; fault++)
        if (fate.noted[fault])
            tallies_add(&pairs->tallies, fault, document + 1);
    return OK;
}

static Status read_pairs(Pairs *pairs, bool (*is_wanted)(void *), RowSink sink, RowCounts *counts,
                         Error *err)
{
    int64_t n = pairs->sides[0].n, most = pairs->options->max_rows ? pairs->options->max_rows : n;
    if (n != pairs->sides[1].n)
        return bad_input(err, "%s are not aligned: they have %" PRId64 " and %" PRId64 " documents",
                         pairs->name, n, pairs->sides[1].n);
    for (int64_t i = 0; i < n && counts->read - counts->dropped < most; i++) {
        if (!is_wanted(sink.context))
            continue;
        Row row = {0};
        Status status = read_pair(pairs, i, &row, err);
        counts->read++;
        counts->dropped += !row.prompt_ids.n;
        if (status)
            row_free(&row);
        else if (row.prompt_ids.n)
            status = sink.keep(sink.context, &row, err);
        if (status)
            return error_wrap(status, err, "%s: document %" PRId64, pairs->name, i + 1);
    }
    if (!counts->read)
        return OK;
    Text limit = describe_limit(pairs->options);
    Status status = tallies_report(&pairs->tallies, pairs->name, limit.data, counts->read,
                                   counts->read > counts->dropped, err);
    text_free(&limit);
    return status;
}

static Status map_side(Documents *out, const char *path, Error *err)
{
    char *prefix = prefix_of(path);
    Status status = documents_map(out, prefix, INT32_MAX, INT64_MAX, 0, err);
    free(prefix);
    return status;
}

Status token_pairs_load(const DataSource *source, const DataOptions *options,
                        const Tokenizer *tokenizer, bool (*is_wanted)(void *context), RowSink sink,
                        RowCounts *counts, Error *err)
{
    *counts = (RowCounts){0};
    Pairs pairs = {.options = options, .name = source_name(source), .tallies.unit = "document"};
    Status status = OK;
    if (options->kind != ROWS_PAIRS)
        status = bad_input(err, "%s hold pairs, which only dpo and reward_model read", pairs.name);
    else if (tokenizer_is_for_encoder_decoder(tokenizer))
        status = bad_input(err, "%s: pairs of tokens are not supported with an encoder-decoder",
                           pairs.name);
    for (int i = 0; i < 2 && status == OK; i++)
        status = map_side(&pairs.sides[i], i ? source->rejected : source->chosen, err);
    if (status == OK)
        status = read_pairs(&pairs, is_wanted, sink, counts, err);
    documents_free(&pairs.sides[0]);
    documents_free(&pairs.sides[1]);
    free(pairs.name);
    return status;
}
