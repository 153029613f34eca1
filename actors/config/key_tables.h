/* The lists of keys that keys.c places under their prefixes, and the shorthand they are written in.
 */
#pragma once

#include <float.h>

#include "actors/config/keys.h"

enum { MAX_TOKENS = 1 << 24, MAX_COUNT = 1000000000 };

/* clang-format off */
#define WORDS(...) (const char *const[]){__VA_ARGS__, NULL}
#define IN_CONFIG(field) offsetof(Config, field)
#define AT_LEAST(low) .range = {low, FLT_MAX}
#define POSITIVE .range = {0, FLT_MAX, .above_min = true}
#define UNSUPPORTED(name, harmless) {name, TYPE_UNSUPPORTED, .fallback = (harmless)}
/* clang-format on */

/* Each ends with {0}. */
extern const KeySpec READING_KEYS[], INPUT_KEYS[];
extern const KeySpec RUN_KEYS[], SEED_KEYS[], HARDWARE_KEYS[], PLACEMENT_KEYS[], OFFLOAD_KEYS[],
    TRAINER_LAYOUT_KEYS[], SCORER_LAYOUT_KEYS[], GENERATOR_LAYOUT_KEYS[], UNSHARDED_KEYS[],
    REPLICA_KEYS[], SAMPLING_KEYS[], GENERATOR_KEYS[], EVAL_KEYS[], ANSWER_KEYS[], OPERATION_KEYS[],
    LOGGING_KEYS[], DATA_KEYS[], ROW_KEYS[], TEMPLATE_KEYS[], POLICY_MODEL_KEYS[], MODEL_KEYS[],
    WEIGHTS_KEYS[], POLICY_KEYS[], CRITIC_KEYS[], TRAINER_KEYS[], REWARD_KEYS[],
    REWARD_SOURCE_KEYS[], RL_KEYS[], MIXING_KEYS[], PREFERENCE_KEYS[], RANKING_KEYS[],
    CUSTOM_KEYS[], PRETRAIN_KEYS[], PROMPT_KEYS[], MLM_KEYS[], CLASSIFY_KEYS[], DISTILL_KEYS[];
