/* A plan for an imagined machine, from a config and overrides. */
#pragma once

#include "actors/placement/totals.h"
#include "actors/placement/verdict.h"
#include "tests/captured_log.h"

#define PLAN(...) plan_for("configs/ppo_tiny.yaml", (char *[]){__VA_ARGS__, NULL})

static Config config;
static RunInputs inputs;
static Machine machine;
static Plan plan;
static Error err;

static inline Status plan_for(const char *path, char **overrides)
{
    int n = 0;
    while (overrides[n])
        n++;
    inputs_release(&inputs);
    inputs = (RunInputs){0};
    config_free(&config);
    assert_ok(config_load(&config, path, overrides, n, &err));
    const Algorithm algorithm = algorithm_for(&config);
    assert_ok(inputs_load(&inputs, &config, &algorithm, NEED_CONFIG, &err));
    capture_log();
    TRY(plan_make(&plan, &config, &algorithm, FOR_TRAINING, &inputs, &machine, &err));
    return plan_verdict(&plan, &err);
}

/* Reserves as the rank will, from nothing but its seat. */
static inline size_t bytes_taken(const Seat *seat, Role role, int rank)
{
    const Placement *p = role_placement(&seat->config, role);
    Actor actor = {.role = role, .config = seat->config, .base_use = seat->base_use};
    assert_ok(hardware_open_shapes(&actor.device, p, &err));
    if (parallel_ranks(p->parallel) > 1)
        actor.mesh = mesh_imagine(actor.device, p->parallel, rank);
    assert_ok(actor_reserve(&actor, inputs.folders[role].text, plan.actors[role].max_length,
                            plan.actors[role].unit_samples, &err));
    size_t bytes = actor.device->allocated;
    actor_unreserve(&actor);
    mesh_destroy(actor.mesh);
    device_destroy(actor.device);
    return bytes;
}
