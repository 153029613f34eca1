#include "actors/config/cluster_checks.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/log.h"
#include "base/memory.h"

Status check_one_gpu(const Context *context, const char *section, const Placement *p)
{
    if (p->devices.count > 1)
        return conflict(context, section, "devices",
                        "%sdevices names %d GPUs, and this version cannot split a model over "
                        "them; name one",
                        section, p->devices.count);
    return OK;
}

/* A run's config.yaml always sets `replicas`, and lists GPUs for more of them. */
static void warn_of_spare_gpus(const Context *context, const char *role, const Placement *p)
{
    char key[MAX_KEY_NAME];
    snprintf(key, sizeof key, "%s.replicas", role);
    if (p->devices.count > 1 && !settings_find(context->settings, key))
        log_warning("%s.devices names %d GPUs and one replica takes only the first; set %s=%d to "
                    "use them all",
                    role, p->devices.count, key, p->devices.count);
}

static void drop_unused_replicas(RewardConfig *reward)
{
    if (!reward_is_set(reward) || reward_needs_actor(reward) || reward->placement.replicas == 1)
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
    static const char *const SWITCHES[] = {"true", "false", "yes", "no", "on", "off"};
    for (size_t i = 0; i < LENGTH(SWITCHES); i++)
        if (strcasecmp(resume, SWITCHES[i]) == 0)
            return conflict(context, "", "resume",
                            "resume must be auto, force, never or a checkpoint's path, not \"%s\"",
                            resume);
    return OK;
}

Status check_cluster(const Context *context, Config *config)
{
    TRY(check_one_gpu(context, "policy.", &config->policy.placement));
    TRY(check_one_gpu(context, "critic.", &config->critic.placement));
    TRY(check_listen(context, config->cluster.listen));
    TRY(check_resume(context, config->resume));
    warn_of_spare_gpus(context, "generator", &config->generator.placement);
    warn_of_spare_gpus(context, "reference", &config->reference.placement);
    warn_of_spare_gpus(context, "reward", &config->reward.placement);
    drop_unused_replicas(&config->reward);
    return OK;
}
