#include "protocol/batch.h"

#include <stdlib.h>

#include "base/memory.h"

float *sample_column(Sample *sample, Column column)
{
    Floats *values = &sample->columns[column];
    if (!values->at || values->n != sample->reply.n) {
        free(values->at);
        *values = (Floats){NEW(float, sample->reply.n), sample->reply.n};
    }
    return values->at;
}

double sample_total(const Sample *sample, Column column)
{
    double total = 0;
    for (int t = 0; t < sample->columns[column].n; t++)
        total += sample->columns[column].at[t];
    return total;
}

int sample_trained_tokens(const Sample *sample)
{
    int n = 0;
    for (int t = 0; t < sample->reply.n; t++)
        n += sample_trains(sample, t);
    return n;
}

static bool rise_within(const Tokens *indices, int64_t first, int64_t end)
{
    for (int i = 0; i < indices->n; i++) {
        if (indices->ids[i] < first || indices->ids[i] >= end)
            return false;
        first = (int64_t)indices->ids[i] + 1;
    }
    return true;
}

static bool are_finite(const Floats *values)
{
    for (int i = 0; i < values->n; i++)
        if (!isfinite(values->at[i]))
            return false;
    return true;
}

Status sample_check_marks(const Sample *sample, Error *err)
{
    const char *fault = NULL;
    if (sample->places.n && sample->places.n != sample->reply.n)
        fault = "needs a masked place for each token of its reply";
    else if (!rise_within(&sample->places, 0, sample->prompt.n))
        fault = "has masked places that do not rise within its prompt";
    else if (sample->second_segment < 0 || sample->second_segment > sample->prompt.n)
        fault = "has a second segment that starts outside its prompt";
    else if (!rise_within(&sample->documents, 1, sample_length(sample)))
        fault = "has starts of documents that do not rise within its tokens";
    else if (!are_finite(&sample->targets))
        fault = "has a target that is NaN or infinite";
    return fault ? failure(err, "sample %lld %s", (long long)sample->id, fault) : OK;
}

void sample_free(Sample *sample)
{
    tokens_free(&sample->prompt);
    tokens_free(&sample->reply);
    text_free(&sample->prompt_text);
    text_free(&sample->response);
    text_free(&sample->label);
    free(sample->score_parts.at);
    text_free(&sample->conversation);
    for (int column = 0; column < N_COLUMNS; column++)
        free(sample->columns[column].at);
    tokens_free(&sample->places);
    free(sample->targets.at);
    tokens_free(&sample->documents);
    free(sample->teacher_probs.at);
    tokens_free(&sample->teacher_ids);
    *sample = (Sample){0};
}

Sample *batch_add(Batch *batch)
{
    RESERVE(batch->samples, batch->capacity, (size_t)batch->n + 1);
    batch->samples[batch->n] = (Sample){.id = batch->n};
    return &batch->samples[batch->n++];
}

int64_t batch_reply_tokens(const Batch *batch)
{
    int64_t total = 0;
    for (int i = 0; i < batch->n; i++)
        total += batch->samples[i].reply.n;
    return total;
}

int64_t batch_trained_tokens(const Batch *batch)
{
    int64_t total = 0;
    for (int i = 0; i < batch->n; i++)
        total += sample_trained_tokens(&batch->samples[i]);
    return total;
}

void batch_free(Batch *batch)
{
    for (int i = 0; i < batch->n; i++)
        sample_free(&batch->samples[i]);
    free(batch->samples);
    *batch = (Batch){0};
}
