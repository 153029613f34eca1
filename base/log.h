/* Messages and progress, on standard error. Any thread may log. */
#pragma once

#include "base/error.h"

double clock_seconds(void); /* Monotonic. */
double unix_seconds(void);

void log_info(const char *format, ...) PRINTF_LIKE(1);
void log_warning(const char *format, ...) PRINTF_LIKE(1);
void log_error(const char *format, ...) PRINTF_LIKE(1);
/* Also appends every message to this file, starting with those already given. */
Status log_copy_to(const char *path, Error *err);
void log_stop_copying(void);

/* A bar on a terminal; elsewhere a plain line, at most every few seconds and at fraction 1. */
void log_progress(double fraction, const char *format, ...) PRINTF_LIKE(2);
