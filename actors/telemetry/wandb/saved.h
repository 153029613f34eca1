/* What `wandb login --host`, `wandb init` and `wandb offline` have saved in W&B's settings files.
 */
#pragma once

#include "base/files.h"

/* The working directory's file outranks the user's. NULL if neither has the setting; else the
 * caller frees it, and *source is its file. */
char *wandb_saved_setting(const char *name, Path *source);
