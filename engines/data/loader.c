#include "engines/data/loader.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/memory.h"
#include "engines/text/jinja/jinja.h"

enum { MAX_LINES_NAMED = 5, MAX_ROWS = 100000000 };

typedef enum {
    DROPPED_INVALID,
    DROPPED_OVERLONG,
    DROPPED_IDENTICAL,
    DROPPED_SAME_RENDERED,
    DROPPED_SAME_AFTER_CUT,
    CUT_PROMPT,
    CUT_REPLY,
    REPEATS_PROMPT,
    ALREADY_RENDERED,
    N_FAULTS,
} Fault;

typedef struct {
    int64_t n, lines[MAX_LINES_NAMED];
} Tally;

typedef struct {
    const DataOptions *options;
    const Tokenizer *tokenizer;
    RowReader *reader;
    RowNotes notes; /* On the latest row. */
    int prompt_limit;
    Tokens leading; /* What the tokenizer puts before every prompt. */
    int64_t n_read, n_kept;
    Tally tallies[N_FAULTS];
    Error first_invalid;
} Loader;

static void tally(Loader *loader, Fault fault)
{
    Tally *entry = &loader->tallies[fault];
    if (entry->n < MAX_LINES_NAMED)
        entry->lines[entry->n] = row_reader_line(loader->reader);
    entry->n++;
}

static Status read_row(Loader *loader, Row *row, Error *err)
{
    loader->notes = (RowNotes){0};
    TRY(row_read(row, &loader->notes, loader->reader, loader->options, loader->tokenizer, err));
    if (loader->notes.repeats_prompt)
        tally(loader, REPEATS_PROMPT);
    if (loader->notes.is_rendered)
        tally(loader, ALREADY_RENDERED);
    return OK;
}

static void cut_prompt(const Loader *loader, Row *row, int limit)
{
    Tokens *ids = &row->prompt_ids;
    int n_leading = 0;
    while (n_leading < MIN(loader->leading.n, limit - 1) &&
           ids->ids[n_leading] == loader->leading.ids[n_leading])
        n_leading++;
    int n_tail = loader->options->overlong == OVERLONG_KEEP_END
                     ? limit - n_leading
                     : MIN(loader->notes.n_closing, limit - 1);
    memmove(ids->ids + limit - n_tail, ids->ids + ids->n - n_tail,
            (size_t)n_tail * sizeof *ids->ids);
    ids->n = limit;
    /* Rewards and logs must see the text that the policy saw. */
    text_free(&row->conversation);
    text_truncate(&row->prompt, 0);
    tokenizer_decode_reply(loader->tokenizer, ids->ids, ids->n, &row->prompt);
}

/* Long replies take room from the prompt first, but leave it half. False if the row is dropped. */
static bool cut_row(Loader *loader, Row *row, int longest_reply)
{
    int max_length = loader->options->max_length;
    int limit = MIN(loader->prompt_limit, MAX(max_length - longest_reply, CEIL_DIV(max_length, 2)));
    int room = max_length - MIN(row->prompt_ids.n, limit);
    row->chosen.n = MIN(row->chosen.n, room);
    row->rejected.n = MIN(row->rejected.n, room);
    if (loader->options->kind == ROWS_PAIRS && tokens_equal(&row->chosen, &row->rejected)) {
        tally(loader, DROPPED_SAME_AFTER_CUT);
        return false;
    }
    if (row->prompt_ids.n > limit) {
        cut_prompt(loader, row, limit);
        tally(loader, CUT_PROMPT);
    }
    if (longest_reply > room)
        tally(loader, CUT_REPLY);
    return true;
}

static void describe_limit(const Loader *loader, Text *out)
{
    const DataOptions *options = loader->options;
    bool own_limit = loader->prompt_limit == options->max_prompt_length;
    if (options->kind == ROWS_PAIRS)
        text_appendf(out, "data.max_length %d for prompt plus reply%s", options->max_length,
                     own_limit ? ", " : "");
    if (own_limit)
        text_appendf(out, "data.max_prompt_length %d", options->max_prompt_length);
    else if (options->kind != ROWS_PAIRS)
        text_appendf(out, "%d tokens: data.max_length %d less %d for the reply",
                     loader->prompt_limit, options->max_length, options->reply_room);
}

static Status refuse_overlong(const Loader *loader, int n_prompt, int n_reply, Error *err)
{
    Text text = {0};
    if (n_reply)
        text_appendf(&text, " and the longer reply %d", n_reply);
    text_appendf(&text, ", over the limit (");
    describe_limit(loader, &text);
    error_set(err, "the prompt has %d tokens%s); raise it or change data.overlong", n_prompt,
              text.data);
    text_free(&text);
    return row_reader_locate(loader->reader, BAD_INPUT, err);
}

static Status fit_row(Loader *loader, Row *row, bool *keep, Error *err)
{
    const DataOptions *options = loader->options;
    int n_prompt = row->prompt_ids.n, longest_reply = MAX(row->chosen.n, row->rejected.n);
    if (options->kind == ROWS_PAIRS && tokens_equal(&row->chosen, &row->rejected))
        tally(loader, loader->notes.answers_differ ? DROPPED_SAME_RENDERED : DROPPED_IDENTICAL);
    else if (n_prompt <= loader->prompt_limit && longest_reply <= options->max_length - n_prompt)
        *keep = true;
    else if (options->overlong == OVERLONG_ERROR)
        return refuse_overlong(loader, n_prompt, longest_reply, err);
    else if (options->overlong == OVERLONG_DROP)
        tally(loader, DROPPED_OVERLONG);
    else
        *keep = cut_row(loader, row, longest_reply);
    return OK;
}

static Status skip_invalid(Loader *loader, Status status, Error *err)
{
    /* A template that runs away would take its whole limit again on every row. */
    if (status != BAD_INPUT || loader->options->on_invalid != INVALID_SKIP || jinja_ran_away(err) ||
        !row_reader_can_continue(loader->reader))
        return status;
    if (loader->tallies[DROPPED_INVALID].n == 0)
        loader->first_invalid = *err;
    tally(loader, DROPPED_INVALID);
    return OK;
}

static Status read_rows(Loader *loader, RowSink sink, Error *err)
{
    TRY(tokenizer_encode_prompt(loader->tokenizer, &(Text){.data = ""}, &loader->leading, err));
    while (!loader->options->max_rows || loader->n_kept < loader->options->max_rows) {
        const json_t *json;
        Status status = row_reader_next(loader->reader, &json, err);
        if (status == OK && !json)
            break;
        if (++loader->n_read > MAX_ROWS)
            return row_reader_locate(
                loader->reader, bad_input(err, "more than the limit of %d rows", MAX_ROWS), err);
        Row row = {0};
        bool keep = false;
        if (status == OK)
            status = read_row(loader, &row, err);
        status = status ? skip_invalid(loader, status, err) : fit_row(loader, &row, &keep, err);
        if (!keep) {
            row_free(&row);
            TRY(status);
            continue;
        }
        loader->n_kept++;
        TRY(sink.keep(sink.context, &row, err));
    }
    return OK;
}

static void describe_fault(const Loader *loader, Fault fault, Text *out)
{
    static const struct {
        const char *action, *cause;
        bool names_limit;
    } WORDING[N_FAULTS] = {
        [DROPPED_INVALID] = {"skipped", "as invalid"},
        [DROPPED_OVERLONG] = {"dropped", "as too long", true},
        [DROPPED_IDENTICAL] = {"dropped", "whose replies are identical"},
        [DROPPED_SAME_RENDERED] = {"dropped", "whose replies the chat template makes identical"},
        [ALREADY_RENDERED] =
            {"found",
             "whose prompt already has chat markup, and so gets no template and no data.system"},
        [DROPPED_SAME_AFTER_CUT] = {"dropped", "whose replies differ only past the limit", true},
        [CUT_PROMPT] = {"cut the prompt of", "to the limit", true},
        [CUT_REPLY] = {"cut a reply of", "to the limit", true},
        [REPEATS_PROMPT] = {"found",
                            "whose replies both repeat the prompt, which is then read twice"},
    };
    const Tally *entry = &loader->tallies[fault];
    text_appendf(out, "%s %" PRId64 " of %" PRId64 " rows %s", WORDING[fault].action, entry->n,
                 loader->n_read, WORDING[fault].cause);
    if (WORDING[fault].names_limit) {
        text_appendf(out, " (");
        describe_limit(loader, out);
        text_appendf(out, ")");
    }
    text_appendf(out, ": line%s", entry->n > 1 ? "s" : "");
    for (int i = 0; i < MIN(entry->n, MAX_LINES_NAMED); i++)
        text_appendf(out, "%s %" PRId64, i ? "," : "", entry->lines[i]);
    text_appendf(out, "%s", entry->n > MAX_LINES_NAMED ? ", ..." : "");
    if (fault == DROPPED_INVALID)
        text_appendf(out, "; the first is %s", loader->first_invalid.message);
    if (fault == DROPPED_OVERLONG)
        text_appendf(out, "; data.overlong can cut them instead");
}

/* Warns of each fault; if no row is left, they are the error. */
static Status report(const Loader *loader, const char *path, Error *err)
{
    int64_t n_kept = loader->n_kept;
    Text causes = {0};
    for (Fault fault = 0; fault < N_FAULTS; fault++) {
        if (loader->tallies[fault].n == 0)
            continue;
        Text text = {0};
        describe_fault(loader, fault, &text);
        if (n_kept)
            log_warning("%s: %s", path, text.data);
        text_appendf(&causes, "; %s", text.data);
        text_free(&text);
    }
    Status status = n_kept
                        ? OK
                        : bad_input(err, "%s: no rows%s%s", path, loader->n_read ? " are left" : "",
                                    causes.length ? causes.data : "");
    text_free(&causes);
    return status;
}

Status rows_load(RowReader *reader, const char *name, const DataOptions *options,
                 const Tokenizer *tokenizer, RowSink sink, RowCounts *counts, Error *err)
{
    int room = options->max_length - (options->kind == ROWS_PAIRS ? 1 : options->reply_room);
    if (room < 1)
        return bad_input(
            err, "a length limit of %d tokens leaves no room for a prompt beside %d for the reply",
            options->max_length, options->max_length - room);
    Loader loader = {.options = options,
                     .tokenizer = tokenizer,
                     .reader = reader,
                     .prompt_limit =
                         options->max_prompt_length ? MIN(options->max_prompt_length, room) : room};
    Status status = read_rows(&loader, sink, err);
    if (status == OK)
        status = report(&loader, name, err);
    *counts = (RowCounts){loader.n_read, loader.n_read - loader.n_kept};
    tokens_free(&loader.leading);
    return status;
}
