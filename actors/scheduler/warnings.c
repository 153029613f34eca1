#include "actors/scheduler/warnings.h"

#include "actors/roles/actor.h"
#include "base/log.h"
#include "engines/store/layout.h"

void warn_of_windows(const RunInputs *inputs, const Config *config)
{
    int least = config->data.max_length;
    for (Role role = 0; role < N_ROLES; role++) {
        const Architecture *shape = &inputs->shapes[role];
        if (!shape->windowed || shape->max_positions >= least)
            continue;
        least = shape->max_positions;
        log_warning("the %s takes at most %d tokens%s, fewer than data.max_length", role_name(role),
                    least, architecture_limit_note(shape));
    }
}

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
