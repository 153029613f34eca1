/* A steady load on dispatch alone, with no sockets: 100 requests wait for each actor, while
 * heartbeats, ticks, replies, submissions and cancellations come in turn. */
#pragma once

typedef enum { OWN_CORES, SHARED_CORES, SHARED_GPUS, N_LAYOUTS } Layout;

enum { N_SIZES = 4 };
extern const int ACTOR_COUNTS[N_SIZES];

typedef enum {
    COST_HEARTBEAT,
    COST_TICK,
    COST_SUBMIT,
    COST_REPLY, /* With the choice of what starts next. */
    COST_CANCEL,
    COST_REQUEST, /* Its submission and its reply, and its share of the sleeps. */
    N_COSTS,
} CostKind;

typedef struct {
    double mean[N_COSTS];
} Costs;

/* `meter` reads a rising total, such as the time. What a reading itself costs is taken off. */
Costs measure_dispatch(Layout layout, int n_actors, int n_requests, double (*meter)(void));
/* As a Markdown table. */
void print_costs(Layout layout, const char *unit, const Costs costs[N_SIZES]);
