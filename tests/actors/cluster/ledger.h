/* Watches the events that go into dispatch and the actions that come out, keeps plain books of its
 * own, and fails the test when dispatch breaks a promise. */
#pragma once

#include "actors/cluster/dispatch.h"

enum { MAX_ACTORS = 12, MAX_REQUESTS = 4096, MAX_IDS = 256, N_GPUS = 2 };
enum { N_NODES = 2, MOST_RANKS = 3 };

typedef enum { QUEUED, IN_FLIGHT, COMPLETED, CANCELLED, DROPPED } Fate;

typedef struct {
    Request request;
    Fate fate;
} Entry;

typedef struct {
    bool live, joined, ready, draining, busy, awake, received;
    Role role;
    Needs ranks[MOST_RANKS]; /* Zeros need nothing. */
    Entry *entry;            /* Its latest request; NULL for a sleep. */
    int n_pinned;            /* That are queued. */
    int64_t ticket;
    uint64_t progress;
    double heard, progressed, sent;
} Account;

typedef struct {
    uint64_t seed; /* Named in a failure. */
    DispatchLimits limits;
    size_t shared_room[N_NODES * N_GPUS];
    Account actors[MAX_ACTORS];
    int n_entries, n_unpinned[N_ROLES]; /* The latter counts those that are queued. */
    int64_t last_ticket;
    Entry *by_id[MAX_IDS]; /* NULL while the id is free. */
    Entry *entries;        /* MAX_REQUESTS of them, in order of submission. */
} Ledger;

void ledger_fail(const Ledger *ledger, const char *promise, const char *file, int line);
#define expect(ledger, promise) \
    ((promise) ? (void)0 : ledger_fail((ledger), #promise, __FILE__, __LINE__))

void ledger_add_actor(Ledger *ledger, int number, Role role, const Needs *ranks, int n_ranks,
                      double time);
size_t account_room(const Account *account, int gpu); /* GPUs are numbered through the nodes. */
/* dispatch_handle, checked. */
int ledger_handle(Ledger *ledger, Dispatch *dispatch, const Event *event, const Action **actions);
