#include "engines/data/loader.h"

#include <stdlib.h>

#include "base/memory.h"
#include "engines/data/draft.h"
#include "engines/data/labelled.h"
#include "engines/text/jinja/jinja.h"

enum { MAX_ROWS = 100000000 };

typedef struct {
    const DataOptions *options;
    const Tokenizer *tokenizer;
    RowReader *reader;
    Tallies tallies;
    int64_t n_kept;
    /* What the latest object gives. It is held back, since a later part of it may be invalid. */
    Row *rows;
    size_t n_rows, capacity;
    Fate fate;
} Loader;

static void add_row(Loader *loader, Row *row)
{
    RESERVE(loader->rows, loader->capacity, loader->n_rows + 1);
    loader->rows[loader->n_rows++] = *row;
    *row = (Row){0};
}

/* Makes a row from the shape's conversation, or else from those of its replies. */
static Status draft_row(Loader *loader, const Shape *shape, int better, int worse, Error *err)
{
    const DataOptions *options = loader->options;
    Draft draft = {loader->reader, options, {&options->format, loader->tokenizer}};
    Status status = prompt_read_settings(&draft.prompt, loader->reader, err);
    if (status == OK && shape->whole.value) {
        status = draft_encode_conversation(&draft, shape->whole.value, err);
    } else if (status == OK) {
        Exchange exchange = shape_exchange(shape, better, worse);
        status = draft_encode_exchange(&draft, &exchange, shape->is_separate, err);
        exchange_free(&exchange);
    }
    if (status == OK && !draft.fate.dropped)
        status = draft_fit(&draft, err);
    if (draft.fate.dropped) {
        loader->fate.dropped = draft.fate.dropped;
    } else if (status == OK) {
        add_row(loader, &draft.row);
        for (Fault fault = 0; fault < N_FAULTS; fault++)
            loader->fate.noted[fault] |= draft.fate.noted[fault];
    }
    row_free(&draft.row);
    prompt_free(&draft.prompt);
    return status;
}

/* Each window starts with the token before its first trained one, after BOS if there is room. */
static void add_windows(Loader *loader, const Tokens *ids)
{
    const Tokens *leading = tokenizer_leading_ids(loader->tokenizer);
    int max_length = loader->options->max_length;
    int n_leading = leading->n + 1 < max_length ? leading->n : 0;
    for (int at = MAX(n_leading, 1); at < ids->n;) {
        Row row = {0};
        tokens_append(&row.prompt_ids, ids->ids, n_leading);
        if (at > n_leading)
            tokens_push(&row.prompt_ids, ids->ids[at - 1]);
        tokenizer_decode_all(loader->tokenizer, row.prompt_ids.ids, row.prompt_ids.n, &row.prompt);
        tokens_append(&row.chosen, ids->ids + at, MIN(ids->n - at, max_length - row.prompt_ids.n));
        at += row.chosen.n;
        add_row(loader, &row);
    }
    loader->fate.noted[SPLIT_TEXT] = loader->n_rows > 1;
}

static Status read_text(Loader *loader, Slice words, Error *err)
{
    if (tokenizer_is_for_encoder_decoder(loader->tokenizer))
        return refuse_row(loader->reader, err,
                          "an encoder-decoder needs a prompt and a completion, and this row is one "
                          "text; the algorithm pretrain learns from such");
    Text text = text_from(words.bytes, words.length);
    Tokens ids = {0};
    Status status = tokenizer_encode_prompt(loader->tokenizer, &text, &ids, err);
    if (!ids.n || ids.ids[ids.n - 1] != loader->options->eos)
        tokens_push(&ids, loader->options->eos);
    if (status == OK && slice_trimmed(words).length)
        add_windows(loader, &ids);
    if (!loader->n_rows)
        loader->fate.dropped = DROPPED_NO_ANSWER;
    tokens_free(&ids);
    text_free(&text);
    return row_reader_locate(loader->reader, status, err);
}

static Status read_example(Loader *loader, const Shape *shape, Error *err)
{
    int n = shape->n_replies;
    if (json_is_string(shape->whole.value))
        return read_text(loader, field_text(shape->whole), err);
    if (shape->is_unwanted)
        loader->fate.dropped = DROPPED_UNWANTED;
    else if (n > 1 && shape->replies[0].score == shape->replies[n - 1].score)
        loader->fate.dropped = DROPPED_TIE;
    return loader->fate.dropped ? OK : draft_row(loader, shape, 0, -1, err);
}

static Status read_pairs(Loader *loader, const Shape *shape, Error *err)
{
    double margin;
    TRY(row_read_margin(loader->reader, loader->options, &margin, err));
    for (int better = 0; better < shape->n_replies; better++) {
        for (int worse = better + 1; worse < shape->n_replies; worse++) {
            if (shape->replies[better].score > shape->replies[worse].score)
                TRY(draft_row(loader, shape, better, worse, err));
            else if (!loader->fate.dropped)
                loader->fate.dropped = DROPPED_TIE;
        }
    }
    for (size_t i = 0; i < loader->n_rows; i++)
        loader->rows[i].margin = margin;
    return OK;
}

static Status read_prompt(Loader *loader, const Shape *shape, const json_t *object, Error *err)
{
    TRY(draft_row(loader, shape, 0, -1, err));
    if (!loader->n_rows)
        return OK;
    loader->rows[0].extra = row_other_fields(object, shape->taken);
    return row_read_label(loader->reader, loader->options, &loader->rows[0], err);
}

static Status read_labelled(Loader *loader, Error *err)
{
    Row row = {0};
    Status status =
        labelled_read(loader->reader, loader->options, loader->tokenizer, &row, &loader->fate, err);
    if (status == OK && !loader->fate.dropped)
        add_row(loader, &row);
    row_free(&row);
    return status;
}

static Status read_object(Loader *loader, const json_t *object, Error *err)
{
    const DataOptions *options = loader->options;
    if (options->kind == ROWS_LABELLED)
        return read_labelled(loader, err);
    Shape shape = {0};
    Status status = shape_read(&shape, loader->reader, options->kind, &options->fields,
                               options->format.prompt_template, loader->tokenizer, err);
    if (status == OK)
        status = options->kind == ROWS_PAIRS      ? read_pairs(loader, &shape, err)
                 : options->kind == ROWS_EXAMPLES ? read_example(loader, &shape, err)
                                                  : read_prompt(loader, &shape, object, err);
    shape_free(&shape);
    return status;
}

static void discard_rows(Loader *loader)
{
    while (loader->n_rows)
        row_free(&loader->rows[--loader->n_rows]);
    loader->fate = (Fate){0};
}

static Status skip_invalid(Loader *loader, Status status, Error *err)
{
    discard_rows(loader);
    /* A template that runs away would take its whole limit again on every row. */
    if (status != BAD_INPUT || loader->options->on_invalid != INVALID_SKIP || jinja_ran_away(err) ||
        !row_reader_can_continue(loader->reader))
        return status;
    if (loader->tallies.of[DROPPED_INVALID].n == 0)
        loader->tallies.first_invalid = *err;
    loader->fate.dropped = DROPPED_INVALID;
    return OK;
}

static bool wants_more(const Loader *loader)
{
    return !loader->options->max_rows || loader->n_kept < loader->options->max_rows;
}

static Status hand_over(Loader *loader, RowSink sink, Error *err)
{
    Fate *fate = &loader->fate;
    if (fate->dropped)
        fate->noted[loader->n_rows ? LOST_PAIRS : fate->dropped] = true;
    for (Fault fault = 0; fault < N_FAULTS; fault++)
        if (fate->noted[fault])
            tallies_add(&loader->tallies, fault, row_reader_line(loader->reader));
    Status status = OK;
    for (size_t i = 0; status == OK && i < loader->n_rows && wants_more(loader); i++) {
        status = sink.keep(sink.context, &loader->rows[i], err);
        loader->rows[i] = (Row){0};
        loader->n_kept++;
    }
    discard_rows(loader);
    return status;
}

static Status read_objects(Loader *loader, RowSink sink, RowCounts *counts, Error *err)
{
    while (wants_more(loader)) {
        const json_t *object;
        Status status = row_reader_next(loader->reader, &object, err);
        if (status == OK && !object)
            break;
        if (++counts->read > MAX_ROWS)
            return refuse_row(loader->reader, err, "more than the limit of %d rows", MAX_ROWS);
        if (status == OK)
            status = read_object(loader, object, err);
        if (status)
            TRY(skip_invalid(loader, status, err));
        counts->dropped += !loader->n_rows;
        TRY(hand_over(loader, sink, err));
    }
    return OK;
}

Status rows_load(RowReader *reader, const char *name, const DataOptions *options,
                 const Tokenizer *tokenizer, RowSink sink, RowCounts *counts, Error *err)
{
    *counts = (RowCounts){0};
    if (prompt_limit(options) < 1)
        return bad_input(
            err, "a length limit of %d tokens leaves no room for a prompt beside %d for the reply",
            options->max_length, options->max_length - prompt_limit(options));
    Loader loader = {options, tokenizer, reader, .tallies.unit = row_reader_unit(reader)};
    Status status = read_objects(&loader, sink, counts, err);
    Text limit = describe_limit(options);
    if (status == OK)
        status =
            tallies_report(&loader.tallies, name, limit.data, counts->read, loader.n_kept, err);
    text_free(&limit);
    free(loader.rows);
    return status;
}
