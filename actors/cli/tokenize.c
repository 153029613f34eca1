#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "actors/cli/commands.h"
#include "actors/cli/rows.h"
#include "actors/inputs/file_keys.h"
#include "base/log.h"
#include "engines/data/corpus/documents.h"
#include "engines/data/corpus/long_text.h"
#include "engines/data/corpus/prefixes.h"
#include "engines/data/corpus/token_writer.h"
#include "engines/store/locate.h"
#include "engines/text/tokenizer.h"

static const char HELP[] =
    "Usage: troupe tokenize MODEL --input FILE [--output PREFIX] [key=value ...]\n\n"
    "Prints one JSON line, {\"ids\": [...]}, for each row of FILE.\n\n"
    "  MODEL                A Hugging Face folder, Hub name or run folder; only its tokenizer is "
    "read\n"
    "  --input FILE         JSON, CSV, TSV, text, Parquet or a Megatron prefix; - is standard "
    "input\n"
    "  --output PREFIX      Writes Megatron's PREFIX.bin and PREFIX.idx instead, a document a row\n"
    "  --append-eod         Ends each row with the EOS token, as pre-training expects\n"
    "  --no-special-tokens  Adds none of the tokenizer's own to a text; so does --output for "
    "BERT\n\n"
    "A row's \"text\" gets all of the tokenizer's special tokens, and a string \"prompt\" the "
    "leading\n"
    "ones. \"messages\" go through the chat template, and a \"prompt\" of messages adds the\n"
    "generation prompt.\n\n";

typedef struct {
    const char *input, *output;
    bool appends_eod, is_bare;
    const Config *config;
    Tokenizer *tokenizer;
    TokenWriter *writer;
    RowsMade made;
} Job;

static Status encode_row(Job *job, const RowReader *reader, Text *text, Tokens *ids, Error *err)
{
    const DataConfig *data = &job->config->data;
    if (data->input_field || row_reader_field(reader, "text")) {
        TRY(row_reader_text(reader, "text", text, err));
        return row_reader_locate(
            reader, tokenizer_encode(job->tokenizer, text, !job->is_bare, ids, err), err);
    }
    bool is_whole = row_reader_field(reader, "messages");
    if (!is_whole && !row_reader_field(reader, "prompt"))
        return row_reader_missing(reader, "text\", \"messages\" or \"prompt", err);
    if (job->is_bare)
        return refuse_row(reader, err, "only rows of \"text\" can go without special tokens");
    return input_encode_prompt(&job->made, &data->format, job->tokenizer, reader,
                               is_whole ? CHAT_COMPLETE : CHAT_TO_ANSWER, text, ids, err);
}

/* Without a JSON value for each id, which takes ten times the memory of the ids. */
static Status print_ids(const Tokens *ids, Error *err)
{
    fputs("{\"ids\": [", stdout);
    for (int i = 0; i < ids->n; i++)
        printf(i ? ", %" PRId32 : "%" PRId32, ids->ids[i]);
    return puts("]}") == EOF || ferror(stdout) ? output_failure(err) : OK;
}

static Status put(const Job *job, Tokens *ids, bool ends_document, Error *err)
{
    int32_t eos = tokenizer_eos(job->tokenizer);
    if (ends_document && job->appends_eod && (!ids->n || ids->ids[ids->n - 1] != eos))
        tokens_push(ids, eos);
    return job->writer ? token_writer_add(job->writer, ids, ends_document, err)
                       : print_ids(ids, err);
}

static Status put_rows(Job *job, RowReader *reader, Error *err)
{
    for (;;) {
        const json_t *row;
        TRY(row_reader_next(reader, &row, err));
        if (!row)
            return OK;
        Text text = {0};
        Tokens ids = {0};
        Status status = encode_row(job, reader, &text, &ids, err);
        if (status == OK)
            status = put(job, &ids, true, err);
        tokens_free(&ids);
        text_free(&text);
        TRY(status);
    }
}

static Status put_piece(void *context, Tokens *ids, bool is_last, double progress UNUSED,
                        Error *err)
{
    const Job *job = context;
    const Tokens *trailing = tokenizer_trailing_ids(job->tokenizer);
    if (is_last && !job->is_bare)
        tokens_append(ids, trailing->ids, trailing->n);
    return put(job, ids, is_last, err);
}

/* Only ids that are written must fit the tokenizer, which decides their size. */
static Status put_documents(const Job *job, Error *err)
{
    Documents documents;
    char *prefix = prefix_of(job->input);
    int vocabulary = job->writer ? tokenizer_size(job->tokenizer) : INT32_MAX;
    Status status = documents_map(&documents, prefix, vocabulary, INT64_MAX, 0, err);
    Tokens ids = {0};
    for (int64_t i = 0; i < documents.n && status == OK; i++, ids.n = 0) {
        status = documents_get(&documents, i, &ids, err);
        if (status == OK)
            status = put(job, &ids, true, err);
    }
    tokens_free(&ids);
    documents_free(&documents);
    free(prefix);
    return status;
}

static bool is_of_tokens(const Job *job)
{
    return !job->config->data.reading.format && names_token_file(job->input);
}

static Status put_input(Job *job, RowReader *reader, Error *err)
{
    if (reader)
        return put_rows(job, reader, err);
    if (is_of_tokens(job))
        return put_documents(job, err);
    return long_text_encode(job->input, job->tokenizer, !job->is_bare, (PieceSink){put_piece, job},
                            err);
}

static Status write_documents(Job *job, RowReader *reader, Error *err)
{
    const Tokenizer *tokenizer = job->tokenizer;
    const ReadOptions *reading = &job->config->data.reading;
    /* mlm puts an encoder's special tokens around each piece itself. */
    job->is_bare |= tokenizer_mask(tokenizer) >= 0 && tokenizer_trailing_ids(tokenizer)->n &&
                    !tokenizer_is_for_encoder_decoder(tokenizer);
    if (file_format_chosen(reading->format, job->input) == FILE_TEXT &&
        reading->sample_by == BY_LINE)
        log_info("each line becomes a document; sample_by=document keeps the file whole, as "
                 "pretrain does");
    TRY(token_writer_create(&job->writer, job->output, tokenizer_size(tokenizer), err));
    TRY(put_input(job, reader, err));
    int64_t n_documents, n_tokens;
    TRY(token_writer_finish(job->writer, &n_documents, &n_tokens, err));
    log_info("wrote %s.bin and %s.idx; documents: %" PRId64 ", tokens: %" PRId64, job->output,
             job->output, n_documents, n_tokens);
    return OK;
}

static Status tokenize(Job *job, const char *model, RowReader *reader, Error *err)
{
    Path folder;
    TRY(model_locate(model, NULL, NEED_TOKENIZER, &folder, err));
    TRY(tokenizer_load(&job->tokenizer, folder.text, err));
    TRY(prompt_format_apply(&job->config->data.format, job->tokenizer, err));
    if (job->appends_eod && tokenizer_eos(job->tokenizer) < 0)
        return bad_input(err, "--append-eod needs an EOS token, and %s names none", model);
    if (job->is_bare && is_of_tokens(job))
        return bad_input(
            err, "--no-special-tokens applies only to text, and %s holds tokens; leave it out",
            job->input);
    TRY(job->output ? write_documents(job, reader, err) : put_input(job, reader, err));
    warn_of_template_keys(&job->config->data.format, "", job->made);
    return OK;
}

Status command_tokenize(int argc, char **argv, Error *err)
{
    Job job = {0};
    const Flag flags[] = {{.name = "--input", .value = &job.input, .required = true},
                          {.name = "--output", .value = &job.output},
                          {.name = "--append-eod", .is_set = &job.appends_eod},
                          {.name = "--no-special-tokens", .is_set = &job.is_bare},
                          {0}};
    const Usage usage = {
        .command = "tokenize", .operand = "MODEL", .flags = flags, .takes_overrides = true};
    Arguments arguments;
    TRY(arguments_parse(&arguments, &usage, argc, argv, err));
    if (arguments.help) {
        fputs(HELP, stdout);
        config_print_keys(stdout, KEYS_TOKENIZE);
        return OK;
    }
    Config config;
    TRY(config_for_command(&config, KEYS_TOKENIZE, arguments.overrides, arguments.n_overrides,
                           err));
    RowReader *reader = NULL;
    job.config = &config;
    char *prefix = job.output ? prefix_of(job.output) : NULL;
    job.output = prefix;
    bool is_streamed = job.output && is_read_as_one_text(job.input, &config.data.reading);
    Status status = check_input_keys(&config, job.input, is_of_tokens(&job), err);
    if (status == OK && !is_streamed && !is_of_tokens(&job))
        status = input_open(&reader, job.input, &config, "text", err);
    if (status == OK)
        status = tokenize(&job, arguments.operand, reader, err);
    token_writer_destroy(job.writer);
    tokenizer_destroy(job.tokenizer);
    row_reader_close(reader);
    free(prefix);
    config_free(&config);
    return status;
}
