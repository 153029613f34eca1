#include "actors/cluster/dispatch.h"

#include <stdlib.h>

#include "actors/cluster/dispatch_state.h"
#include "base/memory.h"

Dispatch *dispatch_create(DispatchLimits limits)
{
    Dispatch *d = NEW(Dispatch, 1);
    d->limits = limits;
    d->limits.cores = MAX(1, limits.cores);
    for (int role = 0; role < N_ROLES; role++)
        TAILQ_INIT(&d->roles[role].queue);
    TAILQ_INIT(&d->heard);
    TAILQ_INIT(&d->busy);
    TAILQ_INIT(&d->called);
    return d;
}

void dispatch_destroy(Dispatch *d)
{
    if (!d)
        return;
    for (int i = 0; i < d->n_numbers; i++) {
        if (!d->members[i])
            continue;
        turns_unfile(d, d->members[i]);
        needs_free(d->members[i]);
        free(d->members[i]);
    }
    needs_destroy(d);
    jobs_destroy(d);
    free(d->members);
    free(d->free_numbers);
    free(d->actions);
    free(d);
}

/* The lists of deadlines stay in order only if time never goes back. */
static void pass_time(Dispatch *d, double time)
{
    d->time = MAX(d->time, time);
}

int dispatch_add_ranks(Dispatch *d, Role role, const Needs *ranks, int n_ranks, double time)
{
    pass_time(d, time);
    Member *m = NEW(Member, 1);
    *m = (Member){
        .number = d->n_free_numbers ? d->free_numbers[--d->n_free_numbers] : d->n_numbers++,
        .role = role,
        .ready = !ranks[0].prepares,
        .heard = d->time,
        .request = NO_REQUEST,
    };
    needs_record(d, m, ranks, n_ranks);
    TAILQ_INIT(&m->pinned);
    TAILQ_INSERT_TAIL(&d->heard, m, in_heard);
    RESERVE(d->members, d->members_capacity, (size_t)d->n_numbers);
    d->members[m->number] = m;
    return m->number;
}

static Member *find_member(const Dispatch *d, int number)
{
    return number >= 0 && number < d->n_numbers ? d->members[number] : NULL;
}

static Action *emit(Dispatch *d, ActionKind kind, const Member *m, int64_t request)
{
    RESERVE(d->actions, d->actions_capacity, (size_t)d->n_actions + 1);
    d->actions[d->n_actions] = (Action){kind, m->number, request, m->ticket};
    return &d->actions[d->n_actions++];
}

static void send(Dispatch *d, Member *m)
{
    m->sent = d->time;
    emit(d, ACTION_SEND, m, m->request);
}

static void begin_request(Dispatch *d, Turn turn)
{
    Member *m = turn.member;
    turn_begin(d, turn);
    if (turn.job)
        job_start(d, turn.job, m);
    m->state = MEMBER_BUSY;
    m->job = turn.job;
    m->request = turn.job ? turn.job->request.id : SLEEP_REQUEST;
    m->ticket = ++d->tickets;
    m->received = false;
    m->progressed = d->time;
    TAILQ_INSERT_TAIL(&d->busy, m, in_busy);
    send(d, m);
}

static void leave_request(Dispatch *d, Member *m)
{
    turn_end(m);
    TAILQ_REMOVE(&d->busy, m, in_busy);
    if (m->job)
        job_forget(d, m->job);
    m->job = NULL;
    m->state = MEMBER_IDLE;
}

static void remove_member(Dispatch *d, Member *m)
{
    if (m->state == MEMBER_BUSY)
        leave_request(d, m);
    turns_unfile(d, m);
    turns_set_awake(m, false);
    while (!TAILQ_EMPTY(&m->pinned))
        job_forget(d, TAILQ_FIRST(&m->pinned));
    TAILQ_REMOVE(&d->heard, m, in_heard);
    d->members[m->number] = NULL;
    RESERVE(d->free_numbers, d->free_numbers_capacity, (size_t)d->n_free_numbers + 1);
    d->free_numbers[d->n_free_numbers++] = m->number;
    needs_free(m);
    free(m);
}

static void lose(Dispatch *d, Member *m, LossCause cause)
{
    bool goes_back = m->job && m->job->request.actor == ANY_ACTOR;
    emit(d, ACTION_LOSE, m, goes_back ? m->request : NO_REQUEST)->cause = cause;
    if (goes_back) {
        job_requeue(d, m->job);
        m->job = NULL;
    }
    remove_member(d, m);
}

static void release(Dispatch *d, Member *m)
{
    emit(d, ACTION_RELEASE, m, NO_REQUEST);
    remove_member(d, m);
}

/* A cancelled request that seems not to have arrived still may, so it too leaves it awake. */
static void finish_request(Dispatch *d, Member *m)
{
    if (m->request != NO_REQUEST)
        emit(d, ACTION_COMPLETE, m, m->request);
    turns_set_awake(m, m->request != SLEEP_REQUEST);
    leave_request(d, m);
    if (m->draining)
        release(d, m);
    else
        turns_refile(d, m);
}

static void check_delivery(Dispatch *d, Member *m, Inbox inbox)
{
    bool is_current = inbox.ticket == m->ticket, answered = is_current && inbox.answered;
    bool overdue = d->time - m->sent >= d->limits.resend_interval;
    m->received |= is_current;
    if (m->request == NO_REQUEST) {
        if (answered || (overdue && !m->received))
            finish_request(d, m);
    } else if (overdue && (answered || !m->received)) {
        send(d, m);
    }
}

static void hear_heartbeat(Dispatch *d, Member *m, const Event *event)
{
    bool progressed = event->progress > m->progress;
    m->progress = MAX(m->progress, event->progress);
    if (m->state == MEMBER_STARTING) {
        m->state = MEMBER_IDLE;
        turns_refile(d, m);
    } else if (m->state == MEMBER_BUSY) {
        if (progressed) {
            m->progressed = d->time;
            TAILQ_REMOVE(&d->busy, m, in_busy);
            TAILQ_INSERT_TAIL(&d->busy, m, in_busy);
        }
        check_delivery(d, m, event->inbox);
    }
}

static void hear(Dispatch *d, Member *m, const Event *event)
{
    m->heard = d->time;
    TAILQ_REMOVE(&d->heard, m, in_heard);
    TAILQ_INSERT_TAIL(&d->heard, m, in_heard);
    if (event->kind == EVENT_HEARTBEAT)
        hear_heartbeat(d, m, event);
    else if (m->state == MEMBER_BUSY && event->inbox.ticket == m->ticket)
        finish_request(d, m);
}

static void handle_actor_event(Dispatch *d, Member *m, const Event *event)
{
    if (event->kind == EVENT_EXIT) {
        lose(d, m, LOST_EXITED);
    } else if (event->kind == EVENT_DRAIN) {
        m->draining = true;
        if (m->state != MEMBER_BUSY)
            release(d, m);
    } else if (event->kind != EVENT_READY) {
        hear(d, m, event);
    } else if (!m->ready) {
        m->ready = true;
        turns_refile(d, m);
    }
}

static void check_deadlines(Dispatch *d)
{
    Member *m;
    while ((m = TAILQ_FIRST(&d->heard)) && d->time - m->heard > d->limits.heartbeat_timeout)
        lose(d, m, LOST_SILENT);
    while ((m = TAILQ_FIRST(&d->busy)) && d->time - m->progressed > d->limits.stall_timeout)
        lose(d, m, LOST_STALLED);
}

static void submit(Dispatch *d, Request request)
{
    Member *owner = find_member(d, request.actor);
    if (!owner && request.actor != ANY_ACTOR)
        return;
    const Job *job = job_submit(d, request);
    if (owner && job == TAILQ_FIRST(&owner->pinned))
        turns_refile(d, owner);
}

static void cancel(Dispatch *d, int64_t id)
{
    Job *job = job_find(d, id);
    if (!job)
        return;
    Member *owner = find_member(d, job->request.actor);
    bool was_first = owner && job == TAILQ_FIRST(&owner->pinned);
    if (job->server) {
        job->server->job = NULL;
        job->server->request = NO_REQUEST;
    }
    job_forget(d, job);
    if (was_first)
        turns_refile(d, owner);
}

int dispatch_handle(Dispatch *d, const Event *event, const Action **actions)
{
    d->n_actions = 0;
    pass_time(d, event->time);
    if (event->kind == EVENT_SUBMIT)
        submit(d, event->request);
    else if (event->kind == EVENT_CANCEL)
        cancel(d, event->request.id);
    else if (event->kind == EVENT_TICK)
        check_deadlines(d);
    else if (find_member(d, event->actor))
        handle_actor_event(d, d->members[event->actor], event);
    if (d->changed && !event->more_follow) {
        for (Turn turn; (turn = turns_next(d)).member;)
            begin_request(d, turn);
        d->changed = false;
    }
    *actions = d->actions;
    return d->n_actions;
}
