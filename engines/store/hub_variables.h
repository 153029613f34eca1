/* The HF_* variables and the token file, read as huggingface_hub reads them. */
#pragma once

#include "base/files.h"

const char *hub_endpoint(void);
Path hub_cache_root(void);
bool hub_flag(const char *name);
/* The name of the variable that forbids requests, or NULL. */
const char *hub_offline_variable(bool for_data);
Status hub_read_seconds(const char *name, const char *fallback, long *out, Error *err);
/* *token stays NULL if there is none; the caller frees it. *source names its variable or file. */
Status hub_find_token(char **token, Path *source, Error *err);
