/* Who serves which request, and who is lost: a state machine with no I/O and no clock. Events go
 * in and actions come out. Messages may be lost, late or repeated.
 *
 * An actor serves one request at a time: the oldest that it may serve. Of a role's idle replicas,
 * the one that has been idle longest goes first, among those that can start. Actors take turns when
 * together they would use more cores than a node has, and when they share a GPU; the oldest request
 * has the next turn, so none waits for ever. An actor of several ranks takes all their cores and
 * GPUs at once, and sleeps as one.
 *
 * An actor is put to sleep only when another on its GPU cannot go on without the room; its next
 * request wakes it. As that is slow, those awake first serve what was queued when the room was
 * first wanted.
 *
 * An event's cost grows with the number of distinct Needs, and with the logarithm of the queue. */
#pragma once

#include "protocol/inbox.h"
#include "protocol/message.h"

typedef struct {
    int cores;                /* Of each node. */
    double heartbeat_timeout; /* Silent for this long: dead. */
    double stall_timeout;     /* Busy with no progress for this long: hung. */
    double resend_interval;
} DispatchLimits;

/* Of one rank. */
typedef struct {
    int cores;
    bool on_gpu;
    int gpu;
    size_t room;        /* Bytes of the GPU that it gives up in sleep; 0 if it never sleeps. */
    size_t moved;       /* Bytes that its sleep copies. */
    size_t shared_room; /* What the GPU has for all that may sleep: at least any one's room.
                         * The figure of the actor added last holds for its GPU. */
    bool prepares;      /* Takes only the requests that are pinned to it, until EVENT_READY. */
    int node;
} Needs;

enum {
    ANY_ACTOR = -1,
    SLEEP_REQUEST = -1, /* The id of the requests that dispatch makes itself. */
    NO_REQUEST = -2,
};

typedef struct {
    int64_t id; /* 0 or more. Free again once the request is completed, cancelled or dropped. */
    Role role;
    int actor;  /* The one that it is pinned to, or ANY_ACTOR of the role. */
    bool light; /* Waits mostly for files, so it needs room but no turn. */
} Request;

typedef enum {
    EVENT_SUBMIT,
    EVENT_HEARTBEAT,
    EVENT_REPLY,
    EVENT_EXIT, /* The actor has ended, or is given up. */
    EVENT_TICK,
    EVENT_READY, /* The actor has prepared. */
    EVENT_DRAIN, /* The actor gets no new work, and is released once it is not busy. */
    /* The request is never sent again and never completes; an unknown id is ignored. An actor that
     * has it stays busy until it answers, or its heartbeats show that no answer is coming, and no
     * action marks that moment. A copy already on its way may still be served, but not after a
     * later request to that actor. */
    EVENT_CANCEL,
} EventKind;

typedef struct {
    EventKind kind;
    double time;
    Request request; /* SUBMIT; CANCEL's id */
    int actor;       /* HEARTBEAT, REPLY, EXIT, READY, DRAIN */
    Inbox inbox;     /* HEARTBEAT; a REPLY's ticket */
    uint64_t progress;
    bool more_follow; /* Start no request until they have come. */
} Event;

typedef enum {
    ACTION_SEND,
    ACTION_COMPLETE, /* The reply in this event is the request's result. Comes once a request. */
    /* After these two the actor is gone: its number, cores and room are free, and the requests
     * pinned to it are dropped. */
    ACTION_LOSE,    /* `request` went back to the front of the queue, or is NO_REQUEST. */
    ACTION_RELEASE, /* It has drained. */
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

/* Actors are numbered from 0, and free numbers are used again, so see to all the actions of an
 * event before adding one. It gets work after its first heartbeat. */
int dispatch_add_ranks(Dispatch *dispatch, Role role, const Needs *ranks, int n_ranks, double time);
/* Returns the number of actions; they last until the next call. */
int dispatch_handle(Dispatch *dispatch, const Event *event, const Action **actions);
/* Requests that wait to start, pinned or not. */
int dispatch_queued(const Dispatch *dispatch, Role role);
