/* W&B's requests, each tried once. */
#pragma once

#include "actors/telemetry/wandb/settings.h"
#include "protocol/http.h"

typedef struct {
    const WandbSettings *settings;
    Http *http;
    atomic_bool cancel;
    bool may_pass; /* Of the last failure: trying again could help. */
    json_t *run;   /* name, project and entity; after api_upsert, as the server knows them. */
} Api;

/* *run is what the server holds of the run, with its strings of JSON parsed, or NULL if nothing.
 * The caller owns it. */
Status api_find_run(Api *api, json_t **run, Error *err);
/* Creates or updates the run. `fields` is as WandbSettings.run. */
Status api_upsert(Api *api, json_t *fields, const json_t *config, Error *err);
/* *stopped if the user has pressed Stop. */
Status api_stream(Api *api, const json_t *request, bool *stopped, Error *err);
Status api_put_file(Api *api, const char *folder, const char *name, Error *err);

char *api_run_page(const Api *api); /* The caller frees it. */
