/* All that a trainer's later steps depend on, as a folder: a Hugging Face model or a PEFT adapter,
 * with optimizer/ inside. It is fp32, and the same from every device and layout. */
#pragma once

#include "engines/train/optimizer.h"

/* Where the model came from. A frozen base is not saved, only how to get it again. */
typedef struct {
    const char *folder;          /* Has the tokenizer. */
    const char *name, *revision; /* The revision may be NULL. */
    bool is_random;              /* Drawn from `seed`, not read. */
    uint64_t seed;
} ModelOrigin;

/* Between steps. Flushes nothing to disk, and leaves no folder if it fails. */
Status state_save(const Model *model, Optimizer *optimizer, const ModelOrigin *origin,
                  const char *folder, Error *err);
/* Into a model and an optimizer that have taken no step; a frozen base is left as it is. Moments or
 * an average that were not kept start afresh, with a warning. `optimizer` may be NULL. */
Status state_restore(Model *model, Optimizer *optimizer, const char *folder, Error *err);
/* Those warnings alone, for a process that restores nothing itself. */
void state_warn_if_lacking(const char *folder, bool moments, bool average);

/* What optimizer/state.json says. */
typedef struct {
    bool has_moments, has_average;
    int steps, steps_at_scale;
    float loss_scale;
    DType dtype; /* That it computed in, and that a frozen base was rounded to. */
    bool base_is_random;
    uint64_t base_seed;
} SavedState;

Status state_describe(const char *folder, SavedState *out, Error *err);
Path state_weights_path(const char *folder);
Path state_average_path(const char *folder);
