/* A Chrome trace with one lane for each actor. All but trace_open accept NULL, and do nothing. */
#pragma once

#include "protocol/message.h"

typedef struct Trace Trace;

Status trace_open(Trace **out, const char *path, Error *err);
void trace_close(Trace *trace);

void trace_add_lane(Trace *trace, int actor, Role role);
/* A request that was sent at clock_seconds() == `sent`, and has just been answered. */
void trace_add_request(Trace *trace, int actor, double sent, const Message *request);
void trace_mark_step(Trace *trace, int64_t step);
