/* Whether the keys of the `reward` section fit together. */
#pragma once

#include "actors/config/conflict.h"

Status check_reward(const Context *context, const RewardConfig *reward);
/* Whether it may be logged as eval/reward/...; a source's sub-scores are known only as they come.
 */
bool is_reward_metric(const RewardConfig *reward, const char *metric);
