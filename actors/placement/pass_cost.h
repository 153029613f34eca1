/* The time and traffic of one rank's work, from shapes and assumed speeds. Nothing overlaps. */
#pragma once

#include "actors/placement/workload.h"

typedef enum {
    TRAFFIC_GRADIENTS,
    TRAFFIC_WEIGHTS,
    TRAFFIC_TENSOR,
    TRAFFIC_CONTEXT,
    TRAFFIC_PIPELINE,
    TRAFFIC_SYNC,
    N_TRAFFIC_KINDS
} TrafficKind;

/* Of the busiest rank. */
typedef struct {
    double bytes[N_TRAFFIC_KINDS];     /* That it sends; for weight sync, writes or reads. */
    double computing, talking, idling; /* Seconds; the last is a pipeline's bubble. */
} Cost;

#define HOST_LINK_SPEED 20e9     /* Bytes a second between a GPU and its host. */
#define SCHEDULER_SPEED 1e9      /* Bytes a second that the scheduler passes on. */
#define COLLECTIVE_SECONDS 50e-6 /* NCCL starts a thread for each call that does not block. */

Speeds assumed_speeds(const Plan *plan, Role role);
double element_bytes(const Plan *plan, Role role);

/* Each adds what one replica takes for its share of the step's samples. */
void cost_add_scoring(Cost *cost, const Plan *plan, Role role);
void cost_add_training(Cost *cost, const Plan *plan, Role role); /* One pass, with its updates. */
void cost_add_generating(Cost *cost, const Plan *plan);

static inline double cost_seconds(const Cost *cost)
{
    return cost->computing + cost->talking + cost->idling;
}
