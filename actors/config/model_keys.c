/* Keys of a role's model and of how it is trained. */
#include "actors/config/key_tables.h"
#include "engines/models/peft.h"

/* clang-format off */
#define IN_TRAINER(field) offsetof(TrainerConfig, field)
#define MODEL_HELP "A Hugging Face folder, a PEFT adapter, a Hub name or a run folder."
#define LR_HELP "The peak learning rate. With `lora.lr` set, only that of a score head."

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
    {"lora.adapter", TYPE_PATH, offsetof(ModelSource, adapter), NULL,
     "A saved LoRA adapter of `model` to start from: a PEFT folder, a Hub name or a run folder."},
    {0},
};

/* They open a trainer's own keys, to follow lora.adapter. */
#define LORA_KEYS \
    {"lora.rank", TYPE_INT, IN_TRAINER(lora.rank), "0", \
     "Freezes the model and trains a LoRA adapter of this rank; 0 is off, or that of `lora.adapter`.", \
     .range = {0, MAX_LORA_RANK}}, \
    {"lora.alpha", TYPE_NUMBER, IN_TRAINER(lora.alpha), "0", \
     "The adapter's product is scaled by alpha / rank; 0 is twice the rank.", AT_LEAST(0)}, \
    {"lora.rslora", TYPE_BOOL, IN_TRAINER(lora.rslora), "false", \
     "Scales by alpha / sqrt(rank) instead."}, \
    {"lora.targets", TYPE_STRINGS, IN_TRAINER(lora.targets), NULL, \
     "The modules to adapt, by PEFT's names such as `q_proj`. If not set, `all-linear`."}, \
    {"lora.lr", TYPE_NUMBER, IN_TRAINER(lora.lr), "0", \
     "The adapter's peak learning rate; 0 takes `lr` if that is set, or else ten times its default.", AT_LEAST(0)}

const KeySpec POLICY_KEYS[] = {
    LORA_KEYS,
    {"ema", TYPE_NUMBER, IN_TRAINER(ema), "0",
     "The decay, for each step, of a moving average of the weights that goes to ema/; 0 is off.",
     .range = {0, 1, .below_max = true}},
    {"lr", TYPE_NUMBER, IN_TRAINER(lr), "1e-6", LR_HELP, AT_LEAST(0),
     .fallback_for = {[ALGORITHM_PPO] = "3e-6", [ALGORITHM_SFT] = "2e-5",
                      [ALGORITHM_REWARD_MODEL] = "1e-5", [ALGORITHM_PRETRAIN] = "3e-4",
                      [ALGORITHM_DISTILL] = "1e-4", [ALGORITHM_MLM] = "1e-4",
                      [ALGORITHM_CLASSIFY] = "2e-5"}},
    {"dropout", TYPE_NUMBER, IN_TRAINER(dropout), "0",
     "The share of embeddings, attention weights and layer outputs that training zeroes; `model` takes "
     "the rates in config.json.", .range = {0, 1, .below_max = true}, .word = "model",
     .algorithms = SFT | REWARD_MODEL | PRETRAIN | DISTILL | MLM | CLASSIFY | CUSTOM},
    {"balance_coef", TYPE_NUMBER, IN_TRAINER(balance_coef), "0",
     "The weight of the loss that spreads tokens over a model's experts; `model` takes "
     "router_aux_loss_coef in config.json.", AT_LEAST(0), .word = "model",
     .fallback_for = {[ALGORITHM_SFT] = "model", [ALGORITHM_PRETRAIN] = "model",
                      [ALGORITHM_DISTILL] = "model"}},
    {0},
};

const KeySpec CRITIC_KEYS[] = {
    LORA_KEYS,
    {"lr", TYPE_NUMBER, IN_TRAINER(lr), "1e-5", LR_HELP, AT_LEAST(0)},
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
    {"replicas", TYPE_UNSUPPORTED, .fallback = "1",
     .unsupported_forms = "a role that trains holds the one copy of its weights and optimizer; "
                          "only generator, reference and reward have replicas"},
    {0},
};
/* clang-format on */

void default_lora_rate(TrainerConfig *trainer, bool lr_is_set)
{
    if ((trainer->lora.rank || trainer->model.adapter) && !trainer->lora.lr && !lr_is_set)
        trainer->lora.lr = 10 * trainer->lr;
}
