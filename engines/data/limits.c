/* Fits a row to the length limits. */
#include <string.h>

#include "base/memory.h"
#include "engines/data/draft.h"

/* The prompt's tokens before and after the words of its last question. */
typedef struct {
    int n_leading; /* Those that the tokenizer puts before every prompt. */
    int n_opening, n_closing;
} Margins;

int prompt_limit(const DataOptions *options)
{
    int room = options->max_length - (options->kind == ROWS_PROMPTS ? options->reply_room : 1);
    return options->max_prompt_length ? MIN(options->max_prompt_length, room) : room;
}

Text describe_limit(const DataOptions *options)
{
    Text out = {0};
    if (options->kind == ROWS_LABELLED) {
        text_appendf(&out, "data.max_length %d", options->max_length);
        return out;
    }
    bool own_limit = prompt_limit(options) == options->max_prompt_length;
    if (options->kind != ROWS_PROMPTS)
        text_appendf(&out, "data.max_length %d for prompt plus reply%s", options->max_length,
                     own_limit ? ", " : "");
    if (own_limit)
        text_appendf(&out, "data.max_prompt_length %d", options->max_prompt_length);
    else if (options->kind == ROWS_PROMPTS)
        text_appendf(&out, "%d tokens: data.max_length %d less %d for the reply",
                     prompt_limit(options), options->max_length, options->reply_room);
    return out;
}

static Status refuse_overlong(const Draft *draft, int n_reply, Error *err)
{
    Text reply = text_from("", 0), limit = describe_limit(draft->options);
    if (n_reply)
        text_appendf(&reply, " and the %s %d", draft->row.rejected.n ? "longer reply" : "rest",
                     n_reply);
    error_set(err,
              "the prompt has %d tokens%s, over the limit (%s); raise it or change data.overlong",
              draft->row.prompt_ids.n, reply.data, limit.data);
    text_free(&reply);
    text_free(&limit);
    return row_reader_locate(draft->reader, BAD_INPUT, err);
}

static Status count_tokens(const Tokenizer *tokenizer, Slice text, int *n, Error *err)
{
    Tokens ids = {0};
    Text copy = text_from(text.length ? text.bytes : "", text.length);
    Status status = tokenizer_encode(tokenizer, &copy, false, &ids, err);
    *n = ids.n;
    text_free(&copy);
    tokens_free(&ids);
    return status;
}

static Status measure_margins(const Draft *draft, int limit, Margins *out, Error *err)
{
    const Tokenizer *tokenizer = draft->prompt.tokenizer;
    const Tokens *ids = &draft->row.prompt_ids, *leading = tokenizer_leading_ids(tokenizer);
    while (out->n_leading < MIN(leading->n, limit - 1) &&
           ids->ids[out->n_leading] == leading->ids[out->n_leading])
        out->n_leading++;
    Frame frame = prompt_frame_question(&draft->prompt);
    Status status = count_tokens(tokenizer, frame.before, &out->n_opening, err);
    if (status == OK)
        status = count_tokens(tokenizer, frame.after, &out->n_closing, err);
    out->n_opening += draft->row.is_chat ? 0 : out->n_leading;
    if (tokenizer_is_for_encoder_decoder(tokenizer))
        out->n_closing += tokenizer_trailing_ids(tokenizer)->n;
    text_free(&frame.text);
    return status;
}

/* Whether the ids on either side of `at` share a character, as byte-level tokens may. */
static bool splits_character(const Draft *draft, int at)
{
    const Tokens *ids = &draft->row.prompt_ids;
    enum { LONGEST_CHARACTER = 4 };
    int start = MAX(at - LONGEST_CHARACTER, 0), end = MIN(at + LONGEST_CHARACTER, ids->n);
    Text joined = {0}, parted = {0};
    tokenizer_decode_all(draft->prompt.tokenizer, ids->ids + start, end - start, &joined);
    tokenizer_decode_all(draft->prompt.tokenizer, ids->ids + at, end - at, &parted);
    bool splits = slice_starts_with(slice_of(&parted), slice_from("\xEF\xBF\xBD")) &&
                  !slice_ends_with(slice_of(&joined), slice_of(&parted));
    text_free(&joined);
    text_free(&parted);
    return splits;
}

static Status cut_prompt(Draft *draft, int limit, Error *err)
{
    Row *row = &draft->row;
    Tokens *ids = &row->prompt_ids;
    Margins margins = {0};
    TRY(row_reader_locate(draft->reader, measure_margins(draft, limit, &margins, err), err));
    bool keeps_end = draft->options->overlong == OVERLONG_KEEP_END;
    int n_head = keeps_end ? margins.n_leading : limit - margins.n_closing;
    int n_tail = limit - n_head;
    while (keeps_end && n_tail > margins.n_closing && splits_character(draft, ids->n - n_tail))
        n_tail--;
    while (!keeps_end && n_head > margins.n_opening && splits_character(draft, n_head))
        n_head--;
    if (keeps_end ? n_tail <= margins.n_closing : n_head <= margins.n_opening) {
        draft->fate.dropped = DROPPED_QUESTION_LOST;
        return OK;
    }
    memmove(ids->ids + n_head, ids->ids + ids->n - n_tail, (size_t)n_tail * sizeof *ids->ids);
    ids->n = n_head + n_tail;
    draft->fate.noted[CUT_PROMPT] = true;
    /* Rewards and logs must see the text that the policy saw. */
    text_free(&row->conversation);
    text_truncate(&row->prompt, 0);
    tokenizer_decode_reply(draft->prompt.tokenizer, ids->ids, ids->n, &row->prompt);
    return OK;
}

static void cut_replies(Row *row, int room)
{
    row->chosen.n = MIN(row->chosen.n, room);
    row->rejected.n = MIN(row->rejected.n, room);
    while (row->trained.n && !row->trained.ids[row->chosen.n - 1])
        row->chosen.n--;
    row->trained.n = MIN(row->trained.n, row->chosen.n);
}

/* Long replies take room from the prompt first, but leave it half. */
static Status cut_row(Draft *draft, int longest_reply, Error *err)
{
    Row *row = &draft->row;
    int max_length = draft->options->max_length;
    int limit =
        MIN(prompt_limit(draft->options), MAX(max_length - longest_reply, CEIL_DIV(max_length, 2)));
    if (row->prompt_ids.n > limit)
        TRY(cut_prompt(draft, limit, err));
    int room = max_length - row->prompt_ids.n;
    if (draft->fate.dropped || longest_reply <= room)
        return OK;
    cut_replies(row, room);
    draft->fate.noted[CUT_REPLY] = true;
    if (tokens_equal(&row->chosen, &row->rejected))
        draft->fate.dropped = DROPPED_SAME_AFTER_CUT;
    return OK;
}

Status draft_fit(Draft *draft, Error *err)
{
    const DataOptions *options = draft->options;
    const Row *row = &draft->row;
    int n_prompt = row->prompt_ids.n, longest_reply = MAX(row->chosen.n, row->rejected.n);
    if (n_prompt <= prompt_limit(options) && longest_reply <= options->max_length - n_prompt)
        return OK;
    if (options->overlong == OVERLONG_ERROR)
        return refuse_overlong(draft, longest_reply, err);
    if (options->overlong != OVERLONG_DROP)
        return cut_row(draft, longest_reply, err);
    draft->fate.dropped = DROPPED_OVERLONG;
    return OK;
}
