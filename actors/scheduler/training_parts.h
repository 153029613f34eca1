/* What the loop in training.c is made of. */
#pragma once

#include "actors/scheduler/training.h"

/* For `troupe status`. */
static inline void training_note_state(const Training *t, const char *state, int64_t finished)
{
    cluster_note_progress(t->run->cluster, state, finished, t->run->n_steps);
}

/* training_step.c */
Status training_begin_step(Training *t, Error *err); /* Waits for its rollout. */
Status training_finish_step(Training *t, Status learnt, Error *err);

/* training_state.c */
/* Waits for it only if it `is_last`. */
Status training_save_checkpoint(Training *t, bool is_last, bool owes_evaluation, Error *err);
Status training_roll_back(Training *t, Error *err); /* To the newest checkpoint, or the origin. */
