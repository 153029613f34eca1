#include "actors/cluster/dispatch.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

typedef enum { STARTING, IDLE, BUSY, LOST } State;

typedef struct {
    Role role;
    Needs needs;
    State state;
    bool awake; /* Holds its room: from a request's start until a sleep's end. */
    double heard, progressed, sent;
    uint64_t progress;
    Request request; /* While busy. */
    int64_t ticket;
} Member;

struct Dispatch {
    DispatchLimits limits;
    int cores_in_use;
    int64_t tickets;
    Member *members;
    Request *queue;
    Action *actions;
    int n_members, n_queued, n_actions;
    size_t members_capacity, queue_capacity, actions_capacity;
};

Dispatch *dispatch_create(DispatchLimits limits)
{
    Dispatch *d = NEW(Dispatch, 1);
    d->limits = limits;
    return d;
}

void dispatch_destroy(Dispatch *d)
{
    if (!d)
        return;
    free(d->members);
    free(d->queue);
    free(d->actions);
    free(d);
}

int dispatch_add_actor(Dispatch *d, Role role, Needs needs, double time)
{
    RESERVE(d->members, d->members_capacity, (size_t)d->n_members + 1);
    d->members[d->n_members] = (Member){.role = role, .needs = needs, .heard = time};
    return d->n_members++;
}

static Action *emit(Dispatch *d, ActionKind kind, const Member *m)
{
    RESERVE(d->actions, d->actions_capacity, (size_t)d->n_actions + 1);
    d->actions[d->n_actions] = (Action){kind, (int)(m - d->members), m->request.id, m->ticket};
    return &d->actions[d->n_actions++];
}

static void enqueue(Dispatch *d, Request request, int position)
{
    RESERVE(d->queue, d->queue_capacity, (size_t)d->n_queued + 1);
    memmove(d->queue + position + 1, d->queue + position,
            (size_t)(d->n_queued++ - position) * sizeof *d->queue);
    d->queue[position] = request;
}

static int cores_for(const Member *m, const Request *request)
{
    return request->light || request->id == SLEEP_REQUEST ? 0 : m->needs.cores;
}

static void leave_request(Dispatch *d, Member *m, State next)
{
    d->cores_in_use -= m->state == BUSY ? cores_for(m, &m->request) : 0;
    m->state = next;
}

static void lose(Dispatch *d, Member *m, LossCause cause)
{
    if (m->state == BUSY && m->request.id != SLEEP_REQUEST)
        enqueue(d, m->request, 0);
    m->awake = false;
    leave_request(d, m, LOST);
    emit(d, ACTION_LOSE, m)->cause = cause;
}

static void send(Dispatch *d, Member *m, double time)
{
    m->sent = time;
    emit(d, ACTION_SEND, m);
}

static void begin_request(Dispatch *d, Member *m, Request request, double time)
{
    m->state = BUSY;
    m->awake = true;
    m->request = request;
    m->ticket = ++d->tickets;
    m->progressed = time;
    d->cores_in_use += cores_for(m, &request);
    send(d, m, time);
}

static bool share_gpu(const Member *a, const Member *b)
{
    return a->needs.on_gpu && b->needs.on_gpu && a->needs.gpu == b->needs.gpu;
}

static bool gpu_is_taken(const Dispatch *d, const Member *m)
{
    for (const Member *other = d->members; other < d->members + d->n_members; other++)
        if (share_gpu(m, other) && other->state == BUSY && !other->request.light)
            return true;
    return false;
}

/* The bytes that others must give up before it can be awake. */
static size_t shortfall(const Dispatch *d, const Member *m)
{
    size_t wanted = 0;
    for (const Member *other = d->members; other < d->members + d->n_members; other++)
        if (share_gpu(m, other) && (other == m || other->awake))
            wanted += other->needs.room;
    return wanted - MIN(wanted, m->needs.shared_room);
}

static bool may_serve(const Dispatch *d, const Member *m, const Request *request)
{
    return m->role == request->role &&
           (request->actor == ANY_ACTOR || request->actor == m - d->members);
}

static bool has_turn(const Dispatch *d, const Member *m, const Request *request)
{
    int cores = cores_for(m, request);
    return m->state == IDLE && may_serve(d, m, request) &&
           (request->light || !gpu_is_taken(d, m)) &&
           (!cores || !d->cores_in_use || d->cores_in_use + cores <= d->limits.cores);
}

static Member *free_member(const Dispatch *d, const Request *request)
{
    for (Member *m = d->members; m < d->members + d->n_members; m++)
        if (has_turn(d, m, request) && !shortfall(d, m))
            return m;
    return NULL;
}

static void assign_queued(Dispatch *d, double time)
{
    bool waiting[N_ROLES] = {false};
    int kept = 0;
    for (int i = 0; i < d->n_queued; i++) {
        Request request = d->queue[i];
        Member *m = waiting[request.role] ? NULL : free_member(d, &request);
        if (!m) {
            /* A request for one replica does not hold up the others. */
            waiting[request.role] |= request.actor == ANY_ACTOR;
            d->queue[kept++] = request;
            continue;
        }
        begin_request(d, m, request, time);
    }
    d->n_queued = kept;
}

static bool has_work(const Dispatch *d, const Member *m)
{
    for (int i = 0; i < d->n_queued; i++)
        if (may_serve(d, m, &d->queue[i]))
            return true;
    return m->state != IDLE;
}

/* The cheapest that frees enough by itself, or else the largest. */
static bool sleeps_sooner(const Needs *a, const Needs *b, size_t missing)
{
    return a->room >= missing && b->room >= missing ? a->moved < b->moved : a->room > b->room;
}

/* NULL if all that are without work would not free enough. */
static Member *next_to_sleep(const Dispatch *d, const Member *waiting)
{
    Member *chosen = NULL;
    size_t missing = shortfall(d, waiting), available = 0;
    for (Member *m = d->members; m < d->members + d->n_members; m++) {
        if (!share_gpu(m, waiting) || !m->awake || !m->needs.room || has_work(d, m))
            continue;
        available += m->needs.room;
        if (!chosen || sleeps_sooner(&m->needs, &chosen->needs, missing))
            chosen = m;
    }
    return missing && available >= missing ? chosen : NULL;
}

/* Only a role's first request can be about to start. A sleep takes the GPU's turn. */
static void make_room(Dispatch *d, double time)
{
    bool waiting[N_ROLES] = {false};
    for (int i = 0; i < d->n_queued; i++) {
        const Request *request = &d->queue[i];
        Member *sleeper = NULL;
        for (const Member *m = d->members; m < d->members + d->n_members && !sleeper; m++)
            if (!waiting[request->role] && has_turn(d, m, request) && !gpu_is_taken(d, m))
                sleeper = next_to_sleep(d, m);
        if (sleeper)
            begin_request(d, sleeper, (Request){SLEEP_REQUEST, sleeper->role, ANY_ACTOR}, time);
        waiting[request->role] |= request->actor == ANY_ACTOR;
    }
}

static void hear_heartbeat(Dispatch *d, Member *m, const Event *event)
{
    if (m->state == STARTING)
        m->state = IDLE;
    if (event->progress > m->progress) {
        m->progress = event->progress;
        m->progressed = event->time;
    }
    bool went_missing = event->inbox.ticket < m->ticket || event->inbox.answered;
    if (m->state == BUSY && went_missing && event->time - m->sent >= d->limits.resend_interval)
        send(d, m, event->time);
}

static void hear(Dispatch *d, Member *m, const Event *event)
{
    m->heard = event->time;
    if (event->kind == EVENT_EXIT) {
        lose(d, m, LOST_EXITED);
    } else if (event->kind == EVENT_HEARTBEAT) {
        hear_heartbeat(d, m, event);
    } else if (m->state == BUSY && event->inbox.ticket == m->ticket) {
        emit(d, ACTION_COMPLETE, m);
        m->awake = m->request.id != SLEEP_REQUEST;
        leave_request(d, m, IDLE);
    }
}

static void check_deadlines(Dispatch *d, double time)
{
    for (Member *m = d->members; m < d->members + d->n_members; m++) {
        if (m->state != LOST && time - m->heard > d->limits.heartbeat_timeout)
            lose(d, m, LOST_SILENT);
        else if (m->state == BUSY && time - m->progressed > d->limits.stall_timeout)
            lose(d, m, LOST_STALLED);
    }
}

int dispatch_handle(Dispatch *d, const Event *event, const Action **actions)
{
    d->n_actions = 0;
    if (event->kind == EVENT_SUBMIT)
        enqueue(d, event->request, d->n_queued);
    else if (event->kind == EVENT_TICK)
        check_deadlines(d, event->time);
    else if (d->members[event->actor].state != LOST)
        hear(d, &d->members[event->actor], event);
    if (!event->more_follow) {
        assign_queued(d, event->time);
        make_room(d, event->time);
    }
    *actions = d->actions;
    return d->n_actions;
}
