#include "actors/cli/generate.h"

#include <string.h>

#include "actors/cli/commands.h"
#include "actors/inputs/file_keys.h"
#include "actors/roles/actor.h"
#include "actors/telemetry/sample_json.h"
#include "base/log.h"
#include "base/random.h"

static const char HELP[] =
    "Usage: troupe generate MODEL (--prompt TEXT | --input FILE) [--chat] [key=value ...]\n\n"
    "  MODEL          A Hugging Face folder, a Hub name or a run folder\n"
    "  --prompt TEXT  Prints the reply to TEXT\n"
    "  --input FILE   Prints a JSON line for each row's \"prompt\" or \"messages\": prompt, "
    "response,\n"
    "                 finish, prompt_ids, response_ids and logprobs; - is standard input\n"
    "  --chat         Makes a string prompt a user's turn, as data.chat does in training\n\n";

uint64_t generation_key(const LocalModel *local, int64_t index)
{
    return random_bits(random_key((uint64_t)local->config.seed, STREAM_SAMPLING, 0),
                       (uint64_t)index);
}

void generation_settle_bos(const LocalModel *local, Tokens *prompt)
{
    const Tokens *leading = tokenizer_leading_ids(local->tokenizer);
    int32_t bos = leading->n ? leading->ids[0] : tokenizer_bos(local->tokenizer);
    bool starts_so = prompt->n && prompt->ids[0] == bos;
    Switch wanted = local->config.generator.add_bos;
    if (wanted == SWITCH_ON && !starts_so) {
        tokens_push(prompt, bos);
        memmove(prompt->ids + 1, prompt->ids, (size_t)(prompt->n - 1) * sizeof bos);
        prompt->ids[0] = bos;
    }
    /* A BOS that the tokenizer does not add may mean more, as SmolLM2's opens a turn. */
    if (wanted == SWITCH_OFF && starts_so && leading->n)
        memmove(prompt->ids, prompt->ids + 1, (size_t)--prompt->n * sizeof bos);
}

static Status parse_row(LocalModel *local, const RowReader *reader, Sample *sample, Error *err)
{
    sample->key = generation_key(local, sample->id);
    TRY(local_model_encode_prompt(local, reader, CHAT_TO_ANSWER, sample, err));
    generation_settle_bos(local, &sample->prompt);
    if (local_model_admit(local, sample, 1, err))
        return error_wrap(BAD_INPUT, err, "%s: \"prompt\"", row_reader_where(reader));
    return OK;
}

static Status add_prompt(LocalModel *local, const char *text, Error *err)
{
    Sample *sample = batch_add(&local->rows);
    sample->key = generation_key(local, sample->id);
    Prompt prompt = {&local->config.data.format, local->tokenizer};
    prompt_from_text(&prompt, slice_from(text), false);
    Status status = prompt_encode(&prompt, CHAT_TO_ANSWER, &sample->prompt, err);
    local->made = (RowsMade){.prompts = true, .conversations = prompt.chat.messages};
    prompt_free(&prompt);
    generation_settle_bos(local, &sample->prompt);
    return status ? status : local_model_admit(local, sample, 1, err);
}

static Status print_replies(LocalModel *local, Generator *generator, bool as_json, Error *err)
{
    double start = clock_seconds();
    long long tokens = 0;
    for (int first = 0; first < local->rows.n; first += ROWS_AT_ONCE) {
        Batch batch = local_model_rows_from(local, first);
        TRY(generator_run(generator, &batch, &local->config.generator.sampling, err));
        tokens += (long long)batch_reply_tokens(&batch);
        for (Sample *sample = batch.samples; sample < batch.samples + batch.n; sample++) {
            if (as_json) {
                TRY(print_json_line(json_add_sample(json_object(), sample), err));
            } else {
                fwrite(sample->response.data, 1, sample->response.length, stdout);
                putchar('\n');
            }
            sample_free(sample);
        }
    }
    if (as_json)
        log_info("%lld tokens in %.3f s", tokens, clock_seconds() - start);
    return OK;
}

/* Half of what the weights leave of the GPU; the activations need far less than the rest. */
static int gpu_cache_tokens(const LocalModel *local, int max_length)
{
    const Device *device = local->device;
    const Architecture *shape = &local->model->shape;
    size_t budget = machine_gpu_budget(&local->machine, device->gpu);
    size_t spare = budget - MIN(budget, device->allocated + device->kernels->own_bytes);
    Tensor page = tensor_shape(device->dtype, shape->blocks - shape->encoder_blocks,
                               device->kernels->page_size(shape->heads));
    size_t tokens = spare / 2 / tensor_bytes(page) * PAGE_TOKENS;
    return MAX(max_length, (int)MIN(tokens, INT32_MAX));
}

static GeneratorLimits choose_limits(const LocalModel *local, int max_length)
{
    const Config *config = &local->config;
    const Placement *placement = &config->generator.placement;
    GeneratorLimits limits = generator_limits(config, max_length);
    limits.micro_batch_tokens = local_model_micro_batch(local);
    limits.num_beams = config->generator.sampling.num_beams;
    if (limits.max_sequences == AUTO)
        limits.max_sequences = (int)MIN(hardware_max_sequences(placement),
                                        (int64_t)MAX(1, local->rows.n) * limits.num_beams);
    if (limits.cache_tokens == AUTO && placement->device == DEVICE_CUDA)
        limits.cache_tokens = gpu_cache_tokens(local, limits.max_length);
    return limits;
}

Status generation_prepare(LocalModel *local, Error *err)
{
    TRY(sampling_check(&local->config.generator.sampling, &local->model->shape, err));
    TRY(local_model_tokenizer(local, err));
    if (local->config.generator.add_bos == SWITCH_ON && tokenizer_bos(local->tokenizer) < 0 &&
        !tokenizer_leading_ids(local->tokenizer)->n)
        return bad_input(err, "add_bos is true, but %s names no BOS token; leave add_bos out",
                         local->folder.text);
    return prompt_format_apply(&local->config.data.format, local->tokenizer, err);
}

Status generation_start(LocalModel *local, int max_length, Generator **out, Error *err)
{
    TRY(local_model_load_weights(local, err));
    GeneratorLimits limits = choose_limits(local, max_length);
    return hardware_advise(&local->config.generator.placement,
                           generator_create(out, local->model, local->tokenizer, limits, err), err);
}

static Status generate(LocalModel *local, const char *prompt, const char *input, Error *err)
{
    TRY(check_input_keys(&local->config, input, false, err));
    TRY(generation_prepare(local, err));
    if (input)
        TRY(local_model_read_rows(local, input, "prompt", parse_row, err));
    else if (add_prompt(local, prompt, err))
        return error_wrap(BAD_INPUT, err, "--prompt");
    warn_of_template_keys(&local->config.data.format, "", local->made);
    int64_t wanted = (int64_t)local->longest + local->config.generator.sampling.max_new_tokens;
    Generator *generator;
    TRY(generation_start(local, (int)MIN(wanted, local->model->shape.max_positions), &generator,
                         err));
    Status status = print_replies(local, generator, input != NULL, err);
    generator_destroy(generator);
    return status;
}

Status command_generate(int argc, char **argv, Error *err)
{
    const char *prompt = NULL, *input = NULL;
    bool as_chat = false;
    const Flag flags[] = {{.name = "--prompt", .value = &prompt},
                          {.name = "--input", .value = &input},
                          {.name = "--chat", .is_set = &as_chat},
                          {0}};
    const Usage usage = {
        .command = "generate", .operand = "MODEL", .flags = flags, .takes_overrides = true};
    Arguments arguments;
    TRY(arguments_parse(&arguments, &usage, argc, argv, err));
    if (arguments.help) {
        fputs(HELP, stdout);
        config_print_keys(stdout, KEYS_GENERATE);
        return OK;
    }
    if (!prompt == !input)
        return bad_input(err, "give either --prompt or --input; see `troupe generate --help`");
    LocalModel local = {0};
    Status status = local_model_open(&local, &arguments, KEYS_GENERATE, err);
    local.config.data.format.chat = as_chat ? CHAT_ON : CHAT_OFF;
    if (status == OK)
        status = generate(&local, prompt, input, err);
    local_model_close(&local);
    return status;
}
