/* Turns messages into dispatch's events, and its actions into messages. */
#include <stdlib.h>

#include "actors/cluster/state.h"
#include "base/log.h"

void queue_event(Cluster *c, Event event)
{
    RESERVE(c->events, c->events_capacity, (size_t)c->n_events + 1);
    c->events[c->n_events++] = event;
}

void queue_job(Cluster *c, const Job *job, int actor)
{
    MessageType type = job->request.type;
    bool light = type == MESSAGE_CONVENE || type == MESSAGE_LOAD || type == MESSAGE_SAVE ||
                 type == MESSAGE_CHECKPOINT;
    queue_event(c,
                (Event){.kind = EVENT_SUBMIT, .request = {job_id(job), job->role, actor, light}});
}

static Job *job_of(const Action *action)
{
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return action->request < 0 ? NULL : (Job *)(intptr_t)action->request;
}

static void send_request(Cluster *c, Member *m, const Action *action)
{
    Job *job = job_of(action);
    Flight *flight = job ? job->flight : NULL;
    if (flight && flight->status) /* An update must not follow a loss that failed. */
        return;
    Message request = job ? job->request : (Message){.type = MESSAGE_SLEEP};
    const PublishedWeights *published = versions_find(c, request.version);
    if (request.type == MESSAGE_GENERATE && published)
        request.weights = *published;
    request.to_host |= request.type == MESSAGE_PUBLISH && versions_may_be_fetched(c);
    request.ticket = action->ticket;
    if (m->ticket != request.ticket && !ranks_begin_request(c, m))
        return;
    if (m->ticket != request.ticket)
        m->sent = clock_seconds();
    m->busy = true;
    m->job = job;
    m->serving = request.type;
    m->ticket = request.ticket;
    Error err;
    if (ranks_send_request(c, m, request, &err) && flight)
        flight_fail(flight, FAILED, err.message);
}

static void complete(Cluster *c, Member *m, Job *job, Message *reply)
{
    trace_add_request(c->trace, m->lane, m->sent,
                      job ? &job->request : &(Message){.type = MESSAGE_SLEEP});
    if (!job) {
        if (reply->status)
            member_give_up(c, m->ranks, reply->error.data);
    } else if (job == m->load) {
        member_take_load(c, m, reply);
    } else {
        m->requests++;
        if (job->request.type == MESSAGE_PUBLISH)
            versions_take(c, job, reply);
        if (job->flight)
            flight_take_reply(job, reply);
    }
}

/* `reply` is the message that caused the event, if any. */
static void handle(Cluster *c, Event event, Message *reply)
{
    const Action *actions;
    event.time = c->time;
    int n = dispatch_handle(c->dispatch, &event, &actions);
    for (const Action *action = actions; action < actions + n; action++) {
        Member *m = c->members[action->actor];
        if (action->kind == ACTION_SEND)
            send_request(c, m, action);
        else if (action->kind == ACTION_LOSE)
            member_lose(c, m, action->cause, job_of(action));
        else if (action->kind == ACTION_RELEASE)
            member_release(c, m);
        else if (reply)
            complete(c, m, job_of(action), reply);
    }
}

static bool concerns_one_gone(const Cluster *c, const Event *event)
{
    int actor = event->kind == EVENT_SUBMIT                                ? event->request.actor
                : event->kind == EVENT_TICK || event->kind == EVENT_CANCEL ? ANY_ACTOR
                                                                           : event->actor;
    return actor != ANY_ACTOR && !c->members[actor];
}

/* A failed flight's jobs are about to be cancelled; one handed out now would hold its cores until
 * dispatch took it for lost. */
static bool must_hold_back(Cluster *c)
{
    for (const Flight *flight = c->flights; flight; flight = flight->next)
        if (flight->status)
            return true;
    return supervisor_awaits_gpu(c);
}

void run_events(Cluster *c)
{
    if (!c->n_events)
        return;
    for (int i = 0; i < c->n_events;) {
        for (; i < c->n_events; i++) {
            Event event = c->events[i];
            event.more_follow = true;
            if (!concerns_one_gone(c, &event))
                handle(c, event, NULL);
        }
        handle(c, (Event){.kind = EVENT_TICK, .more_follow = true}, NULL);
        if (i == c->n_events && !must_hold_back(c))
            handle(c, (Event){.kind = EVENT_TICK}, NULL);
    }
    c->n_events = 0;
}

static void pass_on_finished(const Member *m, Message *news)
{
    if (!m->job || !m->job->flight || news->ticket != m->ticket)
        return;
    for (int i = 0; i < news->batch.n; i++)
        *batch_add(&m->job->flight->news) = news->batch.samples[i];
    news->batch.n = 0;
}

/* Frees the reply. */
static void hear_answer(Cluster *c, Member *m, Message *reply)
{
    m->busy = false;
    m->job = NULL;
    handle(c,
           (Event){EVENT_REPLY, .actor = m->number, .inbox.ticket = m->ticket, .more_follow = true},
           reply);
    queue_event(c, (Event){.kind = EVENT_TICK});
    message_free(reply);
}

void judge_failure(Cluster *c, Member *m)
{
    Message reply;
    if (m->has_failed_rank && ranks_judge_failure(c, m, &reply))
        hear_answer(c, m, &reply);
}

void hear_heartbeat(Cluster *c, Rank *rank, const Message *heartbeat)
{
    Member *m = rank->member;
    if (member_is_by_hand(m))
        send_to(c, rank->peer, &(Message){.type = MESSAGE_HEARTBEAT});
    /* Ahead of the event, so that an actor that leaves is handed nothing more. */
    if (heartbeat->leaving && member_is_by_hand(m) && (role_has_replicas(m->role) || !m->ready))
        member_drain(c, m);
    Event event;
    if (ranks_take_heartbeat(c, rank, heartbeat, &event))
        queue_event(c, event);
}

static void route(Cluster *c, PeerId peer, Message *message)
{
    Rank *rank = rank_find(c, peer);
    Message reply;
    if (message->type == MESSAGE_DIED) /* Its watcher waits for an answer. */
        send_to(c, peer, &(Message){.type = MESSAGE_STOP});
    if (message->type == MESSAGE_COMMAND)
        answer_command(c, peer, message);
    else if (!rank && message->type == MESSAGE_HEARTBEAT)
        greet_stranger(c, peer, message);
    else if (!rank)
        return;
    else if (message->type == MESSAGE_HEARTBEAT)
        hear_heartbeat(c, rank, message);
    else if (message->type == MESSAGE_REPLY && ranks_take_reply(c, rank, message, &reply))
        hear_answer(c, rank->member, &reply);
    else if (message->type == MESSAGE_DIED)
        member_blame(c, rank, describe_end(message->wait_status));
    else if (message->type == MESSAGE_FINISHED)
        pass_on_finished(rank->member, message);
    else if (message->type == MESSAGE_FETCH)
        answer_fetch(c, peer, message);
    else if (message->type == MESSAGE_PIECE)
        relay_piece(c, rank, message);
}

void take_message(Cluster *c)
{
    PeerId peer = 0;
    Message message = {0};
    Error err;
    Status status = transport_receive(c->transport, &peer, &message, &err);
    const Rank *rank = status == FAILED ? rank_find(c, peer) : NULL;
    if (status == OK) {
        route(c, peer, &message);
    } else if (status == BAD_INPUT) { /* It learns the reason from this message's own version. */
        send_to(c, peer, &(Message){.type = MESSAGE_STOP, .status = BAD_INPUT});
    } else if (rank) {
        member_give_up(c, rank, err.message);
    }
    message_free(&message);
    run_events(c);
}
