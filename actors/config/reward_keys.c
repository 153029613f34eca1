/* Keys of the reward. */
#include "actors/config/key_tables.h"

/* clang-format off */
const KeySpec REWARD_KEYS[] = {
    {"label", TYPE_STRING, IN_CONFIG(reward.label), NULL,
     "The model's label whose raw logit is the score; a one-output model needs none."},
    {"rule", TYPE_CHOICE, IN_CONFIG(reward.rule), NULL,
     "Scores the reply's text by a rule instead of a model.",
     .choices = WORDS("", "number", "exact", "regex", "length")},
    {"pattern", TYPE_STRING, IN_CONFIG(reward.pattern), NULL,
     "What the rule `regex` searches for."},
    UNSUPPORTED("url", NULL), UNSUPPORTED("protocol", NULL), UNSUPPORTED("timeout", NULL),
    UNSUPPORTED("concurrency", NULL), UNSUPPORTED("python", NULL), UNSUPPORTED("command", NULL),
    UNSUPPORTED("sources", NULL), UNSUPPORTED("name", NULL), UNSUPPORTED("weight", "1"),
    {0},
};
/* clang-format on */
