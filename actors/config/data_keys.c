/* Keys of where rows come from. */
#include "actors/config/key_tables.h"

/* clang-format off */
static const char ONE_FILE[] = "lists of files and Hub data sets are not supported by this version";

const KeySpec DATA_KEYS[] = {
    {"train", TYPE_PATH, IN_CONFIG(data.train), NULL,
     "The training rows: JSON Lines or one JSON array.",
     .required = true, .unsupported_forms = ONE_FILE},
    {"eval", TYPE_PATH, IN_CONFIG(data.eval), NULL, "Held-out rows to evaluate on.",
     .unsupported_forms = ONE_FILE},
    {"lm", TYPE_PATH, IN_CONFIG(data.lm), NULL,
     "Rows as for sft, whose language-model loss is added to each update of the policy.",
     .unsupported_forms = ONE_FILE, .algorithms = ONLINE},
    {"shuffle", TYPE_BOOL, IN_CONFIG(data.shuffle), "true",
     "Takes the training rows in a new order each epoch."},
    UNSUPPORTED("split", NULL), UNSUPPORTED("header", "true"),
    {0},
};
/* clang-format on */
