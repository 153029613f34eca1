#include <stdlib.h>

#include "actors/cli/commands.h"
#include "actors/cli/local_model.h"
#include "actors/inputs/file_keys.h"
#include "actors/telemetry/sample_json.h"
#include "engines/data/labelled.h"
#include "engines/train/runner.h"

static const char HELP[] =
    "Usage: troupe score MODEL --input FILE [key=value ...]\n\n"
    "Prints a JSON line for each row of FILE: its ids, and a language model's logprobs of all but\n"
    "the first, or a classifier's logits.\n\n"
    "  MODEL         A Hugging Face folder, a Hub name or a run folder\n"
    "  --input FILE  Rows with \"text\", \"ids\" or \"messages\"; - is standard input\n"
    "                A classifier also takes the texts and pairs that classify does\n"
    "                For T5: \"prompt\" and \"completion\", or \"prompt_ids\" and "
    "\"response_ids\";\n"
    "                ids and logprobs are then those of the whole reply\n\n";

static Status read_ids(const json_t *array, Tokens *ids, Error *err)
{
    for (size_t i = 0; i < MAX(json_array_size(array), 1); i++) {
        double id = json_is_number(json_array_get(array, i))
                        ? json_number_value(json_array_get(array, i))
                        : -1;
        if (id < 0 || id > INT32_MAX || id != (int32_t)id)
            return bad_input(err, "must be a list of token ids");
        tokens_push(ids, (int32_t)id);
    }
    return OK;
}

static Status need_tokenizer(LocalModel *local, Error *err)
{
    if (local->tokenizer)
        return OK;
    TRY(local_model_tokenizer(local, err));
    return prompt_format_apply(&local->config.data.format, local->tokenizer, err);
}

static Status parse_messages(LocalModel *local, const RowReader *reader, Sample *sample, Error *err)
{
    TRY(need_tokenizer(local, err));
    TRY(local_model_encode_prompt(local, reader, CHAT_COMPLETE, sample, err));
    if (local_model_admit(local, sample, 0, err))
        return error_wrap(BAD_INPUT, err, "%s: \"messages\"", row_reader_where(reader));
    return OK;
}

static Status parse_texts(LocalModel *local, const RowReader *reader, Field first, Field second,
                          Sample *sample, Error *err)
{
    TRY(row_reader_text(reader, first.name, &sample->prompt_text, err));
    TRY(need_tokenizer(local, err));
    Segments segments;
    Status status =
        segments_encode(&segments, reader, local->tokenizer, &sample->prompt_text, second, err);
    if (status == OK)
        sample->second_segment = segments_join(&segments, local->tokenizer, &sample->prompt);
    segments_free(&segments);
    TRY(status);
    if (local_model_admit(local, sample, 0, err))
        return error_wrap(BAD_INPUT, err, "%s: \"%s\"", row_reader_where(reader), first.name);
    return OK;
}

static Status parse_row(LocalModel *local, const RowReader *reader, Sample *sample, Error *err)
{
    bool has_text = local->config.data.input_field || row_reader_field(reader, "text");
    const json_t *ids = has_text ? NULL : row_reader_field(reader, "ids");
    if (!ids && !has_text && row_reader_field(reader, "messages"))
        return parse_messages(local, reader, sample, err);
    if (!ids && local->model->shape.labels && !local->config.data.input_field) {
        Field first, second;
        labelled_find_texts(reader, &(FieldNames){0}, &first, &second);
        if (first.value)
            return parse_texts(local, reader, first, second, sample, err);
    }
    if (!ids) {
        TRY(row_reader_text(reader, "text", &sample->prompt_text, err));
        TRY(need_tokenizer(local, err));
    }
    Status status =
        ids ? read_ids(ids, &sample->prompt, err)
            : tokenizer_encode(local->tokenizer, &sample->prompt_text, true, &sample->prompt, err);
    if (status || local_model_admit(local, sample, 0, err))
        return error_wrap(BAD_INPUT, err, "%s: \"%s\"", row_reader_where(reader),
                          ids ? "ids" : "text");
    return OK;
}

static Status read_id_field(const RowReader *reader, const char *field, Tokens *ids, Error *err)
{
    if (read_ids(row_reader_field(reader, field), ids, err))
        return error_wrap(BAD_INPUT, err, "%s: \"%s\"", row_reader_where(reader), field);
    return OK;
}

static Status encode_exchange(LocalModel *local, const RowReader *reader, Sample *sample,
                              Error *err)
{
    const Tokens *ends = &local->model->shape.eos;
    TRY(need_tokenizer(local, err));
    int32_t eos = tokenizer_eos(local->tokenizer);
    if (eos < 0 && !ends->n)
        return bad_input(err, "%s names no EOS token to end a reply with", local->folder.text);
    TRY(local_model_encode_prompt(local, reader, CHAT_TO_ANSWER, sample, err));
    TRY(row_reader_text(reader, "completion", &sample->response, err));
    Status status = tokenizer_encode_reply(local->tokenizer, &sample->response,
                                           eos < 0 ? ends->ids[0] : eos, &sample->reply, err);
    return row_reader_locate(reader, status, err);
}

/* An encoder-decoder's row. */
static Status parse_exchange(LocalModel *local, const RowReader *reader, Sample *sample, Error *err)
{
    if (row_reader_field(reader, "prompt_ids")) {
        TRY(read_id_field(reader, "prompt_ids", &sample->prompt, err));
        TRY(read_id_field(reader, "response_ids", &sample->reply, err));
    } else if (row_reader_field(reader, "completion")) {
        TRY(encode_exchange(local, reader, sample, err));
    } else {
        return refuse_row(reader, err,
                          "an encoder-decoder scores a reply to a prompt; give \"prompt\" and "
                          "\"completion\", or \"prompt_ids\" and \"response_ids\"");
    }
    if (local_model_admit(local, sample, sample->reply.n, err) ||
        architecture_check_ids(&local->model->shape, &sample->reply, err))
        return row_reader_locate(reader, BAD_INPUT, err);
    local->longest = MAX(local->longest, sample->prompt.n + sample->reply.n);
    return OK;
}

static Status print_row(const Sample *sample, const char *name, const float *values, int n,
                        Error *err)
{
    return print_json_line(json_pack("{soso}", "ids", json_from_tokens(&sample->prompt), name,
                                     json_from_floats(values, n)),
                           err);
}

static Status print_logits(Runner *runner, const Batch *rows, int labels, Error *err)
{
    float *logits = NEW(float, size_product((size_t)rows->n, (size_t)labels));
    Status status = runner_classify(runner, rows, logits, err);
    for (int i = 0; i < rows->n && status == OK; i++)
        status = print_row(&rows->samples[i], "logits", logits + (size_t)i * labels, labels, err);
    free(logits);
    return status;
}

/* The first token is the prompt and the others the reply. A row of one has nothing to predict. */
static Status print_logprobs(Runner *runner, const Batch *rows, Error *err)
{
    Batch split = {0};
    for (const Sample *row = rows->samples; row < rows->samples + rows->n; row++) {
        if (row->prompt.n > 1) {
            Sample *sample = batch_add(&split);
            tokens_push(&sample->prompt, row->prompt.ids[0]);
            tokens_append(&sample->reply, row->prompt.ids + 1, row->prompt.n - 1);
        }
    }
    Status status = runner_score_tokens(runner, &split, 1, OLD_LOGPROB, err);
    for (int i = 0, next = 0; i < rows->n && status == OK; i++) {
        bool scored = rows->samples[i].prompt.n > 1 && next < split.n;
        Floats logprobs = scored ? split.samples[next++].columns[OLD_LOGPROB] : (Floats){0};
        status = print_row(&rows->samples[i], "logprobs", logprobs.at, logprobs.n, err);
    }
    batch_free(&split);
    return status;
}

static Status print_replies(Runner *runner, Batch *rows, Error *err)
{
    TRY(runner_score_tokens(runner, rows, 1, OLD_LOGPROB, err));
    for (const Sample *row = rows->samples; row < rows->samples + rows->n; row++) {
        Floats logprobs = row->columns[OLD_LOGPROB];
        TRY(print_json_line(json_pack("{sososo}", "prompt_ids", json_from_tokens(&row->prompt),
                                      "ids", json_from_tokens(&row->reply), "logprobs",
                                      json_from_floats(logprobs.at, logprobs.n)),
                            err));
    }
    return OK;
}

static Status score(LocalModel *local, const char *input, Error *err)
{
    const Architecture *shape = &local->model->shape;
    if (!shape->labels && !architecture_is_causal(shape))
        return bad_input(
            err,
            "%s: %s is a masked language model, which gives a text no "
            "log-probabilities; `troupe eval` with algorithm mlm measures it",
            path_join(local->folder.text, "config.json").text,
            json_string_value(json_array_get(json_object_get(shape->config, "architectures"), 0)));
    TRY(check_input_keys(&local->config, input, false, err));
    TRY(shape->encoder_blocks ? local_model_read_rows(local, input, "prompt", parse_exchange, err)
                              : local_model_read_rows(local, input, "text", parse_row, err));
    warn_of_template_keys(&local->config.data.format, "", local->made);
    TRY(local_model_load_weights(local, err));
    RunnerLimits limits = {local_model_micro_batch(local), local->longest, .unit_samples = 1};
    Runner *runner;
    TRY(hardware_advise(&local->config.generator.placement,
                        runner_create(&runner, local->model, limits, err), err));
    Status status = OK;
    for (int first = 0; first < local->rows.n && status == OK; first += ROWS_AT_ONCE) {
        Batch rows = local_model_rows_from(local, first);
        status = shape->labels           ? print_logits(runner, &rows, shape->labels, err)
                 : shape->encoder_blocks ? print_replies(runner, &rows, err)
                                         : print_logprobs(runner, &rows, err);
    }
    runner_destroy(runner);
    return status;
}

Status command_score(int argc, char **argv, Error *err)
{
    const char *input = NULL;
    const Flag flags[] = {{.name = "--input", .value = &input, .required = true}, {0}};
    const Usage usage = {
        .command = "score", .operand = "MODEL", .flags = flags, .takes_overrides = true};
    Arguments arguments;
    TRY(arguments_parse(&arguments, &usage, argc, argv, err));
    if (arguments.help) {
        fputs(HELP, stdout);
        config_print_keys(stdout, KEYS_SCORE);
        return OK;
    }
    LocalModel local = {0};
    Status status = local_model_open(&local, &arguments, KEYS_SCORE, err);
    if (status == OK)
        status = score(&local, input, err);
    local_model_close(&local);
    return status;
}
