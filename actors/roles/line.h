/* Between an actor's two threads: the worker computes, and the courier owns the socket. They pass
 * each other Message pointers over socket pairs. */
#pragma once

#include <stdatomic.h>

#include "protocol/message.h"

/* One thread's ends. Pieces have their own pair, so that a download can see a newer request waiting
 * and leave it there. */
typedef struct {
    int messages, pieces;
} LineEnd;

typedef struct {
    LineEnd worker, courier;
    int64_t ticket;     /* That the worker serves. */
    atomic_bool remote; /* The run is reached by TCP. */
    /* While this is set, the worker's use of the CPU counts as progress. */
    atomic_bool reads_files;
} Line;

Status line_open(Line *line, Error *err);
void line_close(Line *line); /* Frees the messages that were not taken. */

/* These own the message, which is on the heap. The second drops it if it would have to wait. */
void line_pass(int end, Message *message);
void line_offer(int end, Message *message);
void message_discard(Message *message); /* Accepts NULL. */

void line_wake(int end); /* Passes nothing, from a signal handler. */
/* Waits. False once the other thread has hung up; *out is NULL after line_wake. */
bool line_take(int end, Message **out);
bool line_has_message(int end, double seconds);
