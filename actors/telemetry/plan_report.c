#include "actors/telemetry/plan_report.h"

#include "actors/placement/totals.h"

static bool are_alike(const Plan *plan, Role role, int a, int b)
{
    return seat_gpu(plan, role, a) == seat_gpu(plan, role, b) &&
           seat_lender(plan, role, a) == seat_lender(plan, role, b) &&
           seat_bytes(plan, role, a) == seat_bytes(plan, role, b);
}

/* One line for the replica and the `count` - 1 later ones like it. */
static void append_seats(const Plan *plan, Role role, int replica, int count, Text *out)
{
    const Placement *p = role_placement(&plan->config, role);
    Footprint m = seat_memory(plan, role, replica);
    Role lender = seat_lender(plan, role, replica);
    char device[24];
    snprintf(device, sizeof device, "%s", p->device == DEVICE_CUDA ? "GPU" : "cpu");
    if (count && plan_gpu(plan, role) != HOST)
        snprintf(device, sizeof device, "GPU %d", seat_gpu(plan, role, replica));
    text_appendf(out, "%-9s  %-6s  %-9s  %9.2fM  %11d  %8.2f  %8.2f  %8.2f", role_name(role),
                 device, precision_name(p->precision), (double)m.parameters / 1e6,
                 p->micro_batch_tokens, gigabytes(m.state + m.published + m.lent),
                 gigabytes(m.working), gigabytes(seat_bytes(plan, role, replica)));
    if (count > 1)
        text_appendf(out, "  each of %d replicas", count);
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
    text_appendf(out, "\n");
}

static void append_actor(const Plan *plan, Role role, Text *out)
{
    int replicas = plan_replicas(plan, role);
    bool shown[MAX_REPLICAS] = {0};
    for (int replica = 0; replica < MAX(1, replicas); replica++) {
        if (shown[replica])
            continue;
        int count = 0;
        for (int later = replica; later < replicas; later++) {
            bool alike = are_alike(plan, role, replica, later);
            shown[later] |= alike;
            count += alike;
        }
        append_seats(plan, role, replica, count, out);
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
    for (int gpu = 0; gpu < plan->machine->list.count; gpu++)
        if (plan_gpu_peak(plan, gpu))
            text_appendf(&out, "GPU %d (%s): %.2f GB planned of %.2f GB\n", gpu,
                         plan->machine->list.gpus[gpu].name, gigabytes(plan_gpu_peak(plan, gpu)),
                         gigabytes(machine_gpu_budget(plan->machine, gpu)));
    text_appendf(&out, "host: %.2f GB planned", gigabytes(plan_host_peak(plan)));
    if (!plan->machine->imagined)
        text_appendf(&out, " of %.2f GB", gigabytes(host_memory_bytes()));
    return out;
}

static void set_count(json_t *object, const char *key, size_t count)
{
    json_object_set_new(object, key, json_integer((json_int_t)count));
}

static int largest_replica(const Plan *plan, Role role)
{
    int largest = 0;
    for (int replica = 1; replica < plan_replicas(plan, role); replica++)
        if (seat_bytes(plan, role, replica) > seat_bytes(plan, role, largest))
            largest = replica;
    return largest;
}

static json_t *devices_by_replica(const Plan *plan, Role role)
{
    json_t *devices = json_array();
    for (int i = 0; i < plan_replicas(plan, role) && plan_gpu(plan, role) != HOST; i++)
        json_array_append_new(devices, json_sprintf("0:%d", seat_gpu(plan, role, i)));
    return devices;
}

static void add_placement(json_t *actor, const Plan *plan, Role role, int replica)
{
    const Placement *p = role_placement(&plan->config, role);
    Footprint m = seat_memory(plan, role, replica);
    Role lender = seat_lender(plan, role, replica);
    json_object_update_new(actor, json_pack("{sssosssssi}", "device",
                                            p->device == DEVICE_CUDA ? "cuda" : "cpu", "devices",
                                            devices_by_replica(plan, role), "precision",
                                            precision_name(p->precision), "offload",
                                            plan_sleeps(plan, role) ? "idle" : "none",
                                            "micro_batch_tokens", p->micro_batch_tokens));
    if (p->device == DEVICE_CPU)
        set_count(actor, "threads", (size_t)plan_seat(plan, role, replica).cores);
    set_count(actor, "parameters", (size_t)m.parameters);
    set_count(actor, "state_bytes", m.state + m.published + m.lent);
    set_count(actor, "work_bytes", m.working);
    set_count(actor, "host_bytes", seat_host_bytes(plan, role, replica));
    if (lender != N_ROLES)
        json_object_set_new(actor, "shares_base_of", json_string(role_name(lender)));
    if (role != GENERATOR)
        return;
    int cache_tokens = plan->config.generator.cache_tokens;
    set_count(actor, "max_sequences", (size_t)plan->config.generator.max_sequences);
    json_object_set_new(actor, "cache_tokens",
                        cache_tokens ? json_integer(cache_tokens) : json_null());
}

void json_add_plan(json_t *object, const Plan *plan)
{
    json_t *actors = json_array(), *gpus = json_array(), *host = json_object();
    for (Role role = 0; role < N_ROLES; role++) {
        if (!plan->actors[role].runs)
            continue;
        int replica = largest_replica(plan, role);
        json_t *actor =
            json_pack("{sssi}", "role", role_name(role), "replicas", plan_replicas(plan, role));
        set_count(actor, "bytes_per_rank", seat_bytes(plan, role, replica));
        if (plan->actors[role].has_model)
            add_placement(actor, plan, role, replica);
        json_array_append_new(actors, actor);
    }
    for (int gpu = 0; gpu < plan->machine->list.count; gpu++) {
        json_t *card = json_pack("{siss}", "gpu", gpu, "name", plan->machine->list.gpus[gpu].name);
        set_count(card, "planned_bytes", plan_gpu_peak(plan, gpu));
        set_count(card, "available_bytes", machine_gpu_budget(plan->machine, gpu));
        json_array_append_new(gpus, card);
    }
    set_count(host, "planned_bytes", plan_host_peak(plan));
    if (!plan->machine->imagined)
        set_count(host, "available_bytes", host_memory_bytes());
    json_object_update_new(object,
                           json_pack("{sososo}", "actors", actors, "gpus", gpus, "host", host));
}
