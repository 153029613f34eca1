/* A background thread that takes no signals, and whose rest can be cut short. */
#pragma once

#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "base/error.h"

typedef struct {
    pthread_t thread;
    sem_t bell;
    atomic_bool closing; /* The run has ended. */
    bool running;
} Worker;

Status worker_start(Worker *worker, void *(*work)(void *), void *context, Error *err);
void worker_rest(Worker *worker, double seconds); /* On its own thread. */
/* Sets `closing`, and ends its present or next rest. */
void worker_close(Worker *worker);
/* False if the thread outlasts `seconds`, which may be INFINITY. */
bool worker_join(Worker *worker, double seconds);
