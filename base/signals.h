/* Requests to stop a run. */
#pragma once

#include <stdbool.h>

/* From now on SIGINT, SIGTERM and SIGHUP ask for a stop, and a second SIGINT or SIGTERM kills. A
 * closed standard error, as when Ctrl-C ends a `tee`, is no longer fatal. */
void catch_stop_signals(void);
void request_stop(void);
void forget_stop(void); /* For the next run in this process. */
bool stop_requested(void);
