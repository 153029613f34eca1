/* A service's keys: read from the environment, sent with each request, and kept out of messages. */
#pragma once

#include "actors/rewards/source.h"
#include "base/text.h"

typedef struct {
    char **headers, **keys; /* Each to a NULL. The headers are all that a request needs. */
    int n_headers, n_keys;
    Text query;
} Credentials;

/* Free *out even after a failure. */
Status credentials_read(Credentials *out, const RewardSource *source, Error *err);
void credentials_free(Credentials *credentials);

/* With the parameters of `query_env`. The caller frees it. */
char *credentials_url(const Credentials *credentials, const char *url);
/* Overwrites each key with stars. False if there were none. */
bool credentials_hide(const Credentials *credentials, char *bytes, size_t length);
