/* The generator's state, and its work on the device. Private to this folder. */
#pragma once

#include "engines/generate/beams.h"
#include "engines/generate/generator.h"

/* What the launches of a recorded pass depend on, besides its rows. */
typedef struct {
    const void *weights;
    int stop_ids, candidates;
} Assumed;

struct Generator {
    const Model *model;
    const Tokenizer *tokenizer;
    Sequences sequences;
    Pass pass;
    Tensor cache, *block_caches;
    int most_beams;
    /* Of the current call. */
    Stopping stopping;
    Beams beams;
    int candidates; /* That each beam needs; 0 if tokens are drawn. */
    /* Passes that only decode, by their rows over RECORDED_ROWS. */
    Recording **recordings;
    Assumed assumed;
    double padding_flops;
    ReplyWatcher *watcher;
    void *watcher_context;
    /* On the host, one for each sequence that draws. */
    float *scales;
    Draw *draws;
    int32_t *ids, *zeros;
    TokenStats *outputs;
};

/* The head has no pass if the rows have no outputs. */
typedef struct {
    Head head;
    TopTokens top; /* For beams. */
} Choice;

/* Runs the pass that `sequences`, `scales` and `draws` describe, and then its copies of pages. */
Choice generator_pass(Generator *g);
void generator_copy_pages(Generator *g); /* Those that `sequences` lists. */
