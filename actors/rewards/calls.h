/* Which call to an outside source goes next, where and when: a state machine with no I/O and no
 * clock. */
#pragma once

#include "actors/rewards/attempt.h"

enum { ANY_ADDRESS = -1 };

typedef struct SourceCall {
    json_t *questions;
    int *ids;
    int only_address; /* A trial's, or ANY_ADDRESS. */
    int address, attempts;
    double not_before, started;
    int64_t successes_before;
    struct SourceCall *next;
} SourceCall;

typedef struct {
    int in_flight, failures; /* Failures in a row; those of one moment count once. */
    double failed_at, rests_until;
} SourceAddress;

/* Set the first seven; the rest starts as zero. */
typedef struct {
    SourceAddress *addresses;
    int n_addresses, concurrency, max_attempts;
    bool retries_singly; /* Any failure may be the fault of one sample. */
    void (*deliver)(void *context, int id, json_t *answer);
    void *context;

    SourceCall *waiting, *last;
    int in_flight, turn;
    int64_t successes, unheard, draws;
    bool refused, failed;
    Error error; /* The refusal, or the latest failure for good. */
} Calls;

SourceCall *call_create(int only_address);
void call_add(SourceCall *call, int id, json_t *question);
void call_destroy(SourceCall *call); /* Accepts NULL. */

void calls_submit(Calls *calls, SourceCall *call);
/* Takes a call out of the queue and gives it an address. If none may go yet, returns NULL and says
 * when to look again, which may be INFINITY. */
SourceCall *calls_start(Calls *calls, double now, double *when);
/* Delivers the attempt's answers, and queues or fails the rest. True if it will be tried again. */
bool calls_finish(Calls *calls, SourceCall *call, Outcome outcome, Attempt *attempt, double now);
