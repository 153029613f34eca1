#include "actors/telemetry/estimate_report.h"

#include "actors/placement/estimate.h"

static const char *const KINDS[N_TRAFFIC_KINDS] = {"gradients", "weights",  "tensor",
                                                   "context",   "pipeline", "sync"};

static void append_assumptions(const Plan *plan, Text *out)
{
    Speeds speeds = assumed_speeds(plan, POLICY);
    text_appendf(
        out,
        "assumed of a policy rank: %.4g TFLOP/s, memory %.4g GB/s, %.4g GB/s within a node, "
        "%.4g GB/s between nodes\nassumed of all: %.4g GB/s from GPU to host, %.4g GB/s through "
        "the scheduler, %.4g microseconds a collective",
        speeds.flops / 1e12, speeds.memory / 1e9, speeds.link / 1e9, speeds.network / 1e9,
        HOST_LINK_SPEED / 1e9, SCHEDULER_SPEED / 1e9, COLLECTIVE_SECONDS * 1e6);
}

Text estimate_table(const Plan *plan)
{
    Estimate e = plan_estimate(plan);
    Workload work = workload_of(plan, POLICY);
    Text out = {0};
    text_appendf(&out,
                 "estimates, not measurements, for a step of %.0f samples with %.0f tokens of "
                 "prompt and %.0f of reply\n",
                 work.samples, work.prompt, work.reply);
    text_appendf(&out, "%-9s  %-29s  GB that a rank sends\n%-9s  %7s  %9s  %9s", "", "seconds",
                 "actor", "compute", "transfers", "bubble");
    for (int kind = 0; kind < N_TRAFFIC_KINDS; kind++)
        text_appendf(&out, "  %9s", KINDS[kind]);
    for (Role role = 0; role < N_ROLES; role++) {
        const Cost *cost = &e.roles[role];
        if (!role_is_in_step(plan, role))
            continue;
        text_appendf(&out, "\n%-9s  %7.2f  %9.2f  %9.2f", role_name(role), cost->computing,
                     cost->talking, cost->idling);
        for (int kind = 0; kind < N_TRAFFIC_KINDS; kind++)
            text_appendf(&out, "  %9.2f", cost->bytes[kind] / 1e9);
    }
    if (e.sync)
        text_appendf(&out, "\nweight sync: %.2f s", e.sync);
    if (e.relayed)
        text_appendf(&out, ", with %.2f GB through the scheduler", e.relayed / 1e9);
    if (e.offload)
        text_appendf(&out, "\nidle offload: %.2f s", e.offload);
    text_appendf(&out, "\nestimated step: %.2f s\n", e.seconds);
    append_assumptions(plan, &out);
    return out;
}

static json_t *describe_role(const Plan *plan, Role role, const Cost *cost)
{
    json_t *traffic = json_object();
    Speeds speeds = assumed_speeds(plan, role);
    for (int kind = 0; kind < N_TRAFFIC_KINDS; kind++)
        json_object_set_new(traffic, KINDS[kind], json_integer((json_int_t)cost->bytes[kind]));
    return json_pack("{ss sf sf sf so s{sf sf sf sf}}", "role", role_name(role), "compute_seconds",
                     cost->computing, "transfer_seconds", cost->talking, "bubble_seconds",
                     cost->idling, "traffic_bytes", traffic, "assumed", "flops", speeds.flops,
                     "memory", speeds.memory, "link", speeds.link, "network", speeds.network);
}

json_t *estimate_json(const Plan *plan)
{
    Estimate e = plan_estimate(plan);
    json_t *actors = json_array();
    for (Role role = 0; role < N_ROLES; role++)
        if (role_is_in_step(plan, role))
            json_array_append_new(actors, describe_role(plan, role, &e.roles[role]));
    return json_pack("{sf sf sf sI so}", "step_seconds", e.seconds, "sync_seconds", e.sync,
                     "offload_seconds", e.offload, "relayed_bytes", (json_int_t)e.relayed, "actors",
                     actors);
}
