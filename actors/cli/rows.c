#include "actors/cli/rows.h"

#include <errno.h>
#include <string.h>

#include "engines/data/shape.h"

Status input_open(RowReader **out, const char *path, const Config *config, const char *usual,
                  Error *err)
{
    const DataConfig *data = &config->data;
    TRY(row_reader_open(out, path, &data->reading, err));
    if (data->input_field || file_format_chosen(data->reading.format, path) == FILE_TEXT)
        row_reader_alias(*out, usual, data->input_field ? data->input_field : "text");
    return OK;
}

static bool prompt_is_messages(const RowReader *reader, const Tokenizer *tokenizer)
{
    Shape shape = {0};
    Exchange exchange = {0};
    Error ignored;
    if (shape_read(&shape, reader, ROWS_PROMPTS, NULL, NULL, tokenizer, &ignored) == OK)
        exchange = shape_exchange(&shape, 0, -1);
    bool is_messages = json_is_array(exchange.prompt.value);
    exchange_free(&exchange);
    shape_free(&shape);
    return is_messages;
}

Status input_encode_prompt(RowsMade *made, const PromptFormat *format, const Tokenizer *tokenizer,
                           const RowReader *reader, ChatEnding ending, Text *text, Tokens *ids,
                           Error *err)
{
    made->prompts = true;
    if (!made->conversations && (format->chat_template || format->template_args))
        made->conversations = ending == CHAT_COMPLETE || format->chat == CHAT_ON ||
                              prompt_is_messages(reader, tokenizer);
    return prompt_encode_row(format, tokenizer, reader, ending, text, ids, err);
}

Status output_failure(Error *err)
{
    return failure(err, "cannot write to standard output: %s", strerror(errno));
}

Status print_json_line(json_t *row, Error *err)
{
    bool written = json_write_line(stdout, row);
    json_decref(row);
    return written ? OK : output_failure(err);
}
