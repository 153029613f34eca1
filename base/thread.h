/* Background threads. They take no signals, so that Ctrl-C reaches the main thread. */
#pragma once

#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>

#include "base/error.h"

/* Inline for the modules, which link little of base. */
static inline Status thread_create(pthread_t *out, void *(*work)(void *), void *context, Error *err)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int problem = pthread_create(out, NULL, work, context);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return problem ? failure(err, "cannot start a thread: %s", strerror(problem)) : OK;
}

/* One whose rest can be cut short. */
typedef struct {
    pthread_t id;
    sem_t bell;
    atomic_bool closing;
    bool running;
} Thread;

Status thread_start(Thread *thread, void *(*work)(void *), void *context, Error *err);
void thread_rest(Thread *thread, double seconds); /* Called by the thread itself. */
/* Sets `closing`, and ends its present or next rest. */
void thread_close(Thread *thread);
/* False if the thread outlasts `seconds`, which may be INFINITY. */
bool thread_join(Thread *thread, double seconds);
