#include "engines/data/labelled.h"

#include <string.h>

#include "base/memory.h"

int segments_framing(const Tokenizer *tokenizer, bool is_pair)
{
    const PairLayout *pair = tokenizer_pair_layout(tokenizer);
    return is_pair ? pair->leading.n + pair->middle.n + pair->trailing.n
                   : tokenizer_leading_ids(tokenizer)->n + tokenizer_trailing_ids(tokenizer)->n;
}

static void append(Tokens *out, const Tokens *more)
{
    tokens_append(out, more->ids, more->n);
}

int segments_join(const Segments *segments, const Tokenizer *tokenizer, Tokens *out)
{
    if (!segments->is_pair) {
        append(out, tokenizer_leading_ids(tokenizer));
        append(out, &segments->first);
        append(out, tokenizer_trailing_ids(tokenizer));
        return 0;
    }
    const PairLayout *pair = tokenizer_pair_layout(tokenizer);
    append(out, &pair->leading);
    append(out, &segments->first);
    int second = pair->second_from < 0 ? 0 : out->n + pair->second_from;
    append(out, &pair->middle);
    append(out, &segments->second);
    append(out, &pair->trailing);
    return second < out->n ? second : 0;
}

void segments_free(Segments *segments)
{
    tokens_free(&segments->first);
    tokens_free(&segments->second);
}

/* How many columns a table without a header has, up to four; 0 for any other file. */
static int unnamed_columns(const RowReader *reader)
{
    static const char *const NUMBERS[] = {"0", "1", "2", "3"};
    int n = 0;
    while (n < (int)LENGTH(NUMBERS) && row_reader_lacks_header(reader) &&
           row_reader_field(reader, NUMBERS[n]))
        n++;
    return n;
}

void labelled_find_texts(const RowReader *reader, const FieldNames *names, Field *first,
                         Field *second)
{
    static const char *const PAIRS[][2] = {{"text", "text_pair"},     {"sentence1", "sentence2"},
                                           {"premise", "hypothesis"}, {"question1", "question2"},
                                           {"question", "sentence"},  {"question", "passage"},
                                           {"text1", "text2"},        {"text_a", "text_b"}};
    static const char *const USUAL[] = {"text", "sentence", "content", "review", NULL};
    *first = field_find(reader, names->text, USUAL);
    *second = names->pair ? field_at(reader, names->pair) : (Field){0};
    for (size_t i = 0; i < LENGTH(PAIRS) && !names->text && !second->name; i++) {
        if (field_at(reader, PAIRS[i][0]).value && field_at(reader, PAIRS[i][1]).value) {
            *first = field_at(reader, PAIRS[i][0]);
            *second = field_at(reader, PAIRS[i][1]);
        }
    }
    if (!names->text && !names->label && unnamed_columns(reader) == 2)
        *first = field_at(reader, "0");
}

Status segments_encode(Segments *out, const RowReader *reader, const Tokenizer *tokenizer,
                       const Text *text, Field second, Error *err)
{
    *out = (Segments){.is_pair = !field_is_blank(second)};
    TRY(row_reader_locate(reader, tokenizer_encode(tokenizer, text, false, &out->first, err), err));
    if (!out->is_pair)
        return OK;
    if (!tokenizer_pair_layout(tokenizer))
        return refuse_row(reader, err,
                          "the row has two texts, and the tokenizer has no template for a pair; "
                          "join them, as data.prompt_template can");
    Text other = {0};
    Status status = field_append(reader, second, &other, err);
    if (status == OK)
        status = row_reader_locate(
            reader, tokenizer_encode(tokenizer, &other, false, &out->second, err), err);
    text_free(&other);
    return status;
}

static void cut_to(Tokens *ids, int length, bool keeps_end)
{
    if (keeps_end && length < ids->n)
        memmove(ids->ids, ids->ids + ids->n - length, (size_t)length * sizeof *ids->ids);
    ids->n = MIN(ids->n, length);
}

/* The longer text loses first, as in the `tokenizers` library. */
static void cut_segments(Segments *segments, int room, bool keeps_end)
{
    bool first_is_longer = segments->first.n > segments->second.n;
    Tokens *longer = first_is_longer ? &segments->first : &segments->second;
    Tokens *shorter = first_is_longer ? &segments->second : &segments->first;
    cut_to(shorter, room / 2, keeps_end);
    cut_to(longer, room - shorter->n, keeps_end);
}

static Status fit(Segments *segments, const RowReader *reader, const DataOptions *options,
                  int framing, Fate *fate, Error *err)
{
    int length = segments->first.n + segments->second.n + framing;
    int room = options->max_length - framing;
    if (length <= options->max_length)
        return OK;
    if (options->overlong == OVERLONG_ERROR)
        return refuse_row(reader, err,
                          "the row has %d tokens, over the limit (data.max_length %d); raise it or "
                          "change data.overlong",
                          length, options->max_length);
    if (options->overlong == OVERLONG_DROP) {
        fate->dropped = DROPPED_OVERLONG;
    } else if (room < 1 + segments->is_pair) {
        fate->dropped = DROPPED_TEXT_LOST;
    } else {
        cut_segments(segments, room, options->overlong == OVERLONG_KEEP_END);
        fate->noted[CUT_TEXT] = true;
    }
    return OK;
}

static Status read_texts(const RowReader *reader, const DataOptions *options, Text *text,
                         Field *second, Error *err)
{
    Field first;
    const char *template = options->format.prompt_template;
    labelled_find_texts(reader, &options->fields, &first, second);
    if (options->fields.pair && !second->value)
        return field_missing(reader, second->name, "pair", err);
    if (template && !options->fields.pair)
        *second = (Field){0};
    if (template)
        return prompt_template_fill(template, reader, text, err);
    return first.value ? field_append(reader, first, text, err)
                       : field_missing(reader, first.name, "text", err);
}

/* A table's cell may hold a list as JSON. */
static Status read_label(const RowReader *reader, const DataOptions *options, json_t **out,
                         Error *err)
{
    static const char *const USUAL[] = {"label", "labels", "class", "target", "score", NULL};
    const FieldNames *names = &options->fields;
    bool is_second = !names->label && !names->text && unnamed_columns(reader) == 2;
    Field label = field_find(reader, is_second ? "1" : names->label, USUAL);
    if (!label.value)
        return field_missing(reader, label.name, "label", err);
    if (field_is_blank(label))
        return refuse_row(reader, err, "field \"%s\" is empty, and every row needs a label",
                          label.name);
    *out = json_as_list(label.value);
    if (*out)
        return OK;
    if (slice_starts_with(field_text(label), slice_from("['")))
        return refuse_row(reader, err, "field \"%s\" must be a list in JSON, with double quotes",
                          label.name);
    *out = json_incref(label.value);
    return OK;
}

static Status read_input(const RowReader *reader, const DataOptions *options,
                         const Tokenizer *tokenizer, Row *row, Fate *fate, Error *err)
{
    Field second;
    Segments segments;
    TRY(read_texts(reader, options, &row->prompt, &second, err));
    Status status = segments_encode(&segments, reader, tokenizer, &row->prompt, second, err);
    if (status == OK && !segments.first.n)
        fate->dropped = DROPPED_NO_TEXT;
    else if (status == OK)
        status = fit(&segments, reader, options, segments_framing(tokenizer, segments.is_pair),
                     fate, err);
    if (status == OK)
        row->second_segment = segments_join(&segments, tokenizer, &row->prompt_ids);
    segments_free(&segments);
    return status;
}

Status labelled_read(const RowReader *reader, const DataOptions *options,
                     const Tokenizer *tokenizer, Row *row, Fate *fate, Error *err)
{
    json_t *label = NULL;
    TRY(read_input(reader, options, tokenizer, row, fate, err));
    TRY(read_label(reader, options, &label, err));
    row->label = json_serialized(label);
    row->label_is_json = true;
    Status status = label_set_admit(options->labels, label, row_reader_where(reader), err);
    json_decref(label);
    return status;
}
