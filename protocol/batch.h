/* Experience: what actors exchange. Token ids with explicit lengths, never padded. */
#pragma once

#include <math.h>

#include "base/error.h"
#include "base/text.h"
#include "base/tokens.h"

/* One number for each reply token. */
typedef enum {
    SAMPLER_LOGPROB,
    OLD_LOGPROB, /* The policy's before its update; the sampler's own where the gap is zero. */
    REFERENCE_LOGPROB,
    ENTROPY,
    TOKEN_REWARD,
    VALUE, /* Read at the position that predicts the token. */
    ADVANTAGE,
    RETURN,
    UNTRAINED, /* 1 for a token that is only context, and gets no output. */
    N_COLUMNS,
} Column;

typedef struct {
    float *at;
    int n;
} Floats;

/* Owns all that it points to. */
typedef struct {
    int64_t id;      /* Unique in its batch; results are matched by it. */
    uint64_t key;    /* Keys the random numbers that draw the reply, and dropout. */
    int64_t version; /* Of the weights that drew it. */
    Tokens prompt, reply;
    Text prompt_text, response, label;
    Text conversation;  /* The prompt's messages as JSON; empty if it is plain text. */
    bool greedy;        /* Decode at temperature 0, whatever the batch's settings. */
    bool truncated;     /* The reply ended at the length limit. */
    float score;        /* NAN if it could not be had. */
    Floats score_parts; /* By source, if they are logged apart. Only the scheduler knows this. */
    bool left_out;      /* Of the update. Only the scheduler knows this. */
    double reference_total; /* In a pair: the reply's log-probability under the reference. */
    double margin;          /* In a pair: by which this reply should win. */
    Floats columns[N_COLUMNS];

    /* For an encoder, whose whole input is the prompt. */
    Tokens places;      /* Rising. reply[i] is the original token at this index of the prompt. */
    int second_segment; /* The index in the prompt where token type 1 starts; 0 if none does. */
    Floats targets;     /* A class; a 0 or 1 for each label; a number for each output; or, with
                           places, the sentence order. */

    Tokens documents; /* Rising indices into prompt + reply, above 0, where a document starts. */
    bool resets_attention, resets_positions; /* At each of them. */

    /* A teacher's distribution for each trained token: [trained tokens, teaching_width]. The column
     * ENTROPY has its entropy. */
    Floats teacher_probs;
    Tokens teacher_ids; /* Only with a top k. */
} Sample;

/* Neighbours with equal prompts compute the prompt once. */
typedef struct {
    Sample *samples;
    int n;
    size_t capacity;
} Batch;

enum { MAX_BEAMS = 64 };

/* When a beam search ends, as in transformers. */
typedef enum { EARLY_STOPPING_FALSE, EARLY_STOPPING_TRUE, EARLY_STOPPING_NEVER } EarlyStopping;

typedef struct {
    int max_new_tokens, min_new_tokens, top_k;
    double temperature, top_p; /* Temperature 0 is greedy, with unscaled log-probabilities. */
    StringList stop;
    Tokens stop_token_ids;
    int num_beams;         /* 0 and 1 search nothing. */
    double length_penalty; /* A beam's log-probability is divided by its length to this power. */
    EarlyStopping early_stopping;
    double top_p_decay, top_p_min; /* top_p times the decay, each token; a decay of 0 is none. */
} Sampling;

static inline float logit_scale(double temperature)
{
    return temperature > 0 ? (float)(1 / temperature) : 1;
}

static inline bool sample_is_scored(const Sample *sample)
{
    return !isnan(sample->score);
}

/* The column, made of zeros if the sample lacks it. */
float *sample_column(Sample *sample, Column column);
static inline bool sample_trains(const Sample *sample, int token)
{
    return !sample->columns[UNTRAINED].n || sample->columns[UNTRAINED].at[token] == 0;
}
double sample_total(const Sample *sample, Column column); /* 0 if it lacks the column. */
int sample_trained_tokens(const Sample *sample);
/* Positions that the model gives it: a masked token's original takes none. */
static inline int64_t sample_length(const Sample *sample)
{
    return (int64_t)sample->prompt.n + (sample->places.n ? 0 : sample->reply.n);
}
/* That places, the second segment and documents lie within its tokens, and targets are finite. */
Status sample_check_marks(const Sample *sample, Error *err);
void sample_free(Sample *sample);

Sample *batch_add(Batch *batch); /* Zeroed but for its id. Moves the other samples. */
int64_t batch_reply_tokens(const Batch *batch);
int64_t batch_trained_tokens(const Batch *batch);
void batch_free(Batch *batch);
