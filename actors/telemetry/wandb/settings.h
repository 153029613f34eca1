/* Where a run goes in W&B: from `logging.wandb`, the WANDB_* variables, then W&B's own files. */
#pragma once

#include "actors/config/logging_keys.h"
#include "base/json.h"

typedef struct {
    WandbMode mode;
    WandbResume resume;
    /* Those that are known of name (the run's id), project, entity, displayName, groupName,
     * jobType, notes, tags, host and commit, as W&B's API calls them. */
    json_t *run;
    char *base_url, *key;
    char *directory; /* Holds wandb/ in place of the run folder. May be NULL. */
    bool console;
    double interval, finish_timeout, request_timeout;
} WandbSettings;

/* The mode is WANDB_DISABLED if there is no project. Free them even after a failure. */
Status wandb_settings_read(WandbSettings *settings, const WandbConfig *config, Error *err);
void wandb_settings_free(WandbSettings *settings);

/* Settles the run's id and keeps it in the run folder. *is_new if it was made up just now. */
Status wandb_settle_id(WandbSettings *settings, const char *folder, bool *is_new, Error *err);
/* A checkpoint carries the id. Its own run takes it back if that was lost; a fork keeps off it. */
Status wandb_stamp_id(const char *folder, const char *checkpoint, Error *err);
Status wandb_inherit_id(const char *folder, const char *checkpoint, bool is_fork, Error *err);
