/* An actor's process. */
#pragma once

#include "actors/roles/guest_settings.h"

typedef struct {
    Hello hello;                   /* Its role and place; the texts are empty. */
    const char *target, *key_file; /* As run_connect takes them. */
    const GuestSettings *guest;    /* NULL if the scheduler started it. */
    char *const *command_line;     /* By which a guest starts afresh. */
} Engagement;

/* Serves the run until it says stop. If the working thread is busy then, ends the process. */
Status actor_serve(const Engagement *engagement, Error *err);
