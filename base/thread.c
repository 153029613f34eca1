#include "base/thread.h"

#include <math.h>

#include "base/log.h"

static struct timespec as_timespec(double seconds)
{
    return (struct timespec){(time_t)seconds, (long)(fmod(seconds, 1) * 1e9)};
}

Status thread_start(Thread *thread, void *(*work)(void *), void *context, Error *err)
{
    sem_init(&thread->bell, 0, 0);
    Status status = thread_create(&thread->id, work, context, err);
    thread->running = status == OK;
    return status;
}

void thread_rest(Thread *thread, double seconds)
{
    struct timespec until = as_timespec(clock_seconds() + seconds);
    sem_clockwait(&thread->bell, CLOCK_MONOTONIC, &until);
}

void thread_close(Thread *thread)
{
    thread->closing = true;
    if (thread->running)
        sem_post(&thread->bell);
}

bool thread_join(Thread *thread, double seconds)
{
    if (!thread->running)
        return true;
    struct timespec until = as_timespec(isinf(seconds) ? 0 : unix_seconds() + seconds);
    if (isinf(seconds) ? pthread_join(thread->id, NULL)
                       : pthread_timedjoin_np(thread->id, NULL, &until))
        return false;
    sem_destroy(&thread->bell);
    thread->running = false;
    return true;
}
