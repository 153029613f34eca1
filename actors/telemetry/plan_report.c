#include "actors/telemetry/plan_report.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "actors/placement/layouts.h"
#include "actors/placement/totals.h"

static double as_shown(size_t bytes)
{
    return round(gigabytes(bytes) * 100);
}

static int stage_of(const Plan *plan, Role role, int seat)
{
    return parallel_coordinates(plan_layout(plan, role), seat % plan_ranks(plan, role)).pipeline;
}

/* Whether its GPUs are too many for a line each, and are listed below the table. */
static bool is_spread(const Plan *plan, Role role)
{
    return plan_ranks(plan, role) > 1 || (plan_nodes(plan) > 1 && plan_replicas(plan, role));
}

static bool are_alike(const Plan *plan, Role role, int a, int b)
{
    return (is_spread(plan, role) || seat_card(plan, role, a) == seat_card(plan, role, b)) &&
           stage_of(plan, role, a) == stage_of(plan, role, b) &&
           seat_lender(plan, role, a) == seat_lender(plan, role, b) &&
           as_shown(seat_bytes(plan, role, a)) == as_shown(seat_bytes(plan, role, b));
}

/* One line for the seat and the `count` - 1 later ones like it. */
static void append_seats(const Plan *plan, Role role, int seat, int count, Text *out)
{
    const Placement *p = role_placement(&plan->config, role);
    Footprint m = seat_memory(plan, role, seat);
    Role lender = seat_lender(plan, role, seat);
    PlaceName device = p->device == DEVICE_CUDA ? (PlaceName){"GPU"} : (PlaceName){"cpu"};
    if (count && plan_card(plan, role) != HOST && !is_spread(plan, role))
        device = place_name(plan, seat_card(plan, role, seat));
    text_appendf(out, "%-9s  %-6s  %-9s  %9.2fM  %11d  %8.2f  %8.2f  %8.2f", role_name(role),
                 device.text, precision_name(p->precision), (double)m.parameters / 1e6,
                 p->micro_batch_tokens, gigabytes(m.state + m.published + m.lent),
                 gigabytes(m.working), gigabytes(seat_bytes(plan, role, seat)));
    if (count > 1)
        text_appendf(out, "  each of %d %s", count,
                     plan_ranks(plan, role) > 1 ? "ranks" : "replicas");
    else if (count && plan_ranks(plan, role) > 1)
        text_appendf(out, "  rank %d", seat % plan_ranks(plan, role));
    if (p->parallel.pipeline > 1)
        text_appendf(out, "  stage %d", stage_of(plan, role, seat));
    if (!count)
        text_appendf(out, "  no replica until one joins");
    int threads = plan->actors[role].threads;
    if (p->device == DEVICE_CPU && threads != p->threads)
        text_appendf(out, "  %d thread%s", threads, threads == 1 ? "" : "s");
    if (role == GENERATOR && plan->config.generator.cache_tokens)
        text_appendf(out, "  cache of %d tokens", plan->config.generator.cache_tokens);
    if (lender != N_ROLES)
        text_appendf(out, "  shares the %s%s's base", lender == role ? "first " : "",
                     role_name(lender));
    if (plan_sleeps(plan, role))
        text_appendf(out, "  offloads %.2f GB", gigabytes(m.state));
    if (m.offloaded)
        text_appendf(out, "  %.2f GB on the host", gigabytes(m.offloaded));
    text_appendf(out, "\n");
}

static void append_actor(const Plan *plan, Role role, Text *out)
{
    int seats = plan_seats(plan, role);
    bool *shown = NEW(bool, seats + 1);
    for (int seat = 0; seat < seats; seat++) {
        if (shown[seat])
            continue;
        int count = 0;
        for (int later = seat; later < seats; later++) {
            bool alike = are_alike(plan, role, seat, later);
            shown[later] |= alike;
            count += alike;
        }
        append_seats(plan, role, seat, count, out);
    }
    if (!seats)
        append_seats(plan, role, largest_seat(plan, role), 0, out);
    free(shown);
}

/* The place that is numbered next, through the nodes. */
static int place_after(const Plan *plan, int place)
{
    if (place <= HOST)
        return place - 1;
    return card_gpu(place) + 1 == plan->machine->list.count ? card_at(card_node(place) + 1, 0)
                                                            : place + 1;
}

static void append_places(const Plan *plan, int first, int last, Text *out)
{
    text_appendf(out, "%s", place_name(plan, first).text);
    if (last != first)
        text_appendf(out, " to %s", strchr(place_name(plan, last).text, ' ') + 1);
}

static void append_layout(const Plan *plan, Role role, Text *out)
{
    int seats = plan_seats(plan, role), replicas = plan_replicas(plan, role);
    text_appendf(out, "%s: ", role_name(role));
    if (replicas != 1 || plan_ranks(plan, role) == 1)
        text_appendf(out, "%d replica%s%s", replicas, replicas == 1 ? "" : "s",
                     plan_ranks(plan, role) > 1 ? " of " : "");
    layout_append_summary(out, plan_layout(plan, role));
    bool is_placed = plan_card(plan, role) != HOST || plan_nodes(plan) > 1;
    for (int seat = 0; seat < seats && is_placed;) {
        int first = seat_place(plan, role, seat), last = first;
        text_appendf(out, seat ? ", " : " on ");
        for (; seat < seats; last = seat_place(plan, role, seat++))
            if (seat_place(plan, role, seat) != last &&
                seat_place(plan, role, seat) != place_after(plan, last))
                break;
        append_places(plan, first, last, out);
    }
    text_appendf(out, "\n");
}

static bool look_alike(const Plan *plan, int a, int b)
{
    return as_shown(plan_peak(plan, a)) == as_shown(plan_peak(plan, b)) &&
           (a <= HOST ||
            string_is(machine_gpu(plan->machine, a)->name, machine_gpu(plan->machine, b)->name));
}

/* A line for each run of alike places among the `count` from `place` on. */
static void append_totals(const Plan *plan, int place, int count, Text *out)
{
    for (; count > 0; count--, place = place_after(plan, place)) {
        int first = place;
        for (; count > 1 && look_alike(plan, first, place_after(plan, place)); count--)
            place = place_after(plan, place);
        if (!plan_peak(plan, first))
            continue;
        if (first == HOST && plan_nodes(plan) == 1)
            text_appendf(out, "host");
        else
            append_places(plan, first, place, out);
        if (first > HOST)
            text_appendf(out, " (%s)", machine_gpu(plan->machine, first)->name);
        text_appendf(out, ": %.2f GB planned", gigabytes(plan_peak(plan, first)));
        if (first > HOST || !plan->machine->imagined)
            text_appendf(out, " of %.2f GB", gigabytes(plan_budget(plan, first)));
        text_appendf(out, "%s\n", place != first ? " each" : "");
    }
}

Text plan_table(const Plan *plan)
{
    Text out = {0};
    text_appendf(&out, "actor      device  precision  parameters  micro-batch  state GB   work GB  "
                       "total GB\n");
    for (Role role = 0; role < N_ROLES; role++)
        if (plan->actors[role].has_model)
            append_actor(plan, role, &out);
    for (Role role = 0; role < N_ROLES; role++)
        if (plan->actors[role].has_model && is_spread(plan, role))
            append_layout(plan, role, &out);
    if (plan->machine->unseen)
        text_appendf(&out, "the ranks' hosts are not known, so nothing checks that they fit\n");
    append_totals(plan, 0, machine_cards(plan->machine), &out);
    append_totals(plan, HOST, plan_nodes(plan), &out);
    out.data[--out.length] = '\0';
    return out;
}

static void set_count(json_t *object, const char *key, size_t count)
{
    json_object_set_new(object, key, json_integer((json_int_t)count));
}

static json_t *devices_by_seat(const Plan *plan, Role role)
{
    json_t *devices = json_array();
    for (int i = 0; i < plan_seats(plan, role) && plan_card(plan, role) != HOST; i++) {
        int card = seat_card(plan, role, i);
        json_array_append_new(devices, json_sprintf("%d:%d", card_node(card), card_gpu(card)));
    }
    return devices;
}

static void add_layout(json_t *actor, const Plan *plan, Role role)
{
    Parallel p = plan_layout(plan, role);
    json_t *bytes = json_array();
    for (int rank = 0; rank < plan_ranks(plan, role); rank++)
        json_array_append_new(bytes, json_integer((json_int_t)seat_bytes(plan, role, rank)));
    json_object_update_new(actor, json_pack("{s{sisisisisisisi}so}", "parallel", "data", p.data,
                                            "tensor", p.tensor, "pipeline", p.pipeline,
                                            "virtual_stages", p.virtual_stages, "context",
                                            p.context, "expert", parallel_expert_groups(p), "zero",
                                            p.zero, "bytes_by_rank", bytes));
}

static void add_placement(json_t *actor, const Plan *plan, Role role, int seat)
{
    const Placement *p = role_placement(&plan->config, role);
    Footprint m = seat_memory(plan, role, seat);
    Role lender = seat_lender(plan, role, seat);
    const char *offload = plan_sleeps(plan, role)           ? "idle"
                          : p->offload == OFFLOAD_OPTIMIZER ? "optimizer"
                                                            : "none";
    add_layout(actor, plan, role);
    json_object_update_new(actor, json_pack("{sssosssssi}", "device",
                                            p->device == DEVICE_CUDA ? "cuda" : "cpu", "devices",
                                            devices_by_seat(plan, role), "precision",
                                            precision_name(p->precision), "offload", offload,
                                            "micro_batch_tokens", p->micro_batch_tokens));
    if (p->device == DEVICE_CPU)
        set_count(actor, "threads", (size_t)plan_seat(plan, role, 0, 0).cores);
    set_count(actor, "parameters", (size_t)m.parameters);
    set_count(actor, "state_bytes", m.state + m.published + m.lent);
    set_count(actor, "work_bytes", m.working);
    set_count(actor, "host_bytes", seat_host_bytes(plan, role, seat));
    if (lender != N_ROLES)
        json_object_set_new(actor, "shares_base_of", json_string(role_name(lender)));
    if (role != GENERATOR)
        return;
    int cache_tokens = plan->config.generator.cache_tokens;
    set_count(actor, "max_sequences", (size_t)plan->config.generator.max_sequences);
    json_object_set_new(actor, "cache_tokens",
                        cache_tokens ? json_integer(cache_tokens) : json_null());
}

static json_t *describe_host(const Plan *plan, int node)
{
    json_t *host = json_pack("{si}", "node", node);
    set_count(host, "planned_bytes", plan_host_peak(plan, node));
    if (!plan->machine->imagined)
        set_count(host, "available_bytes", host_memory_bytes());
    return host;
}

void json_add_plan(json_t *object, const Plan *plan)
{
    json_t *actors = json_array(), *gpus = json_array(), *nodes = json_array();
    for (Role role = 0; role < N_ROLES; role++) {
        if (!plan->actors[role].runs)
            continue;
        int seat = largest_seat(plan, role);
        json_t *actor = json_pack("{sssisi}", "role", role_name(role), "replicas",
                                  plan_replicas(plan, role), "ranks", plan_ranks(plan, role));
        set_count(actor, "bytes_per_rank", seat_bytes(plan, role, seat));
        if (plan->actors[role].has_model)
            add_placement(actor, plan, role, seat);
        json_array_append_new(actors, actor);
    }
    for (int i = 0; i < machine_cards(plan->machine); i++) {
        int card = machine_card(plan->machine, i);
        json_t *gpu = json_pack("{sisiss}", "node", card_node(card), "gpu", card_gpu(card), "name",
                                machine_gpu(plan->machine, card)->name);
        set_count(gpu, "planned_bytes", plan_gpu_peak(plan, card));
        set_count(gpu, "available_bytes", machine_gpu_budget(plan->machine, card));
        json_array_append_new(gpus, gpu);
    }
    for (int node = 0; node < plan_nodes(plan); node++)
        json_array_append_new(nodes, describe_host(plan, node));
    json_t *host = describe_host(plan, plan_fullest_node(plan, plan_host_peak));
    json_object_update_new(object, json_pack("{sosososo}", "actors", actors, "gpus", gpus, "host",
                                             host, "nodes", nodes));
}
