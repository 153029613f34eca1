/* Keys of distillation. */
#include "actors/config/key_tables.h"
#include "kernels/kernels.h"

/* clang-format off */
const KeySpec DISTILL_KEYS[] = {
    {"weight", TYPE_NUMBER, IN_CONFIG(distill.weight), "0.5",
     "The share of the loss that is the KL from the teacher; the rest is cross-entropy on the data.",
     .range = {0, 1}},
    {"temperature", TYPE_NUMBER, IN_CONFIG(distill.temperature), "1",
     "Divides both models' logits in the KL, which is multiplied by its square.",
     .range = {0.01, 100}},
    {"top_k", TYPE_INT, IN_CONFIG(distill.top_k), "0",
     "The teacher sends only this many of its likeliest tokens, renormalised; 0 is the whole "
     "vocabulary.", .range = {0, MAX_TOP_K}},
    {"piece_tokens", TYPE_INT, IN_CONFIG(distill.piece_tokens), "auto",
     "The most trained tokens whose distributions travel in one message; `auto` is 128 MB of them, "
     "and the limit is 768 MB.", .range = {1, MAX_COUNT}, .word = "auto"},
    {0},
};
/* clang-format on */
