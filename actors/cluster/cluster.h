/* The shell around dispatch: it owns the socket, the clock and the actors' processes. */
#pragma once

#include "actors/cluster/dispatch.h"

typedef struct Cluster Cluster;

typedef struct {
    Role role;
    Message request; /* What it points to must last until cluster_wait returns. */
    Batch *results;  /* If set, receives the reply's parts. */
    /* Optional. It may take what the reply owns. */
    void (*on_reply)(void *context, Role role, Message *reply);
    void *context;
    void (*on_finished)(void *context, const Sample *sample); /* For a request that streams. */
} Call;

/* Without a log_folder, an actor's log stays in memory and is printed if the actor is lost. */
Status cluster_create(Cluster **out, DispatchLimits limits, const char *log_folder, Error *err);
/* Before any launch: writes each request's time to a Chrome trace. */
Status cluster_trace(Cluster *cluster, const char *path, Error *err);
void cluster_mark_step(Cluster *cluster, int64_t step); /* In the trace, if there is one. */
Status cluster_launch(Cluster *cluster, Role role, Needs needs, Error *err);
/* Asks the actors to exit, and fails if one does so badly. */
Status cluster_stop(Cluster *cluster, Error *err);
void cluster_destroy(Cluster *cluster); /* Kills any that remain. Accepts NULL. */

void cluster_submit(Cluster *cluster, Call call);
/* Until every call is answered. Fails on the first error or lost actor. */
Status cluster_wait(Cluster *cluster, Error *err);
double cluster_flops(const Cluster *cluster); /* Useful work that the actors have reported. */
