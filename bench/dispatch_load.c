#include "bench/dispatch_load.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

#include "actors/cluster/dispatch.h"
#include "base/memory.h"

enum { QUEUED_PER_ACTOR = 100, CORES = 4, GPUS = 8 };

const int ACTOR_COUNTS[N_SIZES] = {1, 10, 100, 1000};

static const Role ROLES[] = {GENERATOR, REFERENCE, REWARD};

typedef struct {
    Dispatch *dispatch;
    double (*meter)(void);
    int n_actors, n_completed;
    int64_t *tickets;        /* The latest of each actor. */
    int *busy;               /* A ring of actors, in the order that they began. */
    int n_begun, n_answered; /* The ring's two ends. */
    int64_t next_id;
    double total[N_COSTS], count[N_COSTS];
} Load;

static Needs needs_in(Layout layout, int actor)
{
    if (layout == SHARED_GPUS)
        return (Needs){.on_gpu = true, .gpu = actor % GPUS, .room = 1, .shared_room = 1};
    return (Needs){.cores = layout == SHARED_CORES};
}

static void handle(Load *load, CostKind kind, Event event)
{
    const Action *actions;
    double before = load->meter(), start = load->meter();
    int n = dispatch_handle(load->dispatch, &event, &actions);
    load->total[kind] += load->meter() - start - (start - before);
    load->count[kind]++;
    for (int i = 0; i < n; i++) {
        if (actions[i].kind == ACTION_SEND) {
            load->tickets[actions[i].actor] = actions[i].ticket;
            load->busy[load->n_begun++ % load->n_actors] = actions[i].actor;
        } else {
            assert(actions[i].kind == ACTION_COMPLETE);
            load->n_completed += actions[i].request != SLEEP_REQUEST;
        }
    }
}

static int64_t submit(Load *load, int turn)
{
    Role role = ROLES[turn % MIN(load->n_actors, (int)LENGTH(ROLES))];
    Request request = {load->next_id++, role, ANY_ACTOR};
    handle(load, COST_SUBMIT, (Event){EVENT_SUBMIT, .request = request});
    return request.id;
}

static void heartbeat(Load *load, int actor)
{
    handle(load, COST_HEARTBEAT,
           (Event){EVENT_HEARTBEAT, .actor = actor, .inbox = {load->tickets[actor]},
                   .progress = (uint64_t)load->next_id});
}

static void complete_one(Load *load)
{
    for (int before = load->n_completed; load->n_completed == before;) {
        assert(load->n_answered < load->n_begun);
        int actor = load->busy[load->n_answered++ % load->n_actors];
        handle(load, COST_REPLY,
               (Event){EVENT_REPLY, .actor = actor, .inbox = {load->tickets[actor]}});
    }
}

Costs measure_dispatch(Layout layout, int n_actors, int n_requests, double (*meter)(void))
{
    DispatchLimits limits = {CORES, .heartbeat_timeout = 1, .stall_timeout = 1,
                             .resend_interval = 1};
    Load load = {dispatch_create(limits), meter, n_actors, .tickets = NEW(int64_t, n_actors),
                 .busy = NEW(int, n_actors)};
    for (int i = 0; i < n_actors; i++) {
        Needs needs = needs_in(layout, i);
        heartbeat(&load, dispatch_add_ranks(load.dispatch, ROLES[i % LENGTH(ROLES)], &needs, 1, 0));
    }
    for (int i = 0; i < QUEUED_PER_ACTOR * n_actors; i++)
        submit(&load, i);
    for (int kind = 0; kind < N_COSTS; kind++)
        load.total[kind] = load.count[kind] = 0;
    for (int i = 0; i < n_requests; i++) {
        int64_t unwanted = submit(&load, i);
        submit(&load, i);
        heartbeat(&load, i % n_actors);
        handle(&load, COST_TICK, (Event){EVENT_TICK});
        handle(&load, COST_CANCEL, (Event){EVENT_CANCEL, .request.id = unwanted});
        complete_one(&load);
    }
    Costs costs;
    for (int kind = 0; kind < COST_REQUEST; kind++)
        costs.mean[kind] = load.total[kind] / load.count[kind];
    costs.mean[COST_REQUEST] = costs.mean[COST_SUBMIT] + load.total[COST_REPLY] / n_requests;
    dispatch_destroy(load.dispatch);
    free(load.tickets);
    free(load.busy);
    return costs;
}

void print_costs(Layout layout, const char *unit, const Costs costs[N_SIZES])
{
    static const char *const titles[N_LAYOUTS] = {
        "Actors with cores of their own", "Actors that take turns on 4 cores",
        "Actors that take turns on 8 GPUs, each with room for one"};
    printf("%s, in %s:\n\n", titles[layout], unit);
    puts("| Actors | Queued | Heartbeat |   Tick | Submit |  Reply | Cancel | Request |\n"
         "|-------:|-------:|----------:|-------:|-------:|-------:|-------:|--------:|");
    for (int size = 0; size < N_SIZES; size++) {
        const double *mean = costs[size].mean;
        printf("| %6d | %6d | %9.0f | %6.0f | %6.0f | %6.0f | %6.0f | %7.0f |\n",
               ACTOR_COUNTS[size], QUEUED_PER_ACTOR * ACTOR_COUNTS[size], mean[COST_HEARTBEAT],
               mean[COST_TICK], mean[COST_SUBMIT], mean[COST_REPLY], mean[COST_CANCEL],
               mean[COST_REQUEST]);
    }
    putchar('\n');
}
