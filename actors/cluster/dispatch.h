/* Who serves which request, and who is lost: a state machine with no I/O and no clock. Events go
 * in and actions come out.
 *
 * An actor serves one request at a time, in order of submission. Actors take turns when together
 * they would use more cores than there are, and when they share a GPU. An actor is put to sleep
 * only when it has no work and another on its GPU cannot go on without the room; its next request
 * wakes it. Messages may be lost, late or repeated. */
#pragma once

#include "protocol/inbox.h"
#include "protocol/message.h"

typedef struct {
    int cores;
    double heartbeat_timeout; /* Silent for this long: dead. */
    double stall_timeout;     /* Busy with no progress for this long: hung. */
    double resend_interval;
} DispatchLimits;

typedef struct {
    int cores;
    bool on_gpu;
    int gpu;
    size_t room;        /* Bytes of the GPU that it gives up in sleep; 0 if it never sleeps. */
    size_t moved;       /* Bytes that its sleep copies. */
    size_t shared_room; /* What the GPU has for all that may sleep: at least any one's room. */
} Needs;

enum {
    ANY_ACTOR = -1,
    SLEEP_REQUEST = -1 /* The id of the requests that dispatch makes itself. */
};

typedef struct {
    int64_t id;
    Role role;
    int actor;  /* Or ANY_ACTOR of the role. */
    bool light; /* Waits mostly for files, so it needs room but no turn. */
} Request;

typedef enum { EVENT_SUBMIT, EVENT_HEARTBEAT, EVENT_REPLY, EVENT_EXIT, EVENT_TICK } EventKind;

typedef struct {
    EventKind kind;
    double time;
    Request request; /* SUBMIT */
    int actor;       /* HEARTBEAT, REPLY, EXIT */
    Inbox inbox;     /* HEARTBEAT; a REPLY's ticket */
    uint64_t progress;
    bool more_follow; /* SUBMIT: decide nothing until they have come. */
} Event;

typedef enum {
    ACTION_SEND,
    ACTION_COMPLETE, /* The reply in this event is the request's result. Comes once a request. */
    ACTION_LOSE,     /* Its request goes back to the queue, for another actor of the role. */
} ActionKind;

typedef enum { LOST_EXITED, LOST_SILENT, LOST_STALLED } LossCause;

typedef struct {
    ActionKind kind;
    int actor;
    int64_t request, ticket;
    LossCause cause;
} Action;

typedef struct Dispatch Dispatch;

Dispatch *dispatch_create(DispatchLimits limits);
void dispatch_destroy(Dispatch *dispatch); /* Accepts NULL. */

/* Actors are numbered from 0. One gets work after its first heartbeat. */
int dispatch_add_actor(Dispatch *dispatch, Role role, Needs needs, double time);
/* Returns the number of actions; they last until the next call. */
int dispatch_handle(Dispatch *dispatch, const Event *event, const Action **actions);
