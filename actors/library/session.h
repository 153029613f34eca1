/* What a library caller's run has beyond a built-in algorithm's. */
#pragma once

#include "actors/library/handles.h"
#include "actors/scheduler/driver.h"

typedef struct Session {
    Config config;
    Driver *driver;
    Training *training;
    bool has_begun, has_ended;
    bool is_in_next; /* So a call comes from the evaluation. */
    bool was_misused;
    void (*evaluate)(troupe_run *, void *context);
    void *context;
    json_t *read_settings; /* Their texts, by key. */
} Session;

/* Has actors started from the `troupe` program that was installed with this library. */
Status find_program(Error *err);
void warn_of_unread_args(const Session *session);
