/* The `reward` section. */
#pragma once

#include "actors/config/model_keys.h"
#include "actors/rewards/source.h"

typedef struct {
    RewardSource only; /* Written in the section itself, in place of a list. */
    struct {
        RewardSource *items;
        int n;
    } sources;
    Placement placement; /* Of all its models. */
    double max_failed;
} RewardConfig;

static inline int reward_count(const RewardConfig *reward)
{
    return reward->sources.n ? reward->sources.n : source_is_set(&reward->only);
}

static inline const RewardSource *reward_source(const RewardConfig *reward, int index)
{
    return reward->sources.n ? &reward->sources.items[index] : &reward->only;
}

static inline bool reward_is_set(const RewardConfig *reward)
{
    return reward_count(reward) > 0;
}

/* Whether eval/reward/NAME and the like are logged, and not only the sum. */
static inline bool reward_is_itemized(const RewardConfig *reward)
{
    return reward->sources.n || reward->only.name;
}

bool reward_has_rule(const RewardConfig *reward, RuleKind kind);
bool reward_needs_actor(const RewardConfig *reward); /* For a model or a rule. */
/* The first source that is a model, or else one that is not. */
const RewardSource *reward_first_model(const RewardConfig *reward);
