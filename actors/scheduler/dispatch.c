#include "actors/scheduler/dispatch.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

typedef enum { STARTING, IDLE, BUSY, LOST } State;

typedef struct {
    Role role;
    int cores;
    State state;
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

int dispatch_add_actor(Dispatch *d, Role role, int cores, double time)
{
    RESERVE(d->members, d->members_capacity, (size_t)d->n_members + 1);
    d->members[d->n_members] = (Member){.role = role, .cores = cores, .heard = time};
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
    return request->light ? 0 : m->cores;
}

static void leave_request(Dispatch *d, Member *m, State next)
{
    d->cores_in_use -= m->state == BUSY ? cores_for(m, &m->request) : 0;
    m->state = next;
}

static void lose(Dispatch *d, Member *m, LossCause cause)
{
    if (m->state == BUSY)
        enqueue(d, m->request, 0);
    leave_request(d, m, LOST);
    emit(d, ACTION_LOSE, m)->cause = cause;
}

static void send(Dispatch *d, Member *m, double time)
{
    m->sent = time;
    emit(d, ACTION_SEND, m);
}

static Member *free_member(const Dispatch *d, const Request *request)
{
    for (int i = 0; i < d->n_members; i++) {
        Member *m = &d->members[i];
        int cores = cores_for(m, request);
        if (m->state == IDLE && m->role == request->role &&
            (request->actor == ANY_ACTOR || request->actor == i) &&
            (!cores || !d->cores_in_use || d->cores_in_use + cores <= d->limits.cores))
            return m;
    }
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
        m->state = BUSY;
        m->request = request;
        m->ticket = ++d->tickets;
        m->progressed = time;
        d->cores_in_use += cores_for(m, &request);
        send(d, m, time);
    }
    d->n_queued = kept;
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
    assign_queued(d, event->time);
    *actions = d->actions;
    return d->n_actions;
}
