/* What the parts of dispatch share: dispatch.c follows each actor's life, dispatch_queue.c keeps
 * the requests, dispatch_needs.c the nodes and GPUs, and dispatch_turns.c chooses what starts next.
 */
#pragma once

#include <sys/queue.h>

#include "actors/cluster/dispatch.h"

typedef struct Member Member;
typedef TAILQ_HEAD(MemberList, Member) MemberList;

/* A request, from its submission until it is completed, cancelled or dropped. */
typedef struct Job {
    Request request;
    int64_t order;   /* Of submission, from 1. */
    int64_t horizon; /* The latest order when it was first short of room, or 0. */
    Member *server;  /* NULL while it is queued. */
    TAILQ_ENTRY(Job) in_queue;
} Job;
typedef TAILQ_HEAD(JobList, Job) JobList;

typedef struct Node {
    int number, cores_in_use;
    int cores_claimed; /* By older requests that cannot start, during one search. */
    SLIST_ENTRY(Node) in_dispatch;
} Node;

/* What an actor's ranks need of one node. */
typedef struct {
    Node *node;
    int cores;
} NodeUse;

/* What an actor's ranks need of one GPU. */
typedef struct GpuUse {
    Member *member;
    struct Gpu *gpu;
    size_t room;
    TAILQ_ENTRY(GpuUse) in_holders;
} GpuUse;

typedef struct Gpu {
    int node, number;
    size_t shared_room, held_room;
    TAILQ_HEAD(, GpuUse) holders; /* Those that are awake and could sleep. */
    bool taken;
    /* What older requests that cannot start keep from later ones, during one search. */
    bool turn_claimed;
    int64_t horizon;
    SLIST_ENTRY(Gpu) in_dispatch;
} Gpu;

/* Idle replicas so alike that either all can start a request or none, so only the first is
 * asked. Never empty. */
typedef struct Pool {
    MemberList members; /* The longest idle first. */
    LIST_ENTRY(Pool) in_role;
} Pool;

typedef enum { MEMBER_STARTING, MEMBER_IDLE, MEMBER_BUSY } MemberState;

struct Member {
    int number;
    Role role;
    NodeUse *nodes;
    GpuUse *gpus;
    int n_nodes, n_gpus;
    size_t moved; /* The most that one rank's sleep copies. */
    MemberState state;
    bool ready, draining;
    bool awake; /* May hold its room: from a request's start until a sleep's end. */
    double heard, progressed;
    uint64_t progress;
    JobList pinned;

    /* While busy. */
    int64_t request; /* Its id, SLEEP_REQUEST, or NO_REQUEST once cancelled. */
    Job *job;        /* NULL for the last two. */
    int64_t ticket;
    double sent;
    bool received, has_cores, has_gpus;

    /* While idle. */
    int64_t idle_order;
    Pool *pool;
    bool called; /* Is in Dispatch.called, not in a pool. */

    TAILQ_ENTRY(Member) in_heard, in_busy, in_idle;
};

typedef struct {
    JobList queue; /* Those for any replica, oldest first. */
    int n_queued;  /* With the pinned. */
    LIST_HEAD(, Pool) pools;
} RoleState;

struct Dispatch {
    DispatchLimits limits;
    double time;
    bool changed; /* Since it was last found that nothing can start. */
    int64_t tickets, submissions, idlings;
    void *jobs_by_id; /* A tsearch tree, which owns them. */
    RoleState roles[N_ROLES];
    SLIST_HEAD(, Node) nodes;
    SLIST_HEAD(, Gpu) gpus;
    MemberList heard;  /* All, the longest silent first. */
    MemberList busy;   /* The longest without progress first. */
    MemberList called; /* The idle that have pinned requests, by the oldest of those. */

    Member **members; /* By number; NULL where it is free. */
    int *free_numbers;
    Action *actions;
    int n_numbers, n_free_numbers, n_actions;
    size_t members_capacity, free_numbers_capacity, actions_capacity;
};

Job *job_submit(Dispatch *d, Request request);
Job *job_find(const Dispatch *d, int64_t id); /* Or NULL. */
void job_start(Dispatch *d, Job *job, Member *server);
void job_requeue(Dispatch *d, Job *job);
void job_forget(Dispatch *d, Job *job);
void jobs_destroy(Dispatch *d);

void needs_record(Dispatch *d, Member *m, const Needs *ranks, int n_ranks);
bool needs_are_alike(const Member *a, const Member *b);
void needs_free(Member *m);
void needs_destroy(Dispatch *d);

typedef struct {
    Member *member; /* NULL if nothing can start. */
    Job *job;       /* NULL if the member is to sleep. */
} Turn;

/* To be called after a change to its state, its readiness or its first pinned request. */
void turns_refile(Dispatch *d, Member *m);
void turns_unfile(Dispatch *d, Member *m);
Turn turns_next(Dispatch *d);
/* Take and give back the cores and the GPUs. */
void turn_begin(Dispatch *d, Turn turn);
void turn_end(Member *m);
void turns_set_awake(Member *m, bool awake);
