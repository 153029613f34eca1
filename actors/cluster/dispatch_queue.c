/* The requests that dispatch holds: by id, and in queues by order of submission. */
#include <search.h>
#include <stdlib.h>

#include "actors/cluster/dispatch_state.h"
#include "base/memory.h"

static int compare_ids(const void *a, const void *b)
{
    int64_t first = ((const Job *)a)->request.id, second = ((const Job *)b)->request.id;
    return (first > second) - (first < second);
}

static JobList *queue_of(Dispatch *d, const Job *job)
{
    return job->request.actor == ANY_ACTOR ? &d->roles[job->request.role].queue
                                           : &d->members[job->request.actor]->pinned;
}

static void count_queued(Dispatch *d, const Job *job, int change)
{
    d->roles[job->request.role].n_queued += change;
    d->changed = true;
}

static void dequeue(Dispatch *d, Job *job)
{
    JobList *queue = queue_of(d, job);
    TAILQ_REMOVE(queue, job, in_queue);
    count_queued(d, job, -1);
}

Job *job_submit(Dispatch *d, Request request)
{
    Job *job = NEW(Job, 1);
    *job = (Job){.request = request, .order = ++d->submissions};
    if (!tsearch(job, &d->jobs_by_id, compare_ids))
        out_of_memory(1, sizeof *job);
    JobList *queue = queue_of(d, job);
    TAILQ_INSERT_TAIL(queue, job, in_queue);
    count_queued(d, job, 1);
    return job;
}

Job *job_find(const Dispatch *d, int64_t id)
{
    Job **found = tfind(&(Job){.request.id = id}, &d->jobs_by_id, compare_ids);
    return found ? *found : NULL;
}

void job_start(Dispatch *d, Job *job, Member *server)
{
    dequeue(d, job);
    job->server = server;
}

/* Only others that came back can be older. */
void job_requeue(Dispatch *d, Job *job)
{
    JobList *queue = queue_of(d, job);
    Job *later = TAILQ_FIRST(queue);
    while (later && later->order < job->order)
        later = TAILQ_NEXT(later, in_queue);
    if (later)
        TAILQ_INSERT_BEFORE(later, job, in_queue);
    else
        TAILQ_INSERT_TAIL(queue, job, in_queue);
    job->server = NULL;
    count_queued(d, job, 1);
}

void job_forget(Dispatch *d, Job *job)
{
    if (!job->server)
        dequeue(d, job);
    tdelete(job, &d->jobs_by_id, compare_ids);
    free(job);
}

void jobs_destroy(Dispatch *d)
{
    tdestroy(d->jobs_by_id, free);
}

int dispatch_queued(const Dispatch *d, Role role)
{
    return d->roles[role].n_queued;
}
