/* An actor's process. */
#pragma once

#include "actors/roles/guest_settings.h"

typedef struct {
    Role role;
    const char *target, *key_file; /* As run_connect takes them. */
    const GuestSettings *guest;    /* NULL for a child of the scheduler. */
    char *const *command_line;     /* By which a guest starts afresh. */
} Engagement;

/* Serves the run until it says stop. If the working thread is busy then, ends the process. */
Status actor_serve(const Engagement *engagement, Error *err);
