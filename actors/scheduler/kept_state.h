/* A block of a custom algorithm's memory, which checkpoints hold. */
#pragma once

#include <stddef.h>

#include "base/error.h"

enum { MAX_KEPT_BYTES = 1 << 30 };

/* With {0}, every function does nothing. */
typedef struct {
    void *bytes; /* The algorithm's own. */
    size_t size;
    void *at_start, *before_step;
} KeptState;

KeptState kept_state_create(void *bytes, size_t size);
void kept_state_release(KeptState *state);

void kept_state_begin_step(KeptState *state);
void kept_state_undo_step(KeptState *state);

Status kept_state_write(const KeptState *state, const char *checkpoint, Error *err);
/* Where the checkpoint is "" or holds none, the block gets its first content back. */
Status kept_state_read(KeptState *state, const char *checkpoint, Error *err);
