#include "actors/telemetry/trace.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/memory.h"

struct Trace {
    FILE *file;
    double began;
};

Status trace_open(Trace **out, const char *path, Error *err)
{
    FILE *file = fopen(path, "we");
    if (!file)
        return failure(err, "cannot write %s: %s", path, strerror(errno));
    /* Viewers accept an array that was never closed, so a live or killed run's trace opens too. */
    setvbuf(file, NULL, _IOLBF, BUFSIZ);
    fputs("[{\"ph\":\"M\",\"name\":\"process_name\",\"pid\":1,\"args\":{\"name\":\"troupe\"}}\n",
          file);
    *out = NEW(Trace, 1);
    **out = (Trace){file, clock_seconds()};
    return OK;
}

void trace_close(Trace *trace)
{
    if (!trace)
        return;
    bool written = fputs("]\n", trace->file) != EOF && !ferror(trace->file);
    if (fclose(trace->file) != 0 || !written)
        log_warning("the trace could not be written in full");
    free(trace);
}

static long long microseconds(const Trace *trace, double time)
{
    return llround((time - trace->began) * 1e6);
}

void trace_add_lane(Trace *trace, int actor, Role role)
{
    if (trace)
        fprintf(trace->file,
                ",{\"ph\":\"M\",\"name\":\"thread_name\",\"pid\":1,\"tid\":%d,"
                "\"args\":{\"name\":\"%s\"}}\n",
                actor + 1, role_name(role));
}

static const char *span_name(const Message *request)
{
    switch (request->type) {
    case MESSAGE_LOAD: return "load";
    case MESSAGE_GENERATE: return "generate";
    case MESSAGE_READ_OUT: return "forward";
    case MESSAGE_SCORE: return "score";
    case MESSAGE_LOSS: return request->backward ? "forward and backward" : "loss";
    case MESSAGE_STEP: return "optimizer step";
    case MESSAGE_PUBLISH: return "publish weights";
    case MESSAGE_SAVE: return "save";
    case MESSAGE_CHECKPOINT: return "checkpoint";
    case MESSAGE_SLEEP: return "offload";
    default: return "request";
    }
}

void trace_add_request(Trace *trace, int actor, double sent, const Message *request)
{
    if (!trace)
        return;
    long long start = microseconds(trace, sent);
    fprintf(trace->file,
            ",{\"ph\":\"X\",\"name\":\"%s\",\"pid\":1,\"tid\":%d,\"ts\":%lld,\"dur\":%lld,"
            "\"args\":{\"samples\":%d,\"version\":%lld}}\n",
            span_name(request), actor + 1, start, microseconds(trace, clock_seconds()) - start,
            request->batch.n, (long long)request->version);
}

void trace_mark_step(Trace *trace, int64_t step)
{
    if (trace)
        fprintf(
            trace->file,
            ",{\"ph\":\"i\",\"s\":\"g\",\"name\":\"step %lld\",\"pid\":1,\"tid\":1,\"ts\":%lld}\n",
            (long long)step, microseconds(trace, clock_seconds()));
}
