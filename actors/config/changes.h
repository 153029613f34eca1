/* How two runs' settings differ, and which differences a resumed run must be asked about. */
#pragma once

#include "actors/config/config.h"

/* A line for each key, as in "seed: 0 -> 1". */
typedef struct {
    StringList results;  /* The run would not be the same one. */
    StringList rounding; /* It would, but not to the bit. */
    StringList services; /* A reward service has moved. */
} Changes;

/* Passes over the keys that only name files: compare those by their content. */
Changes config_changes(const Config *before, const Config *after);
void changes_free(Changes *changes);
