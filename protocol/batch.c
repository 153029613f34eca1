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
