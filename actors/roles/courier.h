/* The thread that owns an actor's socket. It sends heartbeats, so that a long request does not look
 * like death, and decides when the actor is done. */
#pragma once

#include <time.h>

#include "actors/roles/line.h"
#include "protocol/inbox.h"
#include "protocol/transport.h"

typedef struct {
    Hello hello; /* Its role, place and threads. */
    PeerId self;
    const char *target, *key_file; /* As run_connect takes them. */
    bool is_guest;                 /* Started by hand. */
    bool was_in; /* It is joining again, so the run's silence is no sign of a wrong address. */
    Line *line;
    clockid_t worker_clock;
    const atomic_int *interrupts; /* How often it has been asked to leave. */

    /* The rest starts as zeros. */
    Transport *transport;
    Text address; /* The run folder's record of it, when the transport was opened. */
    Inbox inbox;
    Message *last_reply;
    long served; /* Requests, other than loads, that went well. */
    bool heard, leaving, stays, warned, done;
    bool rejoins;   /* It is done because it is to start afresh. */
    bool fruitless; /* It then had failed, or was stuck, before it served anything. */
    double silence; /* Seconds since the run last spoke. */
    /* One that the run counts as its own does not wait for another run. */
    double patience, cut_off_for; /* Seconds without a connection: that it bears, and so far. */
    bool is_sharded;
    double began;
    struct timespec worker_time;
} Courier;

Status courier_connect(Courier *courier, Error *err);
/* Carries messages until the actor is to end, with the status that it returns. */
Status courier_run(Courier *courier, Error *err);
bool courier_worker_is_busy(const Courier *courier);
void courier_release(Courier *courier);
