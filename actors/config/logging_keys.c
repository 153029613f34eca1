/* Keys of what a run records. */
#include "actors/config/key_tables.h"

/* clang-format off */
const KeySpec LOGGING_KEYS[] = {
    {"logging.samples", TYPE_INT, IN_CONFIG(logging.samples), "4",
     "Samples written to samples.jsonl each step.", .range = {0, MAX_COUNT}, .word = "all",
     .algorithms = ONLINE},
    UNSUPPORTED("logging.tensorboard", "false"), UNSUPPORTED("logging.trace", "false"),
    UNSUPPORTED("logging.wandb", NULL),
    {0},
};
/* clang-format on */
