/* Keys of a role's model and of how it is trained. */
#include "actors/config/key_tables.h"

/* clang-format off */
#define IN_TRAINER(field) offsetof(TrainerConfig, field)
#define MODEL_HELP "A Hugging Face folder, a Hub name or a run folder."

const KeySpec POLICY_MODEL_KEYS[] = {
    {"model", TYPE_PATH, offsetof(ModelSource, name), NULL, MODEL_HELP, .required = true},
    {0},
};

const KeySpec MODEL_KEYS[] = {
    {"model", TYPE_PATH, offsetof(ModelSource, name), NULL, MODEL_HELP},
    {0},
};

const KeySpec WEIGHTS_KEYS[] = {
    {"revision", TYPE_STRING, offsetof(ModelSource, revision), NULL,
     "The Hub branch, tag or commit."},
    {"init", TYPE_CHOICE, offsetof(ModelSource, init), "pretrained",
     "`random` draws the weights from the seed and needs only config.json and the tokenizer.",
     .choices = WORDS("pretrained", "random")},
    UNSUPPORTED("adapter", NULL),
    {0},
};

const KeySpec POLICY_KEYS[] = {
    {"lr", TYPE_NUMBER, IN_TRAINER(lr), "1e-6", "The peak learning rate.", AT_LEAST(0),
     .fallback_for = {[ALGORITHM_PPO] = "3e-6", [ALGORITHM_SFT] = "2e-5",
                      [ALGORITHM_REWARD_MODEL] = "1e-5"}},
    {0},
};

const KeySpec CRITIC_KEYS[] = {
    {"lr", TYPE_NUMBER, IN_TRAINER(lr), "1e-5", "The peak learning rate.", AT_LEAST(0)},
    {"save", TYPE_BOOL, IN_TRAINER(save), "false", "Also writes critic/ in the run folder."},
    {0},
};

const KeySpec TRAINER_KEYS[] = {
    {"optimizer.name", TYPE_CHOICE, IN_TRAINER(optimizer.name), "adamw",
     "AdamW, or SGD without momentum.", .choices = WORDS("adamw", "sgd")},
    {"optimizer.betas", TYPE_NUMBER_PAIR, IN_TRAINER(optimizer.betas), "0.9, 0.95",
     "Decay rates of AdamW's two moments.", .range = {0, 1, .below_max = true},
     .unused_if = {"optimizer.name", "sgd"}},
    {"optimizer.eps", TYPE_NUMBER, IN_TRAINER(optimizer.eps), "1e-8",
     "Added to AdamW's denominator.", AT_LEAST(1e-30), .unused_if = {"optimizer.name", "sgd"}},
    {"optimizer.weight_decay", TYPE_NUMBER, IN_TRAINER(optimizer.weight_decay), "0",
     "Norms and biases never decay.", AT_LEAST(0)},
    {"schedule.name", TYPE_CHOICE, IN_TRAINER(schedule.name), "constant",
     "How the learning rate falls after the warm-up.",
     .choices = WORDS("constant", "linear", "cosine")},
    {"schedule.warmup", TYPE_NUMBER, IN_TRAINER(schedule.warmup), "0",
     "Steps of rising learning rate, or, below 1, a fraction of the run.", .range = {0, MAX_COUNT}},
    {"schedule.min_ratio", TYPE_NUMBER, IN_TRAINER(schedule.min_ratio), "0",
     "The rate that the schedule falls to, as a share of lr.", .range = {0, 1},
     .unused_if = {"schedule.name", "constant"}},
    {"grad_clip", TYPE_NUMBER, IN_TRAINER(grad_clip), "1",
     "The largest gradient norm; 0 is off.", AT_LEAST(0)},
    {"recompute", TYPE_BOOL, IN_TRAINER(recompute), "false",
     "Computes each layer again in the backward pass instead of keeping its activations."},
    UNSUPPORTED("lora", NULL), UNSUPPORTED("ema", NULL),
    {0},
};
/* clang-format on */
