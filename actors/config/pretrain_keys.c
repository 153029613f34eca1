/* Keys of how a corpus becomes samples. */
#include "actors/config/pretrain_keys.h"

#include "actors/config/key_tables.h"

#define IN_PRETRAIN(field) offsetof(PretrainConfig, field)
#define SPELLED(number) #number
#define AS_TEXT(macro) SPELLED(macro)

/* clang-format off */
const KeySpec PRETRAIN_KEYS[] = {
    {"curriculum.start_length", TYPE_INT, IN_PRETRAIN(curriculum.start_length), "0",
     "The first step's sequence length, which then grows evenly to data.max_length; 0 is off.",
     .range = {0, MAX_TOKENS}},
    {"curriculum.steps", TYPE_INT, IN_PRETRAIN(curriculum.steps), "1000",
     "Steps that are shorter than data.max_length.", .range = {1, MAX_COUNT},
     .unused_if = {"curriculum.start_length", "0"}},
    {"curriculum.multiple", TYPE_INT, IN_PRETRAIN(curriculum.multiple), "8",
     "The growing length is rounded down to a multiple of this.", .range = {1, MAX_TOKENS},
     .unused_if = {"curriculum.start_length", "0"}},
    {"reset_attention", TYPE_BOOL, IN_PRETRAIN(reset_attention), "false",
     "A token attends only to its own document."},
    {"reset_positions", TYPE_BOOL, IN_PRETRAIN(reset_positions), "false",
     "Positions start again from 0 with each document."},
    {"mask_document_ends", TYPE_BOOL, IN_PRETRAIN(mask_document_ends), "false",
     "Leaves out of the loss what a document's last token predicts: the next document's first."},
    {"noise_density", TYPE_NUMBER, IN_PRETRAIN(noise_density), AS_TEXT(DEFAULT_NOISE_DENSITY),
     "For T5: the share of the tokens that is corrupted.", .range = {0, 0.5, .above_min = true}},
    {"mean_span_length", TYPE_NUMBER, IN_PRETRAIN(mean_span_length), AS_TEXT(DEFAULT_SPAN_LENGTH),
     "For T5: the mean number of tokens in a corrupted span.", .range = {1, MAX_TOKENS}},
    {0},
};
/* clang-format on */
