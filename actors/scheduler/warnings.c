#include "actors/scheduler/warnings.h"

#include <sys/statvfs.h>

#include "actors/roles/frozen_base.h"
#include "base/log.h"
#include "engines/store/layout.h"
#include "engines/train/state.h"

void warn_of_what_is_evaluated(const RunInputs *inputs, const Config *config)
{
    const char *folder = inputs->folders[POLICY].text;
    Init init = config->policy.model.init;
    if (init == INIT_RANDOM && (is_file(path_join(folder, WEIGHTS_FILE).text) ||
                                is_file(path_join(folder, WEIGHTS_INDEX).text)))
        log_warning("policy.init is random, so the weights in %s are not read; set "
                    "policy.init=pretrained to evaluate them",
                    folder);
    const char *adapter = config->policy.model.adapter, *other = config->reference.model.adapter;
    if (init == config->reference.model.init && (adapter == other || string_is(adapter, other)) &&
        string_is(folder, inputs->folders[REFERENCE].text))
        log_warning("the reference is the policy itself, so the two cannot differ; to measure a "
                    "trained policy against its start, set reference.model");
}

/* A trainer's own warnings reach only its log. */
void warn_of_fresh_state(const Config *config, const char *checkpoint)
{
    const Role roles[] = {POLICY, CRITIC};
    for (size_t i = 0; *checkpoint && i < LENGTH(roles); i++) {
        const TrainerConfig *trainer = role_trainer(config, roles[i]);
        state_warn_if_lacking(path_join(checkpoint, role_name(roles[i])).text,
                              trainer->optimizer.name == OPTIMIZER_ADAMW, trainer->ema > 0);
    }
}

/* Only the first save is counted, as older checkpoints make room for later ones. An adapter's state
 * is too small to count. */
void warn_of_small_disk(const Plan *plan)
{
    const Config *config = &plan->config;
    size_t needed = sizeof(float) * (size_t)plan->actors[POLICY].memory.parameters;
    const Role roles[] = {POLICY, CRITIC};
    for (size_t i = 0; config->checkpoint.keep && i < LENGTH(roles); i++) {
        const TrainerConfig *trainer = role_trainer(config, roles[i]);
        size_t copies = (trainer->optimizer.name == OPTIMIZER_ADAMW ? 3 : 1) + (trainer->ema > 0);
        if (plan->actors[roles[i]].runs && !role_has_adapter(config, roles[i]))
            needed += copies * sizeof(float) * (size_t)plan->actors[roles[i]].memory.parameters;
    }
    struct statvfs disk;
    if (statvfs(config->output, &disk) == 0 && disk.f_blocks &&
        disk.f_bavail * disk.f_frsize < needed)
        log_warning("the disk of %s has %.3g GB free, and saving the run takes at least %.3g GB",
                    config->output, gigabytes(disk.f_bavail * disk.f_frsize), gigabytes(needed));
}
