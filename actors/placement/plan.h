/* Where each actor computes and the memory that it takes at worst, from shapes alone. */
#pragma once

#include "actors/inputs/inputs.h"
#include "actors/roles/actor.h"
#include "actors/roles/hardware.h"

#define SLURM_NODES_VARIABLE "SLURM_JOB_NUM_NODES"

/* Of one rank. The first five are bytes on its device. */
typedef struct {
    size_t state;     /* Weights, gradients and moments, which go to the host in sleep. */
    size_t working;   /* Activations, logits and the KV cache, which are dropped in sleep. */
    size_t published; /* The copies of the policy's weights that generators read. */
    size_t lent;      /* A frozen base that others map too, and that never sleeps. */
    size_t process;   /* An allowance for the process and its kernels' own scratch. */
    size_t host_published, host_process; /* What an actor on a GPU takes of the host as well. */
    size_t offloaded;                    /* The optimizer's state, if the host holds it. */
    int64_t parameters, unfrozen;        /* Of the whole model. */
} Footprint;

/* All that makes the memory of one seat differ from another's. */
typedef struct {
    BaseUse base_use;
    bool apart; /* A generator on another GPU than the policy's. */
    int rank;   /* 0, or the last of the seat's pipeline stage, whose shares are the largest. */
} SeatKind;

enum { N_FIRST_KINDS = 2 * (BASE_BORROWED + 1), N_SEAT_KINDS = N_FIRST_KINDS + MAX_PIPELINE };

typedef struct {
    bool runs, has_model;
    bool lends; /* Others may map the frozen base of replica 0. */
    int max_length, unit_samples;
    int threads; /* Of each rank, or AUTO. */
    Footprint kinds[N_SEAT_KINDS];
    Footprint memory; /* Of the first seat, as the run starts. */
} ActorPlan;

/* Owns nothing, so a copy can try a change. */
typedef struct {
    Config config; /* With what `auto` chose. Its strings are the original's. */
    const Config *asked;
    Algorithm algorithm;
    Purpose purpose;
    const RunInputs *inputs;
    const Machine *machine;
    ActorPlan actors[N_ROLES];
} Plan;

/* What the scheduler needs to start one rank of one replica. */
typedef struct {
    /* The plan's, with this replica's `devices`, one for each rank, and each rank's `threads`.
     * Borrows strings. */
    Config config;
    int node;  /* Of the allocation; -1 if the user chooses it. */
    int gpu;   /* Of that node; -1 for none, or if the user chooses it. */
    int cores; /* That it computes on; 0 on a GPU, with no model, or on the user's host. */
    BaseUse base_use;
    Role lender;                     /* For BASE_BORROWED: replica 0 of that role lends. */
    size_t tensor_bytes;             /* MESSAGE_LOAD's planned_bytes, which it may stay below. */
    size_t room, moved, shared_room; /* As in Needs. */
} Seat;

/* Makes the best plan that the config allows, whether or not it fits. Keeps pointers to the config,
 * the inputs and the machine. */
Status plan_make(Plan *out, const Config *config, const Algorithm *algorithm, Purpose purpose,
                 const RunInputs *inputs, Machine *machine, Error *err);

/* The same for other layouts or sizes than `like` has, with no warning of what it chose. */
Status plan_again(Plan *out, const Plan *like, const Config *config, Error *err);

/* How many the scheduler runs: 1 of a trainer, 0 of a role that does not run. */
int plan_replicas(const Plan *plan, Role role);
int plan_ranks(const Plan *plan, Role role); /* Of each replica. */
int plan_nodes(const Plan *plan);
/* Also of a replica that the scheduler does not run yet. */
Seat plan_seat(const Plan *plan, Role role, int replica, int rank);
/* Adds replicas to a live run, or removes the highest, and reads no file. The seats that stay keep
 * all but their shared_room. A refusal changes nothing. */
Status plan_rescale(Plan *plan, Role role, int replicas, Error *err);

/* Whether the first ranks of two roles share a GPU, or all of theirs would exceed the cores. */
bool plan_take_turns(const Plan *plan, Role a, Role b);

static inline double gigabytes(size_t bytes)
{
    return (double)bytes / 1e9;
}
