/* The `reward` section. */
#pragma once

#include "actors/config/model_keys.h"
#include "actors/rewards/rule.h"

typedef struct {
    ModelSource model;
    Placement placement;
    char *label, *pattern;
    RuleKind rule;
} RewardConfig;

static inline bool reward_is_set(const RewardConfig *reward)
{
    return reward->model.name || reward->rule != RULE_NONE;
}
