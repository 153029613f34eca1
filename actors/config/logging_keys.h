/* The `logging` section. */
#pragma once

#include "base/text.h"

typedef enum { WANDB_MODE_UNSET, WANDB_ONLINE, WANDB_OFFLINE, WANDB_DISABLED } WandbMode;
typedef enum { WANDB_RESUME_UNSET, WANDB_ALLOW, WANDB_MUST, WANDB_NEVER } WandbResume;

typedef struct {
    char *project, *entity, *name, *id, *group, *job_type, *notes;
    StringList tags;
    WandbMode mode;
    WandbResume resume;
    double interval, finish_timeout;
} WandbConfig;

typedef struct {
    int samples; /* Or ALL. */
    bool tensorboard, trace;
    WandbConfig wandb;
} LoggingConfig;
