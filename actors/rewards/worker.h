/* A long-lived process that reads a JSON line for each sample and answers each with one. It dies
 * with the thread that uses it. */
#pragma once

#include "actors/rewards/attempt.h"
#include "actors/rewards/source.h"

typedef struct Worker Worker;

/* Receives each line that the process prints, other than its answers. */
typedef void WorkerLog(void *context, const char *line, size_t length);

Worker *worker_create(const RewardSource *source, WorkerLog *log, void *context);
/* Closes the process's input, and kills it if it stays. Accepts NULL. */
void worker_destroy(Worker *worker);

/* Starts the process if it is not running, and ends it after any failure. */
Outcome worker_ask(Worker *worker, Attempt *attempt);
