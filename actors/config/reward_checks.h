/* Whether the keys of the `reward` section fit together. */
#pragma once

#include "actors/config/settings.h"

/* `file` stands for the place of a key that is not set. */
Status check_reward(const RewardConfig *reward, const Settings *settings, const char *file,
                    Error *err);
/* Whether it may be logged as eval/reward/...; a source's sub-scores are known only as they come.
 */
bool is_reward_metric(const RewardConfig *reward, const char *metric);
