/* A batch, and the views of its samples that the caller gets. */
#include <stdlib.h>

#include "actors/algorithms/online.h"
#include "actors/library/handles.h"
#include "base/random.h"

troupe_batch *troupe_new_batch(troupe_run *run)
{
    if (!admit(run, __func__) && !(run && run->rollout))
        return NULL;
    const Config *config = run->run->config;
    bool evaluating = run->rollout->evaluating;
    troupe_batch *batch = NEW(troupe_batch, 1), **last = &run->batches;
    *batch = (troupe_batch){run, {.step = run->rollout->step, .evaluating = evaluating}};
    batch->sampling = !config_is_online(config) ? (Sampling){.temperature = 1}
                      : evaluating              ? config->eval.generator
                                                : config->generator.sampling;
    while (*last)
        last = &(*last)->next;
    return *last = batch;
}

void batch_close_sheet(troupe_batch *batch)
{
    scoresheet_close(batch->sheet);
    batch->sheet = NULL;
}

void batch_destroy(troupe_batch *batch)
{
    batch_close_sheet(batch);
    for (int i = 0; i < batch->rollout.n_rows; i++) {
        free(batch->entries[i]->view.trained);
        free(batch->entries[i]->view.gradients);
        free(batch->entries[i]);
    }
    free(batch->entries);
    rollout_free(&batch->rollout);
    free(batch);
}

static const float *column_or_null(const Sample *sample, Column column)
{
    return sample->columns[column].n ? sample->columns[column].at : NULL;
}

static void refresh(troupe_batch *batch, int index)
{
    const Sample *sample = &batch->rollout.batch.samples[index];
    const Row *row = &batch->rollout.rows[index];
    troupe_sequence *view = &batch->entries[index]->view;
    view->prompt = sample->prompt.ids;
    view->n_prompt = sample->prompt.n;
    view->reply = sample->reply.ids;
    view->n_reply = sample->reply.n;
    view->prompt_text = sample->prompt_text.data ? sample->prompt_text.data : "";
    view->reply_text = sample->response.data ? sample->response.data : "";
    view->label = row->label.data;
    view->fields = row->extra.length ? row->extra.data : NULL;
    view->truncated = sample->truncated;
    view->sampler_logprobs = column_or_null(sample, SAMPLER_LOGPROB);
    view->entropies = column_or_null(sample, ENTROPY);
    view->logprobs = column_or_null(sample, OLD_LOGPROB);
    view->reference_logprobs = column_or_null(sample, REFERENCE_LOGPROB);
    view->values = column_or_null(sample, VALUE);
    if (view->trained || !sample->reply.n)
        return;
    view->gradients = NEW(float, sample->reply.n);
    view->trained = NEW(bool, sample->reply.n);
    for (int t = 0; t < sample->reply.n; t++)
        view->trained[t] = sample_trains(sample, t);
}

void batch_refresh(troupe_batch *batch)
{
    for (int i = 0; i < batch->rollout.n_rows; i++)
        refresh(batch, i);
}

void batch_spell_out(troupe_batch *batch, int index)
{
    const Tokenizer *tokenizer = batch->run->run->inputs.tokenizer;
    Sample *sample = &batch->rollout.batch.samples[index];
    Text *prompt = &batch->rollout.rows[index].prompt;
    if (!prompt->length)
        tokenizer_decode_all(tokenizer, sample->prompt.ids, sample->prompt.n, prompt);
    if (!sample->prompt_text.length && prompt->length)
        text_append(&sample->prompt_text, prompt->data, prompt->length);
    if (!sample->response.data && !sample->columns[SAMPLER_LOGPROB].n)
        tokenizer_decode_reply(tokenizer, sample->reply.ids, sample->reply.n, &sample->response);
    refresh(batch, index);
}

Entry *batch_take(troupe_batch *batch, Sample sample, Row row, int source)
{
    Rollout *rollout = &batch->rollout;
    int index = rollout->n_rows++;
    batch_close_sheet(batch);
    RESERVE(rollout->rows, batch->rows_capacity, (size_t)index + 1);
    RESERVE(batch->entries, batch->entries_capacity, (size_t)index + 1);
    sample.id = index;
    sample.score = NAN;
    *batch_add(&rollout->batch) = sample;
    rollout->rows[index] = row;
    Entry *entry = batch->entries[index] = NEW(Entry, 1);
    *entry = (Entry){{.row = source, .score = NAN}, batch, index};
    refresh(batch, index);
    return entry;
}

/* So the step's first batch has the keys that a built-in algorithm's has. */
uint64_t next_key(troupe_run *handle)
{
    return random_bits(rollout_key(handle->rollout, handle->run->config), handle->n_keys++);
}

Row row_for_reward(const Row *row)
{
    return (Row){.is_chat = row->is_chat,
                 .has_messages = row->has_messages,
                 .label_is_json = row->label_is_json,
                 .prompt = copy_of_text(&row->prompt),
                 .conversation = copy_of_text(&row->conversation),
                 .label = copy_of_text(&row->label),
                 .extra = copy_of_text(&row->extra)};
}

troupe_batch *troupe_rows(troupe_run *run)
{
    bool is_admitted = admit(run, __func__);
    troupe_batch *batch = troupe_new_batch(run);
    if (!is_admitted)
        return batch;
    const Config *config = run->run->config;
    Rollout made = *run->rollout;
    made.batch = (Batch){0};
    RowKind kind = config_row_kind(config);
    if (kind == ROWS_PROMPTS)
        rollout_add_prompts(run->run, &made, NO_BASELINE);
    else
        (kind == ROWS_PAIRS ? rollout_add_pairs : rollout_add_examples)(&made);
    for (int i = 0; i < made.batch.n; i++) {
        int source = i / (made.batch.n / made.n_rows);
        made.batch.samples[i].key = next_key(run);
        batch_take(batch, made.batch.samples[i], row_for_reward(&made.rows[source]), source);
    }
    free(made.batch.samples);
    return batch;
}

int troupe_size(const troupe_batch *batch)
{
    return batch && !batch->run->status ? batch->rollout.n_rows : 0;
}

int64_t troupe_tokens(const troupe_batch *batch)
{
    int64_t n = 0;
    for (int i = 0; i < troupe_size(batch); i++)
        for (int t = 0; t < batch->rollout.batch.samples[i].reply.n; t++)
            n += batch->entries[i]->view.trained[t];
    return n;
}

static Status check_index(troupe_batch *batch, int index, Error *err)
{
    if (index < 0 || index >= batch->rollout.n_rows)
        return bad_input(err, "there is no sequence %d in a batch of %d", index,
                         batch->rollout.n_rows);
    batch_spell_out(batch, index);
    return OK;
}

troupe_sequence *troupe_at(troupe_batch *batch, int index)
{
    static _Thread_local Entry nothing;
    if (ON_BATCH(batch, check_index(batch, index, &batch->run->err)) == TROUPE_OK)
        return &batch->entries[index]->view;
    nothing = (Entry){{.prompt_text = "", .reply_text = "", .row = -1, .score = NAN}};
    return &nothing.view;
}
