/* Keys of mlm and classify. */
#include "actors/config/encoder_keys.h"

#include "actors/config/key_tables.h"

/* clang-format off */
const KeySpec MLM_KEYS[] = {
    {"probability", TYPE_NUMBER, offsetof(MlmConfig, probability), "0.15",
     "The share of a row's tokens that are predicted.", .range = {0, 1, .above_min = true}},
    {"mask_share", TYPE_NUMBER, offsetof(MlmConfig, mask_share), "0.8",
     "The share of those that the mask token replaces.", .range = {0, 1}},
    {"random_share", TYPE_NUMBER, offsetof(MlmConfig, random_share), "0.1",
     "The share that a random token replaces; the rest stay as they are.", .range = {0, 1}},
    {"sentence_order", TYPE_BOOL, offsetof(MlmConfig, sentence_order), "false",
     "Cuts each row in two, swaps the parts half the time, and learns to tell when. BERT only."},
    {0},
};

const KeySpec CLASSIFY_KEYS[] = {
    {"labels", TYPE_STRINGS, offsetof(ClassifyConfig, labels), NULL,
     "A name for each output, in order; by default they come from data.train."},
    {"problem", TYPE_CHOICE, offsetof(ClassifyConfig, problem), "auto",
     "One class a row, any number of them, or real numbers; `auto` goes by the labels.",
     .choices = WORDS("auto", "single_label", "multi_label", "regression")},
    {0},
};
/* clang-format on */
