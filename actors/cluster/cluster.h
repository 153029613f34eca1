/* The run's actors, kept alive, and calls to them. A thread of its own owns the sockets, the clock
 * and the child processes. Any thread may call these functions. */
#pragma once

#include "actors/placement/plan.h"

typedef struct Cluster Cluster;

/* Refuses a plan whose ranks could not be started, as for want of MPI. Starts nothing. */
Status cluster_check(const Plan *plan, Error *err);
/* Without a run folder there are no commands and no guests, and an actor's log stays in memory, to
 * be printed if the actor is lost. `catalogue` must outlive the cluster. */
Status cluster_create(Cluster **out, const Plan *plan, const char *run_folder,
                      const json_t *catalogue, Error *err);
/* Asks the actors to exit, and fails if one does so badly. */
Status cluster_stop(Cluster *cluster, Error *err);
/* Kills any that remain, and tells those started by hand how the run ended. Accepts NULL. */
void cluster_destroy(Cluster *cluster, Status status, const Error *cause);

/* The weights that the policy and the critic begin with. */
typedef struct {
    Path checkpoint;
    bool is_saved[N_ROLES]; /* Otherwise the role reads its model. */
    int64_t versions[N_ROLES];
} TrainerStart;

/* Starts the actors that are missing, and waits until each holds its model. */
Status cluster_start(Cluster *cluster, const TrainerStart *start, Error *err);
/* A trainer was lost. Every wait fails until cluster_start has brought both back. */
bool cluster_must_roll_back(Cluster *cluster);
/* Some other role can no longer be served, but the trainers are sound. */
bool cluster_lacks_replicas(Cluster *cluster);

/* What `troupe status` says of the run. `state` must be a literal. */
void cluster_note_progress(Cluster *cluster, const char *state, int64_t finished, int64_t n_steps);
void cluster_note_checkpoint(Cluster *cluster, int64_t step);

/* A generator, reference or reward gets its batch in chunks, each with a reply of its own. The
 * callbacks run on the waiting thread, and on_reply in the order of the calls and their samples. */
typedef struct {
    Role role;
    Message request; /* What it points to must last until cluster_wait returns. */
    Batch *results;  /* If set, receives the replies' parts. */
    void (*on_reply)(void *context, Role role, const Message *reply);
    void *context;
    void (*on_finished)(void *context, const Sample *sample); /* For a request that streams. */
} Call;

/* One thread's calls. Start from zeros. */
typedef struct {
    Call *calls;
    int n_calls;
    size_t capacity;
    double flops; /* Useful work that the actors have reported. */
    struct Flight *flight;
    bool cancelled;
} Agenda;

void agenda_add(Agenda *agenda, Call call);
void agenda_release(Agenda *agenda); /* With nothing posted. */
/* Puts the calls in line, behind all that were posted before. cluster_wait must follow. */
void cluster_post(Cluster *cluster, Agenda *agenda);
/* Posts the calls if need be, and waits until each is answered. Fails on the first error. */
Status cluster_wait(Cluster *cluster, Agenda *agenda, Error *err);
/* Makes the agenda's present wait, and every later one, fail. */
void cluster_cancel(Cluster *cluster, Agenda *agenda);
