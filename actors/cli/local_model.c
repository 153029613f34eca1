#include "actors/cli/local_model.h"

#include "engines/models/weights.h"
#include "engines/store/locate.h"

Status local_model_open(LocalModel *out, const Arguments *arguments, KeyScope scope, Error *err)
{
    TRY(config_for_command(&out->config, scope, arguments->overrides, arguments->n_overrides, err));
    Placement *placement = &out->config.generator.placement;
    TRY(hardware_settle(placement, "", &out->machine, err));
    if (placement->device == DEVICE_CUDA && !placement->devices.count)
        placement->devices = (GpuRange){machine_first_gpu(&out->machine), 1};
    TRY(hardware_advise(placement, hardware_open(&out->device, placement, err), err));
    TRY(model_locate(arguments->operand, NULL, NEED_WEIGHTS, &out->folder, err));
    ModelUse use = scope == KEYS_SCORE ? USE_AS_STORED : USE_AS_LANGUAGE_MODEL;
    return model_create(&out->model, out->device, out->folder.text, use, err);
}

Status local_model_tokenizer(LocalModel *local, Error *err)
{
    return local->tokenizer ? OK : tokenizer_load(&local->tokenizer, local->folder.text, err);
}

Status local_model_load_weights(LocalModel *local, Error *err)
{
    const Placement *placement = &local->config.generator.placement;
    weights_keep_stored_type(local->model, local->folder.text);
    TRY(hardware_advise(placement, model_allocate_base(local->model, err), err));
    TRY(hardware_advise(placement, model_allocate(local->model, err), err));
    return weights_load(local->model, local->folder.text, err);
}

void local_model_close(LocalModel *local)
{
    batch_free(&local->rows);
    tokenizer_destroy(local->tokenizer);
    model_destroy(local->model);
    device_destroy(local->device);
    config_free(&local->config);
}

static Status parse_rows(LocalModel *local, RowReader *reader, RowParser parse, Error *err)
{
    for (;;) {
        const json_t *row;
        TRY(row_reader_next(reader, &row, err));
        if (!row)
            return OK;
        TRY(parse(local, reader, batch_add(&local->rows), err));
    }
}

Status local_model_read_rows(LocalModel *local, const char *path, const char *usual,
                             RowParser parse, Error *err)
{
    RowReader *reader;
    TRY(input_open(&reader, path, &local->config, usual, err));
    Status status = parse_rows(local, reader, parse, err);
    row_reader_close(reader);
    return status;
}

Status local_model_encode_prompt(LocalModel *local, const RowReader *reader, ChatEnding ending,
                                 Sample *sample, Error *err)
{
    return input_encode_prompt(&local->made, &local->config.data.format, local->tokenizer, reader,
                               ending, &sample->prompt_text, &sample->prompt, err);
}

Status local_model_admit(LocalModel *local, const Sample *sample, int room, Error *err)
{
    const Architecture *shape = &local->model->shape;
    if (!sample->prompt.n)
        return bad_input(err, "it has no tokens; give some text");
    if (sample->prompt.n > shape->max_positions - room)
        return bad_input(err, "it has %d tokens, and the model takes at most %d%s; shorten it",
                         sample->prompt.n, shape->max_positions - room,
                         architecture_limit_note(shape));
    local->longest = MAX(local->longest, sample->prompt.n);
    return architecture_check_ids(shape, &sample->prompt, err);
}

int local_model_micro_batch(const LocalModel *local)
{
    int asked = local->config.generator.placement.micro_batch_tokens;
    int64_t most = MAX(1, (int64_t)local->rows.n * local->longest);
    return asked ? asked : (int)MIN(most, local->device->kernels->micro_batch_tokens);
}

Batch local_model_rows_from(const LocalModel *local, int first)
{
    return (Batch){local->rows.samples + first, MIN(ROWS_AT_ONCE, local->rows.n - first)};
}
