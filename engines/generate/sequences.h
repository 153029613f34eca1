/* Continuous batching: which sequences run, and what each feeds the model next. No device. */
#pragma once

#include "engines/generate/page_pool.h"
#include "engines/models/packed.h"
#include "protocol/batch.h"

typedef struct {
    Sample *sample;
    Tokens pages;
    int cached;    /* Positions whose keys are in the pages. */
    int max_reply; /* Its pages are reserved for this many, so nothing is ever preempted. */
    bool follows;  /* Waits for the sequence before it to finish their common prompt. */
    bool finished;
} Sequence;

typedef struct {
    int max_sequences, max_rows, max_length;
    int32_t decoder_start; /* What an encoder-decoder is fed after its prompt; else -1. */
    PagePool pool;
    Sequence *running; /* In order of admission. */
    int n_running;

    /* The next forward pass. */
    Packed packed;
    int n_decoding;     /* Its first rows, one a sequence. */
    Tokens drawing;     /* For each output, the index in `running` that draws from it. */
    Tokens page_copies; /* Pairs (to, from) to copy before the pass after it. */
} Sequences;

/* n_pages must cover one sequence of max_length, and with an encoder so must max_rows. */
Sequences sequences_create(int max_sequences, int max_rows, int max_length, int n_pages,
                           int32_t decoder_start);
void sequences_destroy(Sequences *sequences);

/* Starts as many of the waiting samples as fit, `unit` at a time, and returns how many. The
 * samples of a unit have one prompt, and run side by side. */
int sequences_admit(Sequences *sequences, Sample *waiting, int n_waiting, int unit,
                    int max_new_tokens);
/* Fills the next pass: a token of each decoding sequence, then prompts while rows remain. */
void sequences_plan(Sequences *sequences);
/* Repeats the last row of a pass that only decodes. */
void sequences_pad(Sequences *sequences, int rows);
/* Gives one running sequence the past of another, of the same prompt and length. */
void sequences_fork(Sequences *sequences, int to, int from);
void sequences_retire_finished(Sequences *sequences);
