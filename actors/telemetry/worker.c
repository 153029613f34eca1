#include "actors/telemetry/worker.h"

#include <math.h>
#include <signal.h>
#include <string.h>

#include "base/log.h"

static struct timespec as_timespec(double seconds)
{
    return (struct timespec){(time_t)seconds, (long)(fmod(seconds, 1) * 1e9)};
}

Status worker_start(Worker *worker, void *(*work)(void *), void *context, Error *err)
{
    sigset_t all, before;
    sigfillset(&all);
    sem_init(&worker->bell, 0, 0);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int problem = pthread_create(&worker->thread, NULL, work, context);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    worker->running = !problem;
    return problem ? failure(err, "cannot start a thread: %s", strerror(problem)) : OK;
}

void worker_rest(Worker *worker, double seconds)
{
    struct timespec until = as_timespec(clock_seconds() + seconds);
    sem_clockwait(&worker->bell, CLOCK_MONOTONIC, &until);
}

void worker_close(Worker *worker)
{
    worker->closing = true;
    if (worker->running)
        sem_post(&worker->bell);
}

bool worker_join(Worker *worker, double seconds)
{
    if (!worker->running)
        return true;
    struct timespec until = as_timespec(isinf(seconds) ? 0 : unix_seconds() + seconds);
    if (isinf(seconds) ? pthread_join(worker->thread, NULL)
                       : pthread_timedjoin_np(worker->thread, NULL, &until))
        return false;
    sem_destroy(&worker->bell);
    worker->running = false;
    return true;
}
