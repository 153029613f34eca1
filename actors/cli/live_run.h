/* What status, scale, stop and listen share: asking a live run, and reading one that is not. */
#pragma once

#include "actors/cli/arguments.h"
#include "actors/roles/address.h"
#include "base/json.h"

#define TARGET_HELP \
    "  --key-file FILE  The run's key, with which its HOST:PORT may stand in for RUN_DIR\n"

/* Start from {.target, .key_file}. */
typedef struct {
    const char *target, *key_file;
    json_t *status; /* The latest answer. */
    bool remote;
    bool gone; /* The last request failed because nothing listens. */
    Transport *transport;
    int64_t ticket;
} LiveRun;

/* Reads RUN_DIR, --key-file and any `extra` flag, or prints `help`. `usage` needs only its command
 * and takes_several. */
Status live_run_parse(LiveRun *run, Arguments *arguments, Usage usage, Flag extra, const char *help,
                      int argc, char **argv, Error *err);
/* Takes the command, and repeats it until it is answered or the time is up. */
Status live_run_ask(LiveRun *run, json_t *command, Error *err);
void live_run_close(LiveRun *run);

/* A status object from the folder's files alone. The caller owns it. */
json_t *recorded_status(const char *run_folder, const char *state);
long long member_integer(const json_t *object, const char *key);
