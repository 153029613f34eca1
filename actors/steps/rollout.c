#include "actors/steps/rollout.h"

#include <stdlib.h>

#include "base/memory.h"
#include "base/random.h"

Status rollout_read_rows(Rollout *rollout, const Dataset *data, Error *err)
{
    rollout->rows = NEW(Row, rollout->n_rows);
    for (int i = 0; i < rollout->n_rows; i++)
        TRY(dataset_get(data, rollout->indices[i], &rollout->rows[i], err));
    return OK;
}

static Sample *add_reply(Batch *batch, const Row *row, const Tokens *reply)
{
    Sample *sample = batch_add(batch);
    sample->prompt = tokens_copy(&row->prompt_ids);
    sample->reply = tokens_copy(reply);
    return sample;
}

void rollout_add_examples(Rollout *rollout)
{
    for (const Row *row = rollout->rows; row < rollout->rows + rollout->n_rows; row++) {
        Sample *sample = add_reply(&rollout->batch, row, &row->chosen);
        for (int t = 0; t < row->trained.n; t++)
            sample_column(sample, UNTRAINED)[t] = (float)!row->trained.ids[t];
    }
}

void rollout_add_pairs(Rollout *rollout)
{
    for (const Row *row = rollout->rows; row < rollout->rows + rollout->n_rows; row++) {
        add_reply(&rollout->batch, row, &row->chosen)->margin = row->margin;
        add_reply(&rollout->batch, row, &row->rejected);
    }
}

/* Every evaluation draws the same numbers, so two differ by the weights alone. */
uint64_t rollout_key(const Rollout *rollout, const Config *config)
{
    uint64_t seed = (uint64_t)config->seed;
    if (rollout->evaluating)
        return random_key(seed, STREAM_EVALUATION, 0);
    return random_key(seed, config_is_online(config) ? STREAM_SAMPLING : STREAM_DROPOUT,
                      rollout->step);
}

void rollout_key_dropout(Rollout *rollout, const Config *config)
{
    uint64_t key = rollout_key(rollout, config);
    for (int i = 0; i < rollout->batch.n; i++)
        rollout->batch.samples[i].key = random_bits(key, (uint64_t)i);
}

void rollout_free(Rollout *rollout)
{
    for (int i = 0; rollout->rows && i < rollout->n_rows; i++)
        row_free(&rollout->rows[i]);
    free(rollout->rows);
    free(rollout->indices);
    batch_free(&rollout->batch);
    batch_free(&rollout->baselines);
    *rollout = (Rollout){0};
}
