/* Keys of the run as a whole, of its devices and of sampling. */
#include "actors/config/key_tables.h"

/* clang-format off */
static const char *const ALGORITHMS[] = {"ppo", "remax", "grpo", "rloo", "reinforce_pp", "dpo", "sft",
                                         "reward_model", "pretrain", "distill", "mlm", "classify", "custom",
                                         NULL};
static const char *const PRECISIONS[] = {"auto", "fp32", "bf16", "fp16", NULL};

const KeySpec RUN_KEYS[] = {
    {"algorithm", TYPE_CHOICE, IN_CONFIG(algorithm), NULL, "The training algorithm.",
     .required = true, .choices = ALGORITHMS},
    {"output", TYPE_PATH, IN_CONFIG(output), NULL, "The run folder.", .required = true},
    {"resume", TYPE_PATH, IN_CONFIG(resume), "auto",
     "`auto` continues from the folder's newest good checkpoint, `force` does so though settings or "
     "files have changed, `never` moves the folder aside, and a checkpoint's path forks from it."},
    {"steps", TYPE_INT, IN_CONFIG(steps), NULL,
     "Ends the run after this many steps. With no steps, epochs or tokens, it runs one epoch.",
     .range = {1, MAX_COUNT}},
    {"epochs", TYPE_NUMBER, IN_CONFIG(epochs), NULL,
     "Ends the run after this many passes over the data; may be fractional.",
     .range = {0, 1000000, .above_min = true}},
    {"tokens", TYPE_INT64, IN_CONFIG(tokens), NULL,
     "Ends the run with the step that reaches this many tokens.", AT_LEAST(1),
     .algorithms = DPO | SFT | REWARD_MODEL | PRETRAIN | DISTILL | MLM | CLASSIFY},
    {"batch_size", TYPE_INT, IN_CONFIG(batch_size), "16", "Data rows a step.", .range = {1, 65536}},
    {0},
};

const KeySpec SEED_KEYS[] = {
    {"seed", TYPE_INT64, IN_CONFIG(seed), "0", "Decides every random choice.", AT_LEAST(0)},
    {0},
};

#define DEVICE_KEYS(Owner) \
    {"device", TYPE_CHOICE, offsetof(Owner, device), "auto", \
     "Where to compute; `auto` takes a GPU if there is one.", .choices = WORDS("auto", "cpu", "cuda")}, \
    {"precision", TYPE_CHOICE, offsetof(Owner, precision), "auto", \
     "The number format; `auto` is bf16 on a GPU and fp32 on the CPU, which has no fp16.", .choices = PRECISIONS}, \
    {"threads", TYPE_INT, offsetof(Owner, threads), "auto", \
     "CPU threads of each rank; `auto` divides a node's cores, or OMP_NUM_THREADS, among the role's " \
     "ranks and replicas there.", \
     .range = {1, 1024}, .word = "auto"}

const KeySpec HARDWARE_KEYS[] = {DEVICE_KEYS(Config), {0}};

const KeySpec PLACEMENT_KEYS[] = {
    DEVICE_KEYS(Placement),
    {"micro_batch_tokens", TYPE_INT, offsetof(Placement, micro_batch_tokens), "auto",
     "Tokens in one pass through the model; fewer need less memory and change only rounding.",
     .range = {1, MAX_TOKENS}, .word = "auto"},
    {"devices", TYPE_GPUS, offsetof(Placement, devices), NULL,
     "The GPUs to compute on, filled by replica, then rank; if `auto` or not set, the plan chooses. "
     "Actors that share one take turns.",
     .unsupported_forms = "the limits are 1024 GPUs in all, 64 a node and 512 nodes",
     .unused_if = {"device", "cpu"}},
    {0},
};

#define IN_LAYOUT(field) offsetof(Placement, parallel.field)
#define TENSOR_KEY \
    {"parallel.tensor", TYPE_INT, IN_LAYOUT(tensor), "1", \
     "Ranks that split each block's heads and MLP, and the vocabulary.", .range = {1, MAX_RANKS}}
#define EXPERT_KEY \
    {"parallel.expert", TYPE_INT, IN_LAYOUT(expert), "1", \
     "Groups of the tensor ranks, and then of the data and context ranks, that each hold a share of " \
     "a model's experts. If they are too few, an unset `data`, or the generator's `tensor`, grows.", \
     .range = {1, MAX_RANKS}}
#define SPREAD_KEYS \
    {"parallel.data", TYPE_INT, IN_LAYOUT(data), "1", "Ranks that split the batch.", \
     .range = {1, MAX_RANKS}}, \
    TENSOR_KEY, \
    {"parallel.pipeline", TYPE_INT, IN_LAYOUT(pipeline), "1", "Ranks that split the blocks.", \
     .range = {1, MAX_PIPELINE}}, \
    {"parallel.virtual_stages", TYPE_INT, IN_LAYOUT(virtual_stages), "1", \
     "Runs of blocks on each pipeline rank; more shorten its idle time.", .range = {1, 1024}}, \
    {"parallel.context", TYPE_INT, IN_LAYOUT(context), "1", \
     "Ranks that split the tokens of each pass, for long sequences.", .range = {1, MAX_RANKS}}, \
    EXPERT_KEY

const KeySpec TRAINER_LAYOUT_KEYS[] = {
    {"offload", TYPE_CHOICE, offsetof(Placement, offload), "auto",
     "`idle` moves the role's state to the host when another on its GPU needs the room; `auto` is "
     "`idle` only if the plan needs it; `optimizer` keeps the moments and the EMA on the host.",
     .choices = WORDS("auto", "none", "idle", "optimizer"), .unused_if = {"device", "cpu"}},
    SPREAD_KEYS,
    {"parallel.zero", TYPE_INT, IN_LAYOUT(zero), "0",
     "What data and context ranks split: with 1 the optimizer's state, with 2 the gradients too, with "
     "3 the weights too.", .range = {0, 3}},
    {0},
};

const KeySpec SCORER_LAYOUT_KEYS[] = {
    SPREAD_KEYS,
    {"parallel.zero", TYPE_INT, IN_LAYOUT(zero), "0",
     "With 3, data and context ranks split the weights; 1 and 2 are for roles that train.",
     .range = {0, 3}},
    {0},
};

#define TENSOR_ONLY(name, harmless) \
    {name, TYPE_UNSUPPORTED, .fallback = (harmless), \
     .unsupported_forms = "the generator splits its model only by generator.parallel.tensor=N, and " \
                          "the batch by generator.replicas=N"}

const KeySpec GENERATOR_LAYOUT_KEYS[] = {
    TENSOR_KEY, EXPERT_KEY,
    TENSOR_ONLY("parallel.data", "1"), TENSOR_ONLY("parallel.pipeline", "1"),
    TENSOR_ONLY("parallel.virtual_stages", "1"), TENSOR_ONLY("parallel.context", "1"),
    TENSOR_ONLY("parallel.zero", "0"),
    {0},
};

const KeySpec UNSHARDED_KEYS[] = {UNSUPPORTED("parallel", NULL), {0}};

const KeySpec REPLICA_KEYS[] = {
    {"replicas", TYPE_INT, offsetof(Placement, replicas), "1",
     "Copies of this role that the scheduler runs, each with all its ranks; with 0 it waits for others to join.",
     .range = {0, MAX_REPLICAS}},
    {0},
};

const KeySpec OFFLOAD_KEYS[] = {
    {"offload", TYPE_CHOICE, offsetof(Placement, offload), "auto",
     "`idle` moves the role's state to the host when another on its GPU needs the room; `auto` is "
     "`idle` only if the plan needs it.", .choices = WORDS("auto", "none", "idle"),
     .unsupported_forms = "only a role that trains has an optimizer to offload", .unused_if = {"device", "cpu"}},
    {0},
};

#define IN_SAMPLING(field) offsetof(Sampling, field)

const KeySpec SAMPLING_KEYS[] = {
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
    {"top_p_decay", TYPE_NUMBER, IN_SAMPLING(top_p_decay), "0",
     "Multiplies top_p after each token; 0 is off.", .range = {0, 1}},
    {"top_p_min", TYPE_NUMBER, IN_SAMPLING(top_p_min), "0",
     "The value below which top_p does not decay.", .range = {0, 1}},
    {"num_beams", TYPE_INT, IN_SAMPLING(num_beams), "1",
     "Above 1, searches for the likeliest reply with this many beams. Not for rollouts.",
     .range = {1, MAX_BEAMS}},
    {"length_penalty", TYPE_NUMBER, IN_SAMPLING(length_penalty), "1",
     "A finished beam's log-probability is divided by its length to this power.", .range = {-10, 10}},
    {"early_stopping", TYPE_CHOICE, IN_SAMPLING(early_stopping), "false",
     "A search ends, as in transformers, once num_beams have finished (`true`), once a better one is "
     "unlikely (`false`), or once it is impossible (`never`).", .choices = WORDS("false", "true", "never")},
    {"stop", TYPE_STRINGS, IN_SAMPLING(stop), "", "Strings that end a reply."},
    {"stop_token_ids", TYPE_TOKENS, IN_SAMPLING(stop_token_ids), "",
     "Tokens that end a reply, besides the model's EOS.", .range = {0, MAX_COUNT}},
    {0},
};

const KeySpec PROMPT_KEYS[] = {
    {"add_bos", TYPE_CHOICE, IN_CONFIG(generator.add_bos), "auto",
     "Whether the prompt starts with the BOS token; `auto` leaves it to the tokenizer or template.",
     .choices = WORDS("auto", "false", "true")},
    {0},
};

const KeySpec GENERATOR_KEYS[] = {
    {"max_sequences", TYPE_INT, IN_CONFIG(generator.max_sequences), "auto",
     "Replies decoded at once; `auto` is up to 64 on the CPU and 512 on a GPU.",
     .range = {1, 65536}, .word = "auto"},
    {"cache_tokens", TYPE_INT, IN_CONFIG(generator.cache_tokens), "auto",
     "The size of the KV cache, in tokens; `auto` is what the batch can use and memory allows.",
     .range = {1, MAX_COUNT}, .word = "auto"},
    {0},
};

const KeySpec EVAL_KEYS[] = {
    {"every", TYPE_INT, IN_CONFIG(eval.every), "0",
     "Steps between evaluations; with 0, only at the end.", .range = {0, MAX_COUNT}},
    {"at_start", TYPE_BOOL, IN_CONFIG(eval.at_start), "true", "Also evaluates before step 1."},
    {"max_rows", TYPE_INT, IN_CONFIG(eval.max_rows), "256", "Rows of data.eval to use.",
     .range = {1, MAX_COUNT}, .word = "all"},
    {0},
};

const KeySpec ANSWER_KEYS[] = {
    {"answers", TYPE_BOOL, IN_CONFIG(eval.answers), "false",
     "Also generates and saves answers to the held-out prompts, and scores them if `reward` is set."},
    {0},
};

const KeySpec OPERATION_KEYS[] = {
    {"cluster.heartbeat_timeout", TYPE_NUMBER, IN_CONFIG(cluster.heartbeat_timeout), "30",
     "Seconds after which a silent actor counts as dead.", .range = {1, 1000000}},
    {"cluster.stall_timeout", TYPE_NUMBER, IN_CONFIG(cluster.stall_timeout), "300",
     "Seconds after which a busy actor that makes no progress counts as hung.",
     .range = {0, 1000000, .above_min = true}},
    {"cluster.max_restarts", TYPE_INT, IN_CONFIG(cluster.max_restarts), "10",
     "Restarts of one actor before the run fails. Ten good minutes and a new step clear the count.",
     .range = {0, MAX_COUNT}},
    {"cluster.listen", TYPE_STRING, IN_CONFIG(cluster.listen), NULL,
     "HOST:PORT on which actors of other hosts may join, such as `0.0.0.0:7000`; port 0 is any free one."},
    {"cluster.key_file", TYPE_PATH, IN_CONFIG(cluster.key_file), NULL,
     "The key that those actors need; made if missing. If not set, cluster.key in the run folder."},
    {"cluster.launcher", TYPE_CHOICE, IN_CONFIG(cluster.launcher), "local",
     "Who starts the actors: the scheduler on its own host, `srun` on the nodes of the Slurm "
     "allocation that the run is in, or you.", .choices = WORDS("local", "slurm", "external")},
    {"checkpoint.best.metric", TYPE_STRING, IN_CONFIG(checkpoint.best.metric), NULL,
     "Keeps in best/ the policy that did best on this metric, such as `eval/reward`."},
    {"checkpoint.best.mode", TYPE_CHOICE, IN_CONFIG(checkpoint.best.mode), "auto",
     "Which end is best; `auto` is `min` for loss, perplexity, KL and the truncated share.",
     .choices = WORDS("auto", "max", "min"), .unused_if = {"checkpoint.best.metric", "null"}},
    {"checkpoint.keep", TYPE_INT, IN_CONFIG(checkpoint.keep), "3",
     "How many checkpoints stay; with 0, none is written.", .range = {0, MAX_COUNT}, .word = "all"},
    {"checkpoint.every", TYPE_INT, IN_CONFIG(checkpoint.every), "0",
     "Steps between checkpoints; 0 is off. One is also written when the run stops or ends.",
     .range = {0, MAX_COUNT}, .unused_if = {"checkpoint.keep", "0"}},
    {"checkpoint.minutes", TYPE_NUMBER, IN_CONFIG(checkpoint.minutes), "15",
     "A step that ends this long after the last checkpoint is saved too; 0 is off.", AT_LEAST(0),
     .unused_if = {"checkpoint.keep", "0"}},
    {0},
};
/* clang-format on */

const char *algorithm_name(AlgorithmKind algorithm)
{
    return ALGORITHMS[algorithm];
}

const char *precision_name(Precision precision)
{
    return PRECISIONS[precision];
}
