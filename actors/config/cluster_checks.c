#include "actors/config/cluster_checks.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/memory.h"

Status check_one_gpu(const Context *context, const Placement *p)
{
    if (p->devices.count > 1)
        return conflict(context, "", "devices",
                        "devices names %d GPUs, and only `troupe run` splits a model over several; "
                        "name one",
                        p->devices.count);
    return OK;
}

static Status check_rank_count(const Context *context, const char *section, Parallel layout)
{
    int64_t ranks = (int64_t)layout.data * layout.tensor * layout.pipeline * layout.context;
    if (ranks > MAX_RANKS)
        return conflict(context, section, "parallel.data",
                        "%sparallel asks for data x tensor x pipeline x context = %lld ranks, and "
                        "the limit is %d",
                        section, (long long)ranks, MAX_RANKS);
    return OK;
}

/* `expert` takes ranks of the other axes. If it has too few, `data` supplies them unless it is set;
 * the generator has only `tensor`. */
static void supply_expert_ranks(const Context *context, const char *section, Parallel *layout)
{
    bool is_generator = string_is(section, "generator.");
    if (setting_of(context, section, is_generator ? "parallel.tensor" : "parallel.data"))
        return;
    int *ranks = is_generator ? &layout->tensor : &layout->data;
    while (layout->tensor * layout->context * layout->data % parallel_expert_groups(*layout))
        ++*ranks;
}

static Status check_trainer(const Context *context, const char *section, TrainerConfig *trainer)
{
    Placement *p = &trainer->placement;
    supply_expert_ranks(context, section, &p->parallel);
    TRY(check_rank_count(context, section, p->parallel));
    int ranks = parallel_ranks(p->parallel), gpus = p->devices.count;
    if (gpus > ranks)
        return conflict(context, section, "devices",
                        "%sdevices names %d GPUs, and %sparallel has %d rank%s; name one for each "
                        "rank, or set %sparallel.data=%d",
                        section, gpus, section, ranks, ranks == 1 ? "" : "s", section,
                        CEIL_DIV(gpus * p->parallel.data, ranks));
    if (p->offload == OFFLOAD_OPTIMIZER && trainer->optimizer.name == OPTIMIZER_SGD &&
        !trainer->ema) {
        log_warning("not used while %soptimizer.name is sgd, which has no moments: %soffload",
                    section, section);
        p->offload = OFFLOAD_AUTO;
    }
    return OK;
}

/* A run's config.yaml always sets `replicas`, and lists GPUs for more of them. */
static Status check_replicated(const Context *context, const char *section, Placement *p)
{
    supply_expert_ranks(context, section, &p->parallel);
    TRY(check_rank_count(context, section, p->parallel));
    int ranks = parallel_ranks(p->parallel);
    if (p->devices.count > ranks && !setting_of(context, section, "replicas"))
        log_warning("%sdevices names %d GPUs and one replica takes only %d; set %sreplicas=%d to "
                    "use them all",
                    section, p->devices.count, ranks, section, CEIL_DIV(p->devices.count, ranks));
    return OK;
}

/* A run's config.yaml has `offload: none` for each role. */
static bool places_reward_model(const Key *key, const Config *config)
{
    if (fnmatch("reward.@(device?(s)|precision|threads|micro_batch_tokens|offload|parallel.*)",
                key->name, FNM_EXTMATCH))
        return false;
    return !value_is_default(key, config) && !value_follows_parent(key, config) &&
           !value_is(key, config, "none");
}

/* The table's conditions do not look into a list of sources. */
static void drop_unused_placement(Config *config)
{
    if (!config->reward.sources.n || reward_first_model(&config->reward)->model.name)
        return;
    KeyTable *table = key_table_create(KEYS_RUN);
    Text names = {0};
    for (const Key *key = table->keys; key < table->keys + table->n; key++) {
        if (!places_reward_model(key, config))
            continue;
        text_appendf(&names, "%s%s", names.length ? ", " : "", key->name);
        value_free(key, config);
        (key->parent ? value_inherit : value_set_default)(key, config);
    }
    if (names.length)
        log_warning("not used while no source is a model: %s", names.data);
    text_free(&names);
    free(table);
}

static void drop_unused_replicas(RewardConfig *reward)
{
    if (reward_needs_actor(reward) || reward->placement.replicas == 1)
        return;
    log_warning("not used while every source is a service or a worker: reward.replicas; a "
                "source's `concurrency` says how many of its calls run at once");
    reward->placement.replicas = 1;
}

static bool is_port(const char *text)
{
    return text[0] && !text[strspn(text, "0123456789")] && strtol(text, NULL, 10) <= UINT16_MAX;
}

/* Only the form, since the config may be meant for another host. */
static Status check_listen(const Context *context, const char *address)
{
    if (!address)
        return OK;
    const char *colon = strrchr(address, ':'), *port = colon ? colon + 1 : address;
    if (!is_port(port))
        return conflict(context, "cluster.", "listen",
                        "cluster.listen must be HOST:PORT with a port from 0 to 65535, such as "
                        "0.0.0.0:7000, or null for none; not \"%.100s\"",
                        address);
    if (!colon || colon == address)
        return conflict(context, "cluster.", "listen",
                        "cluster.listen needs a host before the port: 0.0.0.0:%s listens on all of "
                        "this host's addresses",
                        port);
    return OK;
}

/* Any other text is a path, and these would be taken for one. */
static Status check_resume(const Context *context, const char *resume)
{
    if (yaml_boolean(resume) >= 0)
        return conflict(context, "", "resume",
                        "resume must be auto, force, never or a checkpoint's path, not \"%s\"",
                        resume);
    return OK;
}

Status check_cluster(const Context *context, Config *config)
{
    TRY(check_trainer(context, "policy.", &config->policy));
    TRY(check_trainer(context, "critic.", &config->critic));
    TRY(check_listen(context, config->cluster.listen));
    TRY(check_resume(context, config->resume));
    drop_unused_placement(config);
    TRY(check_replicated(context, "generator.", &config->generator.placement));
    TRY(check_replicated(context, "reference.", &config->reference.placement));
    TRY(check_replicated(context, "reward.", &config->reward.placement));
    drop_unused_replicas(&config->reward);
    return OK;
}
