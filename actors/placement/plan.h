/* Where each actor computes and the memory that it takes at worst, from shapes alone. */
#pragma once

#include "actors/roles/actor.h"
#include "actors/roles/hardware.h"
#include "actors/scheduler/inputs.h"

/* The first five are bytes on the actor's device. */
typedef struct {
    size_t state;     /* Weights, gradients and moments, which go to the host in sleep. */
    size_t working;   /* Activations, logits and the KV cache, which are dropped in sleep. */
    size_t published; /* The copy of the policy's weights that the generator reads. */
    size_t lent;      /* A frozen base that others map too, and that never sleeps. */
    size_t process;   /* An allowance for the process and its kernels' own scratch. */
    size_t host_published, host_process; /* What an actor on a GPU takes of the host as well. */
    int64_t parameters;
} Footprint;

typedef struct {
    bool runs, has_model;
    int max_length, unit_samples;
    Footprint memory;
} ActorPlan;

/* Owns nothing, so a copy can try a change. */
typedef struct {
    Config config; /* With what `auto` chose. Its strings are the original's. */
    Purpose purpose;
    const RunInputs *inputs;
    const Machine *machine;
    ActorPlan actors[N_ROLES];
} Plan;

/* Makes the best plan that the config allows, whether or not it fits. */
Status plan_make(Plan *out, const Config *config, const Algorithm *algorithm, Purpose purpose,
                 const RunInputs *inputs, Machine *machine, Error *err);

Placement *plan_placement(Plan *plan, Role role);
int plan_gpu(const Plan *plan, Role role); /* -1 if it has none. */
/* The role whose frozen base this one maps, or else the role itself. */
Role plan_lender(const Plan *plan, Role role);
BaseUse plan_base_use(const Plan *plan, Role role);
bool plan_sleeps(const Plan *plan, Role role);

size_t plan_actor_bytes(const Plan *plan, Role role);      /* On its device, while awake. */
size_t plan_actor_room(const Plan *plan, Role role);       /* What it gives up in sleep. */
size_t plan_actor_host_bytes(const Plan *plan, Role role); /* Beside a GPU, its sleep included. */
size_t plan_gpu_resident(const Plan *plan, int gpu);       /* What never leaves the card. */
size_t plan_gpu_peak(const Plan *plan, int gpu);           /* The least that the card must have. */
size_t plan_host_peak(const Plan *plan);
/* Pages that a run never touches cost nothing, but these it does touch. */
size_t plan_host_certain(const Plan *plan);

static inline double gigabytes(size_t bytes)
{
    return (double)bytes / 1e9;
}
