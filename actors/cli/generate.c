#include <string.h>

#include "actors/cli/commands.h"
#include "actors/cli/local_model.h"
#include "actors/roles/actor.h"
#include "actors/telemetry/sample_json.h"
#include "base/random.h"
#include "engines/generate/generator.h"

static const char HELP[] =
    "Usage: troupe generate MODEL (--prompt TEXT | --input FILE) [key=value ...]\n\n"
    "  MODEL          A Hugging Face folder, a Hub name or a run folder\n"
    "  --prompt TEXT  Prints the reply to TEXT\n"
    "  --input FILE   Prints a JSON line for each row's \"prompt\": prompt, response, finish,\n"
    "                 prompt_ids, response_ids and logprobs; - is standard input\n\n";

static Status encode_prompt(LocalModel *local, Sample *sample, Error *err)
{
    sample->key = random_bits(random_key((uint64_t)local->config.seed, STREAM_SAMPLING, 0),
                              (uint64_t)sample->id);
    TRY(tokenizer_encode_prompt(local->tokenizer, &sample->prompt_text, &sample->prompt, err));
    return local_model_admit(local, sample, 1, err);
}

static Status parse_row(LocalModel *local, const RowReader *reader, const json_t *row UNUSED,
                        Sample *sample, Error *err)
{
    TRY(row_reader_text(reader, "prompt", &sample->prompt_text, err));
    if (encode_prompt(local, sample, err))
        return error_wrap(BAD_INPUT, err, "%s: \"prompt\"", row_reader_where(reader));
    return OK;
}

static Status print_replies(LocalModel *local, Generator *generator, bool as_json, Error *err)
{
    for (int first = 0; first < local->rows.n; first += ROWS_AT_ONCE) {
        Batch batch = local_model_rows_from(local, first);
        TRY(generator_run(generator, &batch, &local->config.generator.sampling, err));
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
    return OK;
}

/* Half of what the weights leave of the GPU; the activations need far less than the rest. */
static int gpu_cache_tokens(const LocalModel *local, int max_length)
{
    const Device *device = local->device;
    const Architecture *shape = &local->model->shape;
    size_t budget = machine_gpu_budget(&local->machine, device->gpu);
    size_t spare = budget - MIN(budget, device->allocated + device->kernels->own_bytes);
    Tensor page =
        tensor_shape(device->dtype, shape->blocks, device->kernels->page_size(shape->heads));
    size_t tokens = spare / 2 / tensor_bytes(page) * PAGE_TOKENS;
    return MAX(max_length, (int)MIN(tokens, INT32_MAX));
}

static GeneratorLimits choose_limits(const LocalModel *local)
{
    const Config *config = &local->config;
    const Placement *placement = &config->generator.placement;
    int64_t wanted = (int64_t)local->longest + config->generator.sampling.max_new_tokens;
    GeneratorLimits limits =
        generator_limits(config, (int)MIN(wanted, local->model->shape.max_positions));
    limits.micro_batch_tokens = local_model_micro_batch(local);
    if (limits.max_sequences == AUTO)
        limits.max_sequences = MIN(hardware_max_sequences(placement), MAX(1, local->rows.n));
    if (limits.cache_tokens == AUTO && placement->device == DEVICE_CUDA)
        limits.cache_tokens = gpu_cache_tokens(local, limits.max_length);
    return limits;
}

static Status generate(LocalModel *local, const char *prompt, const char *input, Error *err)
{
    const Config *config = &local->config;
    TRY(sampling_check(&config->generator.sampling, &local->model->shape, err));
    TRY(local_model_tokenizer(local, err));
    if (input) {
        TRY(local_model_read_rows(local, input, parse_row, err));
    } else {
        Sample *sample = batch_add(&local->rows);
        sample->prompt_text = text_from(prompt, strlen(prompt));
        if (encode_prompt(local, sample, err))
            return error_wrap(BAD_INPUT, err, "--prompt");
    }
    TRY(local_model_load_weights(local, err));

    Generator *generator;
    TRY(hardware_advise(
        &config->generator.placement,
        generator_create(&generator, local->model, local->tokenizer, choose_limits(local), err),
        err));
    Status status = print_replies(local, generator, input != NULL, err);
    generator_destroy(generator);
    return status;
}

Status command_generate(int argc, char **argv, Error *err)
{
    const char *prompt = NULL, *input = NULL;
    const Flag flags[] = {
        {.name = "--prompt", .value = &prompt}, {.name = "--input", .value = &input}, {0}};
    const Usage usage = {
        .command = "generate", .operand = "MODEL", .flags = flags, .takes_overrides = true};
    Arguments arguments;
    TRY(arguments_parse(&arguments, &usage, argc, argv, err));
    if (arguments.help) {
        fputs(HELP, stdout);
        config_print_command_keys(stdout, true);
        return OK;
    }
    if (!prompt == !input)
        return bad_input(err, "give either --prompt or --input; see `troupe generate --help`");
    LocalModel local = {0};
    Status status = local_model_open(&local, &arguments, USE_AS_LANGUAGE_MODEL, err);
    if (status == OK)
        status = generate(&local, prompt, input, err);
    local_model_close(&local);
    return status;
}
