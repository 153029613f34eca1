#include "actors/roles/role.h"

Role role_named(const char *name)
{
    Role role = 0;
    while (role < N_ROLES && !string_is(name, role_name(role)))
        role++;
    return role;
}

const Placement *role_placement(const Config *c, Role role)
{
    const Placement *placements[] = {&c->policy.placement, &c->reference.placement,
                                     &c->reward.placement, &c->critic.placement,
                                     &c->generator.placement};
    return placements[role];
}

const ModelSource *role_model(const Config *c, Role role)
{
    const ModelSource *sources[] = {&c->policy.model, &c->reference.model,
                                    &reward_first_model(&c->reward)->model, &c->critic.model,
                                    &c->policy.model};
    return sources[role];
}

const TrainerConfig *role_trainer(const Config *c, Role role)
{
    return role == POLICY ? &c->policy : &c->critic;
}

bool role_trains(Role role, Purpose purpose)
{
    return purpose == FOR_TRAINING && (role == POLICY || role == CRITIC);
}

ModelUse role_model_use(const Config *config, Role role)
{
    if (role == POLICY && config->algorithm == ALGORITHM_REWARD_MODEL)
        return USE_AS_REWARD_MODEL;
    if (role == POLICY && config->algorithm == ALGORITHM_MLM)
        return USE_AS_MASKED_MODEL;
    if (role == POLICY && config->algorithm == ALGORITHM_CLASSIFY)
        return USE_AS_NEW_CLASSIFIER;
    return role == REWARD   ? USE_AS_CLASSIFIER
           : role == CRITIC ? USE_AS_CRITIC
                            : USE_AS_LANGUAGE_MODEL;
}
