/* Fake actors on a network that loses, delays, reorders and repeats messages, around the real
 * dispatch and the real inbox. It checks what truly happens; the ledger checks what dispatch says.
 */
#pragma once

#include "tests/actors/cluster/ledger.h"

enum { MAX_BACKLOG = 16, MAX_DELAY = 12, MAX_PACKETS = 128, MAX_ROOM = 12, FOR_EVER = 1 << 30 };

typedef struct {
    int64_t ticket;
    const Entry *entry; /* NULL for a sleep. */
} Work;

typedef struct {
    int life; /* Tells the holders of one number apart; 0 while there is none. */
    int stopped_until, cut_off_until;
    bool hung;
    bool at_fault; /* Dispatch has reason to give it up. */
    bool awake;
    Inbox inbox;
    Work backlog[MAX_BACKLOG], done;
    int n_backlog, seconds_left;
    int64_t last_ticket;
    const Entry *load, *last_served;
    uint64_t progress;
} FakeActor;

typedef struct {
    int life;
    bool to_actor;
    Event event;
    Work work; /* What it asks for, or answers. */
} Packet;

/* How often each thing happened, to show that the schedules reach it. */
typedef struct {
    int events, completed, resent, reissued, sleeps, released, lost[LOST_STALLED + 1];
    int served_after_cancel, served_behind_another, ids_reused_in_flight;
} Tally;

typedef struct {
    Ledger ledger;
    Dispatch *dispatch;
    Tally *tally;
    uint64_t draws;
    int now, lives;
    bool calm; /* Faults have stopped. */
    FakeActor actors[MAX_ACTORS];
    int n_arriving[MAX_DELAY + 1];
    Packet (*arriving)[MAX_PACKETS]; /* By the second, modulo MAX_DELAY + 1. */
} World;

World *world_create(uint64_t seed, DispatchLimits limits, Tally *tally);
void world_destroy(World *w);
int world_draw(World *w, int limit);

/* One that prepares is sent a load, and is made ready after it. */
void world_add_actor(World *w, Role role, const Needs *ranks, int n_ranks);
/* Gives it the lowest free id. */
const Entry *world_submit(World *w, Request request, bool more_follow);
void world_tell_dispatch(World *w, Event event);
void world_pass_second(World *w);
