/* W&B's servers. The hosted service has two names: its client's default was api.wandb.ai, and is
 * now api.forge.coreweave.com. The caller frees each result. */
#pragma once

#include "base/error.h"

/* Of the hosted service, under the name that `wandb login` has stored a key for. */
char *wandb_default_url(void);
/* Trims *url, and refuses what is no API's address. `source` is where it was set. */
Status wandb_check_url(char **url, const char *source, Error *err);
char *wandb_stored_key(const char *base_url); /* From .netrc; NULL if there is none. */
char *wandb_app_url(const char *base_url);    /* Where its web pages are. */
