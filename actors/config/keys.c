#include "actors/config/keys.h"

#include <assert.h>
#include <float.h>

#include "base/memory.h"

enum { PPO = 1 << ALGORITHM_PPO, REMAX = 1 << ALGORITHM_REMAX, DPO = 1 << ALGORITHM_DPO };
enum { ONLINE = PPO | REMAX, MAX_TOKENS = 1 << 24, MAX_COUNT = 1000000000 };

/* clang-format off */
#define WORDS(...) (const char *const[]){__VA_ARGS__, NULL}
#define IN_CONFIG(field) offsetof(Config, field)
#define IN_TRAINER(field) offsetof(TrainerConfig, field)
#define IN_SAMPLING(field) offsetof(Sampling, field)
#define AT_LEAST(low) .range = {low, FLT_MAX}
#define POSITIVE .range = {0, FLT_MAX, .above_min = true}
#define UNSUPPORTED(name, harmless) {name, TYPE_UNSUPPORTED, .fallback = (harmless)}

static const char *const ALGORITHMS[] = {"ppo", "remax", "dpo", NULL};
static const char *const PRECISIONS[] = {"auto", "fp32", "bf16", "fp16", NULL};
static const char ONE_FILE[] = "lists of files and Hub data sets are not supported by this version";

static const KeySpec RUN[] = {
    {"algorithm", TYPE_CHOICE, IN_CONFIG(algorithm), NULL, "The training algorithm.",
     .required = true, .choices = ALGORITHMS,
     .unsupported_choices = WORDS("grpo", "rloo", "reinforce_pp", "sft", "reward_model", "pretrain",
                                  "distill", "mlm", "classify")},
    {"output", TYPE_PATH, IN_CONFIG(output), NULL, "The run folder.", .required = true},
    {"resume", TYPE_CHOICE, IN_CONFIG(resume), "auto",
     "If the folder already holds a run, `auto` refuses to start and `never` moves it aside.",
     .choices = WORDS("auto", "never"), .unsupported_choices = WORDS("force"),
     .unsupported_forms = "a checkpoint's path is not supported by this version"},
    {"steps", TYPE_INT, IN_CONFIG(steps), NULL,
     "Ends the run after this many steps. With neither steps nor epochs, it runs one epoch.",
     .range = {1, MAX_COUNT}},
    {"epochs", TYPE_NUMBER, IN_CONFIG(epochs), NULL,
     "Ends the run after this many passes over the data; may be fractional.",
     .range = {0, 1000000, .above_min = true}},
    {"batch_size", TYPE_INT, IN_CONFIG(batch_size), "16", "Data rows a step.", .range = {1, 65536}},
    UNSUPPORTED("tokens", NULL),
    {0},
};

static const KeySpec SEED[] = {
    {"seed", TYPE_INT64, IN_CONFIG(seed), "0", "Decides every random choice.", AT_LEAST(0)},
    {0},
};

#define HARDWARE_KEYS(Owner) \
    {"device", TYPE_CHOICE, offsetof(Owner, device), "auto", \
     "Where to compute; `auto` takes a GPU if there is one.", .choices = WORDS("auto", "cpu", "cuda")}, \
    {"precision", TYPE_CHOICE, offsetof(Owner, precision), "auto", \
     "The number format; `auto` is bf16 on a GPU. The CPU has only fp32.", .choices = PRECISIONS}, \
    {"threads", TYPE_INT, offsetof(Owner, threads), "auto", "CPU threads; `auto` is every core, or OMP_NUM_THREADS.", \
     .range = {1, 1024}, .word = "auto"}

static const KeySpec HARDWARE[] = {HARDWARE_KEYS(Config), {0}};

static const KeySpec PLACEMENT[] = {
    HARDWARE_KEYS(Placement),
    {"micro_batch_tokens", TYPE_INT, offsetof(Placement, micro_batch_tokens), "auto",
     "Tokens in one pass through the model; fewer need less memory and change only rounding.",
     .range = {1, MAX_TOKENS}, .word = "auto"},
    {"devices", TYPE_GPUS, offsetof(Placement, devices), NULL,
     "The GPU to compute on; if `auto` or not set, the plan chooses. Roles that share one take turns.",
     .unsupported_forms = "several GPUs for one role, and other nodes than 0, are not supported by "
                          "this version", .unused_if = {"device", "cpu"}},
    UNSUPPORTED("replicas", "1"),
    UNSUPPORTED("parallel.data", "1"), UNSUPPORTED("parallel.tensor", "1"),
    UNSUPPORTED("parallel.pipeline", "1"), UNSUPPORTED("parallel.context", "1"),
    UNSUPPORTED("parallel.expert", "1"), UNSUPPORTED("parallel.zero", "0"),
    {0},
};

static const KeySpec OFFLOAD[] = {
    {"offload", TYPE_CHOICE, offsetof(Placement, offload), "auto",
     "`idle` moves the role's state to the host when another on its GPU needs the room; `auto` is "
     "`idle` only if the plan needs it.", .choices = WORDS("auto", "none", "idle"),
     .unsupported_choices = WORDS("optimizer"), .unused_if = {"device", "cpu"}},
    {0},
};

static const KeySpec DATA[] = {
    {"train", TYPE_PATH, IN_CONFIG(data.train), NULL,
     "The training rows: JSON Lines or one JSON array.",
     .required = true, .unsupported_forms = ONE_FILE},
    {"eval", TYPE_PATH, IN_CONFIG(data.eval), NULL, "Held-out rows to evaluate on.",
     .unsupported_forms = ONE_FILE},
    {"shuffle", TYPE_BOOL, IN_CONFIG(data.shuffle), "true",
     "Takes the training rows in a new order each epoch."},
    {"fields.prompt", TYPE_STRING, IN_CONFIG(data.fields.prompt), NULL,
     "The prompt's field, if not `prompt`."},
    {"fields.label", TYPE_STRING, IN_CONFIG(data.fields.label), NULL,
     "The label's field, if not `label`.", .algorithms = ONLINE},
    {"fields.chosen", TYPE_STRING, IN_CONFIG(data.fields.chosen), NULL,
     "The preferred reply's field, if not `chosen`.", .algorithms = DPO},
    {"fields.rejected", TYPE_STRING, IN_CONFIG(data.fields.rejected), NULL,
     "The other reply's field, if not `rejected`.", .algorithms = DPO},
    {"prompt_template", TYPE_STRING, IN_CONFIG(data.format.prompt_template), NULL,
     "Makes the prompt from the row's fields, as in `\"{question} Think first.\"`."},
    {"chat", TYPE_CHOICE, IN_CONFIG(data.format.chat), "auto",
     "Whether string prompts and transcripts become chat turns; `auto` is true if there is a "
     "template.", .choices = WORDS("auto", "false", "true")},
    {"max_length", TYPE_INT, IN_CONFIG(data.max_length), "1024",
     "Tokens of prompt plus reply, at most the model's.", .range = {2, MAX_TOKENS}},
    {"max_prompt_length", TYPE_INT, IN_CONFIG(data.max_prompt_length), "0",
     "Tokens of the prompt; with 0, only max_length limits it.", .range = {0, MAX_TOKENS}},
    {"overlong", TYPE_CHOICE, IN_CONFIG(data.overlong), "drop",
     "What happens to a row past a limit; every drop and cut is counted.",
     .choices = WORDS("drop", "keep_start", "keep_end", "error")},
    {"on_invalid", TYPE_CHOICE, IN_CONFIG(data.on_invalid), "error",
     "What happens to a malformed row.", .choices = WORDS("error", "skip")},
    UNSUPPORTED("split", NULL), UNSUPPORTED("header", "true"),
    {0},
};

static const KeySpec TEMPLATE[] = {
    {"system", TYPE_STRING, IN_CONFIG(data.format.system), NULL,
     "The system prompt, for each prompt or conversation that has none."},
    {"chat_template", TYPE_PATH, IN_CONFIG(data.format.chat_template), NULL,
     "A Jinja file to use instead of the model's chat template."},
    {"template_args", TYPE_VARIABLES, IN_CONFIG(data.format.template_args), NULL,
     "Variables for the chat template, as in `{enable_thinking: false}`."},
    {0},
};

#define MODEL_HELP "A Hugging Face folder, a Hub name or a run folder."

static const KeySpec POLICY_MODEL[] = {
    {"model", TYPE_PATH, offsetof(ModelSource, name), NULL, MODEL_HELP, .required = true},
    {0},
};

static const KeySpec MODEL[] = {
    {"model", TYPE_PATH, offsetof(ModelSource, name), NULL, MODEL_HELP},
    {0},
};

static const KeySpec WEIGHTS[] = {
    {"revision", TYPE_STRING, offsetof(ModelSource, revision), NULL,
     "The Hub branch, tag or commit."},
    {"init", TYPE_CHOICE, offsetof(ModelSource, init), "pretrained",
     "`random` draws the weights from the seed and needs only config.json and the tokenizer.",
     .choices = WORDS("pretrained", "random")},
    UNSUPPORTED("adapter", NULL),
    {0},
};

static const KeySpec POLICY[] = {
    {"lr", TYPE_NUMBER, IN_TRAINER(lr), "1e-6", "The peak learning rate.", AT_LEAST(0),
     .fallback_for = {[ALGORITHM_PPO] = "3e-6"}},
    {0},
};

static const KeySpec CRITIC[] = {
    {"lr", TYPE_NUMBER, IN_TRAINER(lr), "1e-5", "The peak learning rate.", AT_LEAST(0)},
    {"save", TYPE_BOOL, IN_TRAINER(save), "false", "Also writes critic/ in the run folder."},
    {0},
};

static const KeySpec TRAINER[] = {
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

static const KeySpec SAMPLING[] = {
    {"max_new_tokens", TYPE_INT, IN_SAMPLING(max_new_tokens), "256",
     "A reply is cut at this many tokens.", .range = {1, MAX_TOKENS}},
    {"min_new_tokens", TYPE_INT, IN_SAMPLING(min_new_tokens), "0",
     "A reply cannot end before this many tokens.", .range = {0, MAX_TOKENS}},
    {"temperature", TYPE_NUMBER, IN_SAMPLING(temperature), "1",
     "Divides the logits; 0 is greedy.", AT_LEAST(0)},
    {"top_k", TYPE_INT, IN_SAMPLING(top_k), "0",
     "Samples among this many likeliest tokens; 0 is off.", .range = {0, MAX_COUNT}},
    {"top_p", TYPE_NUMBER, IN_SAMPLING(top_p), "1",
     "Samples among the fewest tokens that hold this much probability; 1 is off.",
     .range = {0, 1, .above_min = true}},
    {"stop", TYPE_STRINGS, IN_SAMPLING(stop), "", "Strings that end a reply."},
    {"stop_token_ids", TYPE_TOKENS, IN_SAMPLING(stop_token_ids), "",
     "Tokens that end a reply, besides the model's EOS.", .range = {0, MAX_COUNT}},
    {0},
};

static const KeySpec GENERATOR[] = {
    {"max_sequences", TYPE_INT, IN_CONFIG(generator.max_sequences), "auto",
     "Replies decoded at once; `auto` is up to 64 on the CPU and 512 on a GPU.",
     .range = {1, 65536}, .word = "auto"},
    {"cache_tokens", TYPE_INT, IN_CONFIG(generator.cache_tokens), "auto",
     "The size of the KV cache, in tokens; `auto` is what the batch can use and memory allows.",
     .range = {1, MAX_COUNT}, .word = "auto"},
    {0},
};

static const KeySpec REWARD[] = {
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

static const KeySpec RL[] = {
    {"samples_per_prompt", TYPE_INT, IN_CONFIG(rl.samples_per_prompt), "1",
     "Replies sampled for each prompt.", .range = {1, 4096}},
    {"passes", TYPE_INT, IN_CONFIG(rl.passes), "1", "Passes over each rollout.",
     .range = {1, 1000}, .algorithms = PPO},
    {"minibatch_size", TYPE_INT, IN_CONFIG(rl.minibatch_size), "all", "Samples an update.",
     .range = {1, MAX_COUNT}, .word = "all", .algorithms = PPO},
    {"kl_coef", TYPE_NUMBER, IN_CONFIG(rl.kl_coef), "0.05",
     "The weight of the KL penalty in each token's reward.", AT_LEAST(0)},
    {"kl_target", TYPE_NUMBER, IN_CONFIG(rl.kl_target), "0",
     "Adapts kl_coef toward this KL, in nats per reply; 0 keeps it fixed.", AT_LEAST(0)},
    {"kl_horizon", TYPE_NUMBER, IN_CONFIG(rl.kl_horizon), "10000",
     "The samples over which kl_coef adapts.", AT_LEAST(1), .unused_if = {"kl_target", "0"}},
    {"gamma", TYPE_NUMBER, IN_CONFIG(rl.gamma), "1", "The discount per token.", .range = {0, 1},
     .fallback_for = {[ALGORITHM_REMAX] = "0.99"}},
    {"lambda", TYPE_NUMBER, IN_CONFIG(rl.lambda), "0.95", "GAE's lambda.", .range = {0, 1},
     .algorithms = PPO},
    {"clip", TYPE_NUMBER, IN_CONFIG(rl.clip), "0.2",
     "The probability ratio is clipped below at 1 - clip.", POSITIVE, .algorithms = PPO},
    {"clip_high", TYPE_NUMBER, IN_CONFIG(rl.clip_high), NULL,
     "The probability ratio is clipped above at 1 + clip_high.", POSITIVE, .same_as = "clip",
     .algorithms = PPO},
    {"value_clip", TYPE_NUMBER, IN_CONFIG(rl.value_clip), "0.2",
     "Clips a value's change since the rollout; 0 is off.", AT_LEAST(0), .algorithms = PPO},
    {"score_clip", TYPE_NUMBER, IN_CONFIG(rl.score_clip), "0",
     "Clips the score (in ReMax, score minus baseline) to this size; 0 is off.", AT_LEAST(0),
     .fallback_for = {[ALGORITHM_REMAX] = "5"}},
    {"whiten", TYPE_BOOL, IN_CONFIG(rl.whiten), "true",
     "Scales a rollout's advantages to mean 0 and variance 1.", .algorithms = PPO},
    {"missing_eos_penalty", TYPE_NUMBER, IN_CONFIG(rl.missing_eos_penalty), "0",
     "Subtracted from the score of a reply that was cut at the limit.", AT_LEAST(0)},
    {"entropy_coef", TYPE_NUMBER, IN_CONFIG(rl.entropy_coef), "0",
     "The weight of the entropy bonus.", AT_LEAST(0)},
    {"critic_warmup", TYPE_INT, IN_CONFIG(rl.critic_warmup), "0",
     "Steps at the start in which only the critic learns.", .range = {0, MAX_COUNT},
     .algorithms = PPO},
    {"recompute_logprobs", TYPE_CHOICE, IN_CONFIG(rl.recompute_logprobs), "auto",
     "The policy recomputes the old log-probabilities, and the loss uses truncated importance "
     "weights; `auto` does so if the generator has another device, GPU model or precision.",
     .choices = WORDS("auto", "false", "true")},
    UNSUPPORTED("max_staleness", "0"), UNSUPPORTED("kl_in", "reward"),
    UNSUPPORTED("kl_estimator", "k1"), UNSUPPORTED("kl_stop", "0"),
    UNSUPPORTED("loss_average", "token"),
    {0},
};

static const KeySpec PREFERENCE[] = {
    {"beta", TYPE_NUMBER, IN_CONFIG(dpo.beta), "0.1",
     "Scales the log-ratios; higher stays closer to the reference.", POSITIVE},
    {"loss", TYPE_CHOICE, IN_CONFIG(dpo.loss), "sigmoid", "The loss on the margin.",
     .choices = WORDS("sigmoid"), .unsupported_choices = WORDS("ipo", "hinge", "simpo", "orpo", "kto")},
    {0},
};

static const KeySpec EVAL[] = {
    {"every", TYPE_INT, IN_CONFIG(eval.every), "0",
     "Steps between evaluations; with 0, only at the end.", .range = {0, MAX_COUNT}},
    {"at_start", TYPE_BOOL, IN_CONFIG(eval.at_start), "true", "Also evaluates before step 1."},
    {"max_rows", TYPE_INT, IN_CONFIG(eval.max_rows), "256", "Rows of data.eval to use.",
     .range = {1, MAX_COUNT}, .word = "all"},
    {0},
};

static const KeySpec OPERATION[] = {
    {"logging.samples", TYPE_INT, IN_CONFIG(logging.samples), "4",
     "Samples written to samples.jsonl each step.", .range = {0, MAX_COUNT}, .word = "all",
     .algorithms = ONLINE},
    UNSUPPORTED("logging.tensorboard", "false"), UNSUPPORTED("logging.trace", "false"),
    UNSUPPORTED("logging.wandb", NULL),
    {"cluster.heartbeat_timeout", TYPE_NUMBER, IN_CONFIG(cluster.heartbeat_timeout), "30",
     "Seconds after which a silent actor counts as dead.", .range = {1, 1000000}},
    {"cluster.stall_timeout", TYPE_NUMBER, IN_CONFIG(cluster.stall_timeout), "300",
     "Seconds after which a busy actor that makes no progress counts as hung.",
     .range = {0, 1000000, .above_min = true}},
    UNSUPPORTED("cluster.launcher", "local"), UNSUPPORTED("cluster.listen", NULL),
    UNSUPPORTED("cluster.key_file", NULL),
    UNSUPPORTED("checkpoint.every", "0"), UNSUPPORTED("checkpoint", NULL),
    {0},
};

/* Places a list of keys under a prefix. Keys that it names are written in full. */
typedef struct {
    const char *prefix;
    const KeySpec *specs;
    size_t offset;
    unsigned algorithms;
    const char *inherits; /* The prefix of the keys of the same names that give the defaults, */
    const char *unless;   /* unless this key is set. */
    Condition unused_if;
} Group;

static const Group RUN_GROUPS[] = {
    {"", RUN}, {"", SEED}, {"", HARDWARE},
    {"data.", DATA}, {"data.", TEMPLATE},
    {"policy.", POLICY_MODEL, IN_CONFIG(policy.model)},
    {"policy.", WEIGHTS, IN_CONFIG(policy.model)},
    {"policy.", POLICY, IN_CONFIG(policy)},
    {"policy.", TRAINER, IN_CONFIG(policy)},
    {"policy.", PLACEMENT, IN_CONFIG(policy.placement), .inherits = ""},
    {"policy.", OFFLOAD, IN_CONFIG(policy.placement)},
    {"reference.", MODEL, IN_CONFIG(reference.model), .inherits = "policy."},
    {"reference.", WEIGHTS, IN_CONFIG(reference.model), 0, "policy.", "reference.model"},
    {"reference.", PLACEMENT, IN_CONFIG(reference.placement), .inherits = ""},
    {"reference.", OFFLOAD, IN_CONFIG(reference.placement)},
    {"critic.", MODEL, IN_CONFIG(critic.model), PPO, .inherits = "policy."},
    {"critic.", WEIGHTS, IN_CONFIG(critic.model), PPO, "policy.", "critic.model"},
    {"critic.", CRITIC, IN_CONFIG(critic), PPO},
    {"critic.", TRAINER, IN_CONFIG(critic), PPO},
    {"critic.", PLACEMENT, IN_CONFIG(critic.placement), PPO, .inherits = ""},
    {"critic.", OFFLOAD, IN_CONFIG(critic.placement), PPO},
    {"generator.", SAMPLING, IN_CONFIG(generator.sampling), ONLINE},
    {"generator.", GENERATOR, 0, ONLINE},
    {"generator.", PLACEMENT, IN_CONFIG(generator.placement), ONLINE, .inherits = ""},
    {"generator.", OFFLOAD, IN_CONFIG(generator.placement), ONLINE},
    {"reward.", MODEL, IN_CONFIG(reward.model), ONLINE},
    {"reward.", REWARD, 0, ONLINE},
    {"reward.", WEIGHTS, IN_CONFIG(reward.model), ONLINE, .unused_if = {"reward.model", "null"}},
    {"reward.", PLACEMENT, IN_CONFIG(reward.placement), ONLINE, .inherits = "",
     .unused_if = {"reward.model", "null"}},
    {"reward.", OFFLOAD, IN_CONFIG(reward.placement), ONLINE},
    {"rl.", RL, 0, ONLINE},
    {"dpo.", PREFERENCE, 0, DPO},
    {"eval.", EVAL, .unused_if = {"data.eval", "null"}},
    {"eval.generator.", SAMPLING, IN_CONFIG(eval.generator), ONLINE, .inherits = "generator.",
     .unused_if = {"data.eval", "null"}},
    {"", OPERATION},
    {0},
};

static const Group GENERATE_GROUPS[] = {
    {"", SAMPLING, IN_CONFIG(generator.sampling)}, {"", SEED}, {"", TEMPLATE}, {"", GENERATOR},
    {"", PLACEMENT, IN_CONFIG(generator.placement)},
    {0},
};

static const Group SCORE_GROUPS[] = {
    {"", TEMPLATE}, {"", PLACEMENT, IN_CONFIG(generator.placement)},
    {0},
};

static const Group TOKENIZE_GROUPS[] = {{"", TEMPLATE}, {0}};
/* clang-format on */

const char *algorithm_name(AlgorithmKind algorithm)
{
    return ALGORITHMS[algorithm];
}

const char *precision_name(Precision precision)
{
    return PRECISIONS[precision];
}

const Key *key_find(const KeyTable *table, const char *name)
{
    for (int i = 0; i < table->n; i++)
        if (string_is(table->keys[i].name, name))
            return &table->keys[i];
    return NULL;
}

static const Key *find_under(const KeyTable *table, const char *prefix, const char *name)
{
    if (!prefix || !name)
        return NULL;
    char full[MAX_KEY_NAME];
    snprintf(full, sizeof full, "%s%s", prefix, name);
    return key_find(table, full);
}

static void add_key(KeyTable *table, const Group *group, const KeySpec *spec)
{
    unsigned algorithms = spec->algorithms ? spec->algorithms : group->algorithms;
    bool own_condition = spec->unused_if.key;
    Key key = {
        .spec = spec,
        .offset = group->offset + spec->offset,
        .algorithms = algorithms ? algorithms : PPO | REMAX | DPO,
        .parent = spec->same_as ? find_under(table, group->prefix, spec->same_as)
                                : find_under(table, group->inherits, spec->name),
        .parent_unless = key_find(table, group->unless),
        .unused_if_key = own_condition ? find_under(table, group->prefix, spec->unused_if.key)
                                       : key_find(table, group->unused_if.key),
        .unused_if_value = own_condition ? spec->unused_if.value : group->unused_if.value,
    };
    int length = snprintf(key.name, sizeof key.name, "%s%s", group->prefix, spec->name);
    assert(length < MAX_KEY_NAME && table->n < MAX_KEYS);
    assert(!key.unused_if_key == !key.unused_if_value);
    table->keys[table->n++] = key;
}

KeyTable *key_table_create(KeyScope scope)
{
    static const Group *const GROUPS[] = {[KEYS_RUN] = RUN_GROUPS,
                                          [KEYS_GENERATE] = GENERATE_GROUPS,
                                          [KEYS_SCORE] = SCORE_GROUPS,
                                          [KEYS_TOKENIZE] = TOKENIZE_GROUPS};
    KeyTable *table = NEW(KeyTable, 1);
    for (const Group *group = GROUPS[scope]; group->specs; group++)
        for (const KeySpec *spec = group->specs; spec->name; spec++)
            add_key(table, group, spec);
    return table;
}
