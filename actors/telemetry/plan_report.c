#include "actors/telemetry/plan_report.h"

#include "actors/roles/actor.h"

static void append_actor(const Plan *plan, Role role, Text *out)
{
    const Placement *p = role_placement(&plan->config, role);
    const Footprint *m = &plan->actors[role].memory;
    char device[24] = "cpu";
    if (plan_gpu(plan, role) >= 0)
        snprintf(device, sizeof device, "GPU %d", plan_gpu(plan, role));
    text_appendf(out, "%-9s  %-6s  %-9s  %9.2fM  %11d  %8.2f  %8.2f  %8.2f", role_name(role),
                 device, precision_name(p->precision), (double)m->parameters / 1e6,
                 p->micro_batch_tokens, gigabytes(m->state + m->published + m->lent),
                 gigabytes(m->working), gigabytes(plan_actor_bytes(plan, role)));
    if (role == GENERATOR && plan->config.generator.cache_tokens)
        text_appendf(out, "  cache of %d tokens", plan->config.generator.cache_tokens);
    if (plan_lender(plan, role) != role)
        text_appendf(out, "  shares the %s's base", role_name(plan_lender(plan, role)));
    if (plan_sleeps(plan, role))
        text_appendf(out, "  offloads %.2f GB", gigabytes(m->state));
    text_appendf(out, "\n");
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

static void add_placement(json_t *actor, const Plan *plan, Role role)
{
    const Placement *p = role_placement(&plan->config, role);
    const Footprint *m = &plan->actors[role].memory;
    int gpu = plan_gpu(plan, role);
    json_object_update_new(
        actor, json_pack("{sssosssssi}", "device", gpu < 0 ? "cpu" : "cuda", "devices",
                         gpu < 0 ? json_array() : json_pack("[o]", json_sprintf("0:%d", gpu)),
                         "precision", precision_name(p->precision), "offload",
                         plan_sleeps(plan, role) ? "idle" : "none", "micro_batch_tokens",
                         p->micro_batch_tokens));
    set_count(actor, "parameters", (size_t)m->parameters);
    set_count(actor, "state_bytes", m->state + m->published + m->lent);
    set_count(actor, "work_bytes", m->working);
    set_count(actor, "host_bytes", plan_actor_host_bytes(plan, role));
    if (plan_lender(plan, role) != role)
        json_object_set_new(actor, "shares_base_of",
                            json_string(role_name(plan_lender(plan, role))));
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
        if (!plan_actor_bytes(plan, role))
            continue;
        json_t *actor = json_pack("{ss}", "role", role_name(role));
        set_count(actor, "bytes_per_rank", plan_actor_bytes(plan, role));
        if (plan->actors[role].has_model)
            add_placement(actor, plan, role);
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
