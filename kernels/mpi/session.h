/* MPI's life in this process, which starts with the first world and ends at exit. A thread of its
 * own starts and ends it, since neither call takes a deadline, and in between keeps transfers
 * moving while the caller computes. */
#pragma once

#include <stdbool.h>

#include "base/error.h"

/* `advance` is called under the lock now and then, and tells whether data moved. Once MPI runs,
 * this only gives the process's rank and the number of ranks. */
Status session_start(int *rank, int *size, double timeout, bool (*advance)(void), Error *err);

/* All that follows, and every MPI call, needs the lock. */
void session_lock(void);
void session_unlock(void);
void session_wake(void); /* There is something to advance. */

/* After the first failure MPI is never called again: it may still hold pointers to freed memory. */
void session_fail(const char *format, ...) PRINTF_LIKE(1);
bool session_check(int result);    /* Of an MPI call. Tells whether all is still well. */
const char *session_failure(void); /* NULL if there is none. */
