/* What scoring.c and scoresheet.c share. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "actors/rewards/journal.h"
#include "actors/rewards/pool.h"
#include "actors/scheduler/scoresheet.h"

/* One source. */
typedef struct {
    Scoring *scoring;
    const RewardSource *source;
    RewardName name;
    Pool *pool; /* NULL for a model or a rule. */
    uint64_t fingerprint;
    atomic_bool has_warned;
} Term;

struct Scoring {
    const RewardConfig *reward;
    const Tokenizer *tokenizer;
    Journal *journal;
    Term *terms;
    int n_terms;
    bool asks_outside;
    atomic_bool gave_up;

    pthread_mutex_t
        lock; /* Guards the rest, and what sheets are owed. No pool is called under it. */
    pthread_cond_t answered;
    Scoresheet *sheets;
    bool interrupted;
    uint64_t recent_failures; /* A bit for each of the latest samples. */
    int n_recent;
};

OnAnswer scoresheet_keep_answer; /* Its context is a Term. */
void scoresheet_free(Scoresheet *sheet);
