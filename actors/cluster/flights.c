/* Calls on their way: cut into jobs, handed to dispatch, and delivered to the thread that waits. */
#include <stdlib.h>
#include <string.h>

#include "actors/cluster/state.h"

enum { FORWARD_SAMPLES = 16, MOST_FORWARD_SAMPLES = 1024, MOST_DECODING_ROUNDS = 8 };

void agenda_add(Agenda *agenda, Call call)
{
    RESERVE(agenda->calls, agenda->capacity, (size_t)agenda->n_calls + 1);
    agenda->calls[agenda->n_calls++] = call;
}

void agenda_release(Agenda *agenda)
{
    free(agenda->calls);
    *agenda = (Agenda){0};
}

/* Chunks shrink towards the end of the batch, so that replicas of any speed finish together, but
 * not below the size that an actor computes efficiently. */
static int chunk_size(const Cluster *c, Role role, int total, int left)
{
    int replicas = MAX(c->troops[role].n_members, 1), even = CEIL_DIV(total, replicas);
    int full = role == GENERATOR ? cluster_config(c)->generator.max_sequences : FORWARD_SAMPLES;
    int most = role == GENERATOR ? MOST_DECODING_ROUNDS * full : MOST_FORWARD_SAMPLES;
    if (replicas == 1)
        return CEIL_DIV(total, CEIL_DIV(total, most));
    return even < 2 * full ? even : MIN(most, MAX(full, CEIL_DIV(left, 2 * replicas)));
}

static bool share_prompt(const Sample *a, const Sample *b)
{
    return a->prompt.n && a->prompt.n == b->prompt.n &&
           memcmp(a->prompt.ids, b->prompt.ids, (size_t)a->prompt.n * sizeof *a->prompt.ids) == 0;
}

/* Runs on to the end of a group if that is near, as a group computes its prompt once. */
static int chunk_end(const Cluster *c, const Call *call, int first)
{
    const Batch *batch = &call->request.batch;
    if (call->role == POLICY || call->role == CRITIC || !batch->n)
        return batch->n;
    int size = chunk_size(c, call->role, batch->n, batch->n - first);
    int end = MIN(first + size, batch->n), group_end = end;
    while (group_end < batch->n &&
           share_prompt(&batch->samples[group_end - 1], &batch->samples[group_end]))
        if (++group_end - end > size / 2)
            return end;
    return group_end;
}

static void add_jobs(const Cluster *c, Flight *flight, const Call *call, int index)
{
    int first = 0;
    do {
        int end = chunk_end(c, call, first);
        Job job = {call->role, call->request, .flight = flight, .call = index, .first = first};
        if (end)
            job.request.batch = (Batch){call->request.batch.samples + first, end - first};
        RESERVE(flight->jobs, flight->jobs_capacity, (size_t)flight->n_jobs + 1);
        flight->jobs[flight->n_jobs++] = job;
        first = end;
    } while (first < call->request.batch.n);
}

void flight_fail(Flight *flight, Status status, const char *reason)
{
    if (flight->status)
        return;
    flight->status = status;
    error_set(&flight->err, "%s", reason);
}

void flights_fail_all(Cluster *c)
{
    for (Flight *flight = c->flights; flight; flight = flight->next)
        flight_fail(flight, FAILED, c->loss.message);
}

void cluster_post(Cluster *c, Agenda *agenda)
{
    Flight *flight = NEW(Flight, 1), **last = &c->flights;
    pthread_mutex_lock(&c->lock);
    for (int i = 0; i < agenda->n_calls; i++)
        add_jobs(c, flight, &agenda->calls[i], i);
    if (agenda->cancelled)
        flight_fail(flight, FAILED, "cancelled");
    while (*last)
        last = &(*last)->next;
    *last = agenda->flight = flight;
    pthread_mutex_unlock(&c->lock);
    ring_bell(c);
}

void cluster_cancel(Cluster *c, Agenda *agenda)
{
    pthread_mutex_lock(&c->lock);
    agenda->cancelled = true;
    if (agenda->flight && !agenda->flight->landed)
        flight_fail(agenda->flight, FAILED, "cancelled");
    pthread_mutex_unlock(&c->lock);
    ring_bell(c);
}

void flight_take_reply(Job *job, Message *reply)
{
    Flight *flight = job->flight;
    if (reply->status && !flight->status) {
        flight_fail(flight, reply->status, reply->error.data ? reply->error.data : "failed");
        error_prefix(&flight->err, "%s", role_name(job->role));
    }
    job->reply = *reply;
    *reply = (Message){0};
    job->answered = true;
    flight->n_answered++;
}

static void check_prospects(const Cluster *c, Flight *flight)
{
    if (c->rolling_back)
        flight_fail(flight, FAILED, c->loss.message);
    for (Role role = 0; role < N_ROLES; role++)
        for (int i = 0; c->troops[role].status && i < flight->n_jobs; i++)
            if (flight->jobs[i].role == role && !flight->jobs[i].answered)
                flight_fail(flight, FAILED, c->troops[role].err.message);
}

static void withdraw(Cluster *c, const Flight *flight)
{
    for (const Job *job = flight->jobs; job < flight->jobs + flight->n_jobs; job++)
        if (!job->answered)
            queue_event(c, (Event){.kind = EVENT_CANCEL, .request.id = job_id(job)});
    for (int i = 0; i < c->n_numbers; i++)
        if (c->members[i] && c->members[i]->job && c->members[i]->job->flight == flight)
            c->members[i]->job = NULL;
    run_events(c);
}

void flights_advance(Cluster *c)
{
    for (Flight **link = &c->flights, *flight; (flight = *link);) {
        check_prospects(c, flight);
        for (int i = 0; i < flight->n_jobs && !flight->submitted && !flight->status; i++)
            queue_job(c, &flight->jobs[i], ANY_ACTOR);
        flight->submitted = true;
        run_events(c);
        if (flight->status)
            withdraw(c, flight);
        flight->landed = flight->status || flight->n_answered == flight->n_jobs;
        if (flight->landed)
            *link = flight->next;
        else
            link = &flight->next;
        if (flight->landed || flight->news.n)
            pthread_cond_broadcast(&c->changed);
    }
}

static void show_news(const Agenda *agenda, Batch *news)
{
    for (const Call *call = agenda->calls; call < agenda->calls + agenda->n_calls; call++)
        for (int i = 0; call->on_finished && i < news->n; i++)
            call->on_finished(call->context, &news->samples[i]);
    batch_free(news);
}

static Status deliver(Agenda *agenda, Flight *flight, Error *err)
{
    if (flight->status) {
        *err = flight->err;
        return flight->status;
    }
    for (Job *job = flight->jobs; job < flight->jobs + flight->n_jobs; job++) {
        const Call *call = &agenda->calls[job->call];
        agenda->flops += job->reply.flops;
        if (call->results && call->results->n) {
            Batch chunk = {call->results->samples + job->first, job->request.batch.n};
            if (message_deliver(&job->reply, &chunk, err))
                return error_wrap(FAILED, err, "%s", role_name(call->role));
        }
        if (call->on_reply)
            call->on_reply(call->context, call->role, &job->reply);
    }
    return OK;
}

Status cluster_wait(Cluster *c, Agenda *agenda, Error *err)
{
    if (!agenda->n_calls)
        return OK;
    if (!agenda->flight)
        cluster_post(c, agenda);
    Flight *flight = agenda->flight;
    for (bool landed = false; !landed;) {
        pthread_mutex_lock(&c->lock);
        while (!flight->landed && !flight->news.n)
            pthread_cond_wait(&c->changed, &c->lock);
        Batch news = flight->news;
        flight->news = (Batch){0};
        if ((landed = flight->landed))
            agenda->flight = NULL;
        pthread_mutex_unlock(&c->lock);
        show_news(agenda, &news);
    }
    Status status = deliver(agenda, flight, err);
    for (int i = 0; i < flight->n_jobs; i++)
        message_free(&flight->jobs[i].reply);
    free(flight->jobs);
    free(flight);
    agenda->n_calls = 0;
    return status;
}
