#include "actors/cli/commands.h"
#include "actors/cli/local_model.h"
#include "actors/telemetry/sample_json.h"
#include "engines/data/jsonl.h"
#include "engines/store/locate.h"
#include "engines/text/tokenizer.h"

static const char HELP[] =
    "Usage: troupe tokenize MODEL --input FILE [key=value ...]\n\n"
    "Prints one JSON line, {\"ids\": [...]}, for each row of FILE.\n\n"
    "  MODEL         A Hugging Face folder, a Hub name or a run folder; only its tokenizer is "
    "read\n"
    "  --input FILE  JSON, CSV, TSV, text or Parquet; - is standard input\n\n"
    "A row's \"text\" gets all of the tokenizer's special tokens, and a string \"prompt\" the "
    "leading\n"
    "ones. \"messages\" go through the chat template, and a \"prompt\" of messages adds the\n"
    "generation prompt.\n\n";

static Status encode_row(const DataConfig *data, const Tokenizer *tokenizer,
                         const RowReader *reader, Text *text, Tokens *ids, Error *err)
{
    if (data->input_field || row_reader_field(reader, "text")) {
        TRY(row_reader_text(reader, "text", text, err));
        return row_reader_locate(reader, tokenizer_encode(tokenizer, text, true, ids, err), err);
    }
    bool is_whole = row_reader_field(reader, "messages");
    if (!is_whole && !row_reader_field(reader, "prompt"))
        return row_reader_missing(reader, "text\", \"messages\" or \"prompt", err);
    return prompt_encode_row(&data->format, tokenizer, reader,
                             is_whole ? CHAT_COMPLETE : CHAT_TO_ANSWER, text, ids, err);
}

static Status print_rows(const DataConfig *data, const Tokenizer *tokenizer, RowReader *reader,
                         Error *err)
{
    for (;;) {
        const json_t *row;
        TRY(row_reader_next(reader, &row, err));
        if (!row)
            return OK;
        Text text = {0};
        Tokens ids = {0};
        Status status = encode_row(data, tokenizer, reader, &text, &ids, err);
        if (status == OK)
            status = print_json_line(json_pack("{so}", "ids", json_from_tokens(&ids)), err);
        tokens_free(&ids);
        text_free(&text);
        TRY(status);
    }
}

static Status tokenize_rows(const char *model, const DataConfig *data, RowReader *reader,
                            Error *err)
{
    Path folder;
    Tokenizer *tokenizer;
    TRY(model_locate(model, NULL, NEED_TOKENIZER, &folder, err));
    TRY(tokenizer_load(&tokenizer, folder.text, err));
    Status status = prompt_format_apply(&data->format, tokenizer, err);
    if (status == OK)
        status = print_rows(data, tokenizer, reader, err);
    tokenizer_destroy(tokenizer);
    return status;
}

Status command_tokenize(int argc, char **argv, Error *err)
{
    const char *input = NULL;
    const Flag flags[] = {{.name = "--input", .value = &input, .required = true}, {0}};
    const Usage usage = {
        .command = "tokenize", .operand = "MODEL", .flags = flags, .takes_overrides = true};
    Arguments arguments;
    TRY(arguments_parse(&arguments, &usage, argc, argv, err));
    if (arguments.help) {
        fputs(HELP, stdout);
        config_print_template_keys(stdout);
        return OK;
    }
    Config config;
    TRY(config_for_template(&config, arguments.overrides, arguments.n_overrides, err));
    RowReader *reader = NULL;
    Status status = input_open(&reader, input, &config, "text", err);
    if (status == OK)
        status = tokenize_rows(arguments.operand, &config.data, reader, err);
    row_reader_close(reader);
    config_free(&config);
    return status;
}
