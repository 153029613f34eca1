#include "actors/rewards/pool.h"

#include <errno.h>
#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "actors/rewards/answer.h"
#include "actors/rewards/calls.h"
#include "actors/rewards/service.h"
#include "actors/rewards/worker.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/thread.h"

enum { TRIAL_ID = -1, AUTO_BATCH = 8, AUTO_CALLS = 8, SERVICE_ATTEMPTS = 7, WORKER_ATTEMPTS = 3 };
static const double WARNING_INTERVAL = 60;

struct Pool {
    const RewardSource *source;
    Service *service; /* NULL for workers. */
    OnAnswer *on_answer;
    void *context;
    int batch_size, n_threads;
    pthread_t *threads;
    atomic_bool cancel;

    pthread_mutex_t lock; /* Guards the rest. */
    pthread_cond_t has_work, is_idle;
    Calls calls;
    json_t *trial_answer;
    FILE *log;
    double next_warning;
    bool closing;
};

static void deliver(void *pool, int id, json_t *answer)
{
    Pool *p = pool;
    if (id != TRIAL_ID) {
        p->on_answer(p->context, id, answer);
        return;
    }
    json_decref(p->trial_answer);
    p->trial_answer = answer;
}

static void log_line(void *pool, const char *line, size_t length)
{
    Pool *p = pool;
    Text valid = {0};
    text_append_lossy(&valid, line, length);
    pthread_mutex_lock(&p->lock);
    if (p->log) {
        fwrite(valid.data, 1, valid.length, p->log);
        fputc('\n', p->log);
    } else {
        log_info("%s: %s", reward_name(p->source).text, valid.data);
    }
    pthread_mutex_unlock(&p->lock);
    text_free(&valid);
}

/* NULL once the pool closes. */
static SourceCall *next_call(Pool *p)
{
    SourceCall *call = NULL;
    double when;
    pthread_mutex_lock(&p->lock);
    while (!p->closing && !(call = calls_start(&p->calls, clock_seconds(), &when))) {
        when = fmin(when, clock_seconds() + 3600);
        struct timespec until = {(time_t)when, (long)(fmod(when, 1) * 1e9)};
        pthread_cond_timedwait(&p->has_work, &p->lock, &until);
    }
    if (p->calls.waiting) /* Several may have become ready at once. */
        pthread_cond_signal(&p->has_work);
    pthread_mutex_unlock(&p->lock);
    return call;
}

static void finish_call(Pool *p, SourceCall *call, Outcome outcome, Attempt *attempt)
{
    pthread_mutex_lock(&p->lock);
    double now = clock_seconds();
    bool again = calls_finish(&p->calls, call, outcome, attempt, now);
    if (again && now >= p->next_warning && !p->closing) {
        log_warning("reward %s is being asked again after: %s", reward_name(p->source).text,
                    attempt->err.message);
        p->next_warning = now + WARNING_INTERVAL;
    }
    if (p->calls.refused)
        p->cancel = true;
    if (again)
        pthread_cond_broadcast(&p->has_work);
    pthread_cond_signal(&p->is_idle);
    pthread_mutex_unlock(&p->lock);
}

static void *serve(void *pool)
{
    Pool *p = pool;
    Http *http = p->service ? http_open() : NULL;
    Worker *worker = p->service ? NULL : worker_create(p->source, log_line, p);
    for (SourceCall *call; (call = next_call(p));) {
        Attempt attempt = {call->questions, NEW(json_t *, json_array_size(call->questions)),
                           call->address, call->only_address != ANY_ADDRESS, &p->cancel};
        Outcome outcome =
            worker ? worker_ask(worker, &attempt) : service_ask(p->service, http, &attempt);
        finish_call(p, call, outcome, &attempt);
        free(attempt.answers);
    }
    worker_destroy(worker);
    http_close(http);
    return NULL;
}

/* They take no signals, so a worker's closed pipe is only an error. */
static Status start_threads(Pool *p, Error *err)
{
    p->threads = NEW(pthread_t, p->calls.concurrency);
    for (; p->n_threads < p->calls.concurrency; p->n_threads++)
        TRY(thread_create(&p->threads[p->n_threads], serve, p, err));
    return OK;
}

static int chosen(int setting, int automatic)
{
    return setting == AUTO ? automatic : setting;
}

Status pool_create(Pool **out, const RewardSource *source, OnAnswer *on_answer, void *context,
                   Error *err)
{
    Service *service = NULL;
    if (source->urls.n)
        TRY(service_create(&service, source, err));
    Pool *p = NEW(Pool, 1);
    *p = (Pool){source, service, on_answer, context,
                chosen(source->batch_size, source->command.n ? 1 : AUTO_BATCH)};
    int n_addresses = MAX(source->urls.n, 1);
    p->calls = (Calls){
        .addresses = NEW(SourceAddress, n_addresses),
        .n_addresses = n_addresses,
        .concurrency = chosen(source->concurrency, service ? AUTO_CALLS * n_addresses : 1),
        .max_attempts = chosen(source->max_attempts, service ? SERVICE_ATTEMPTS : WORKER_ATTEMPTS),
        .retries_singly = !service,
        .deliver = deliver,
        .context = p,
    };
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&p->has_work, &monotonic);
    pthread_cond_init(&p->is_idle, NULL);
    pthread_mutex_init(&p->lock, NULL);
    Status status = start_threads(p, err);
    if (status)
        pool_destroy(p);
    else
        *out = p;
    return status;
}

void pool_destroy(Pool *p)
{
    if (!p)
        return;
    pthread_mutex_lock(&p->lock);
    p->cancel = p->closing = true;
    pthread_cond_broadcast(&p->has_work);
    pthread_mutex_unlock(&p->lock);
    for (int i = 0; i < p->n_threads; i++)
        pthread_join(p->threads[i], NULL);
    for (SourceCall *call; (call = p->calls.waiting); call_destroy(call))
        p->calls.waiting = call->next;
    service_destroy(p->service);
    json_decref(p->trial_answer);
    if (p->log)
        fclose(p->log);
    free(p->calls.addresses);
    free(p->threads);
    free(p);
}

Status pool_log_to(Pool *p, const char *path, Error *err)
{
    if (p->service)
        return OK;
    FILE *file = fopen(path, "ae");
    if (!file)
        return failure(err, "cannot write %s: %s", path, strerror(errno));
    setvbuf(file, NULL, _IOLBF, 0);
    pthread_mutex_lock(&p->lock);
    p->log = file;
    pthread_mutex_unlock(&p->lock);
    return OK;
}

static void submit(Pool *p, SourceCall *call)
{
    pthread_mutex_lock(&p->lock);
    calls_submit(&p->calls, call);
    pthread_cond_signal(&p->has_work);
    pthread_mutex_unlock(&p->lock);
}

int pool_batch_size(const Pool *p)
{
    return p->batch_size;
}

bool pool_batches(const Pool *p, const json_t *question)
{
    return p->batch_size > 1 && (!p->service || service_batches(p->service, question));
}

void pool_ask(Pool *p, const int *ids, json_t *const *questions, int n)
{
    SourceCall *call = call_create(ANY_ADDRESS);
    for (int i = 0; i < n; i++) {
        /* Jansson's counts do not order one thread's reads before another's free. */
        json_t *own = json_deep_copy(questions[i]);
        call_add(call, ids[i], own);
        json_decref(own);
    }
    submit(p, call);
}

Status pool_verdict(Pool *p, Error *err)
{
    pthread_mutex_lock(&p->lock);
    p->calls.unheard = 0;
    Status status = p->calls.refused ? failure(err, "%s", p->calls.error.message) : OK;
    pthread_mutex_unlock(&p->lock);
    return status;
}

void pool_wait(Pool *p)
{
    pthread_mutex_lock(&p->lock);
    while (p->calls.waiting || p->calls.in_flight)
        pthread_cond_wait(&p->is_idle, &p->lock);
    pthread_mutex_unlock(&p->lock);
}

Status pool_try(Pool *p, json_t *question, json_t **answer, Error *err)
{
    for (int address = 0; address < p->calls.n_addresses; address++) {
        SourceCall *call = call_create(address);
        /* Two samples show a service that answers only the first. */
        for (int i = 0; i < (p->service && pool_batches(p, question) ? 2 : 1); i++)
            call_add(call, TRIAL_ID, question);
        submit(p, call);
        pool_wait(p);
        if (pool_verdict(p, err) || p->calls.failed)
            return bad_input(err, "%s", p->calls.error.message);
    }
    if (json_object_get(p->trial_answer, "raised"))
        return bad_input(err, "%s", answer_error(p->trial_answer));
    *answer = json_incref(p->trial_answer);
    return OK;
}
