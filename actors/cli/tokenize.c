#include "actors/cli/commands.h"
#include "actors/cli/local_model.h"
#include "actors/telemetry/sample_json.h"
#include "engines/data/jsonl.h"
#include "engines/store/locate.h"
#include "engines/text/tokenizer.h"

static const char HELP[] = "Usage: troupe tokenize MODEL --input FILE\n\n"
                           "Prints one JSON line, {\"ids\": [...]}, for each row of FILE.\n\n"
                           "  MODEL         A Hugging Face folder, a Hub name or a run folder; "
                           "only its tokenizer is read\n"
                           "  --input FILE  JSON Lines or one JSON array; - is standard input\n\n"
                           "A row's \"text\" gets all of the tokenizer's special tokens. A row's "
                           "\"prompt\" gets only the\n"
                           "leading ones, as in training.\n";

static Status encode_row(const Tokenizer *tokenizer, const RowReader *reader, const json_t *row,
                         Text *text, Tokens *ids, Error *err)
{
    bool is_text = json_object_get(row, "text");
    if (!is_text && !json_object_get(row, "prompt")) {
        if (json_object_get(row, "messages"))
            return bad_input(err,
                             "%s: \"messages\" needs a chat template, which is not supported by "
                             "this version; give a string \"text\" or \"prompt\"",
                             row_reader_where(reader));
        return row_reader_missing(reader, "text\" or \"prompt", err);
    }
    TRY(row_reader_text(reader, is_text ? "text" : "prompt", text, err));
    Status status = is_text ? tokenizer_encode(tokenizer, text, true, ids, err)
                            : tokenizer_encode_prompt(tokenizer, text, ids, err);
    return status ? error_wrap(status, err, "%s", row_reader_where(reader)) : OK;
}

static Status print_rows(const Tokenizer *tokenizer, RowReader *reader, Error *err)
{
    for (;;) {
        const json_t *row;
        TRY(row_reader_next(reader, &row, err));
        if (!row)
            return OK;
        Text text = {0};
        Tokens ids = {0};
        Status status = encode_row(tokenizer, reader, row, &text, &ids, err);
        if (status == OK)
            status = print_json_line(json_pack("{so}", "ids", json_from_tokens(&ids)), err);
        tokens_free(&ids);
        text_free(&text);
        TRY(status);
    }
}

static Status tokenize_rows(const char *model, RowReader *reader, Error *err)
{
    Path folder;
    Tokenizer *tokenizer;
    TRY(model_locate(model, NULL, NEED_TOKENIZER, &folder, err));
    TRY(tokenizer_load(&tokenizer, folder.text, err));
    Status status = print_rows(tokenizer, reader, err);
    tokenizer_destroy(tokenizer);
    return status;
}

Status command_tokenize(int argc, char **argv, Error *err)
{
    const char *input = NULL;
    const Flag flags[] = {{.name = "--input", .value = &input, .required = true}, {0}};
    const Usage usage = {.command = "tokenize", .operand = "MODEL", .flags = flags};
    Arguments arguments;
    TRY(arguments_parse(&arguments, &usage, argc, argv, err));
    if (arguments.help) {
        fputs(HELP, stdout);
        return OK;
    }
    RowReader *reader;
    TRY(row_reader_open(&reader, input, err));
    Status status = tokenize_rows(arguments.operand, reader, err);
    row_reader_close(reader);
    return status;
}
