/* Keys of the reward. */
#include "actors/config/key_tables.h"

/* clang-format off */
#define IN_SOURCE(field) offsetof(RewardSource, field)
#define OF_SERVICES .unused_if = {"url", "null"}
#define OF_OUTSIDERS .unused_if = {"url", "null", WORDS("command", "python")}
#define OF_ANY .unused_if = {"model", "null", WORDS("rule", "url", "command", "python")}

const KeySpec REWARD_SOURCE_KEYS[] = {
    {"rule", TYPE_CHOICE, IN_SOURCE(rule), NULL, "Scores the reply's text by a rule.",
     .choices = RULE_NAMES},
    {"url", TYPE_STRINGS, IN_SOURCE(urls), NULL,
     "A reward service's endpoint, or several that share the load."},
    {"command", TYPE_STRINGS, IN_SOURCE(command), NULL,
     "A program and its arguments. It reads a JSON line for each sample, and answers with one."},
    {"python", TYPE_PATH, IN_SOURCE(python), NULL,
     "`FILE.py:FUNCTION`, a reward function as TRL, verl or OpenRLHF takes it."},
    {"name", TYPE_STRING, IN_SOURCE(name), NULL,
     "The NAME in train/reward/NAME; if not set, the rule, protocol or function, or else `model` or "
     "`command`.", OF_ANY},
    {"weight", TYPE_NUMBER, IN_SOURCE(weight), "1", "Multiplies the source's score.",
     .range = {-1e9, 1e9}, OF_ANY},
    {"label", TYPE_STRING, IN_SOURCE(label), NULL,
     "The model's label whose raw logit is the score, or for vllm and sglang its position from 0; a "
     "one-output model needs none."},
    {"pattern", TYPE_STRING, IN_SOURCE(pattern), NULL,
     "What the rule `regex` searches for, or where a judge's answer has the score."},
    {"protocol", TYPE_CHOICE, IN_SOURCE(protocol), "openrlhf", "What the service speaks.",
     .choices = PROTOCOL_NAMES, OF_SERVICES},
    {"served_model", TYPE_STRING, IN_SOURCE(served_model), NULL,
     "The `model` in requests to vllm, sglang and openai.", OF_SERVICES},
    {"template", TYPE_STRING, IN_SOURCE(template), NULL,
     "A judge's prompt, or the text that a served model scores, with `{prompt}`, `{response}` and "
     "other fields.", OF_SERVICES},
    {"body", TYPE_VARIABLES, IN_SOURCE(body), NULL,
     "The request of the protocol custom, or more fields for another's.", OF_SERVICES},
    {"pointer", TYPE_STRING, IN_SOURCE(pointer), NULL,
     "The JSON pointer to the scores in a reply of custom or slime, if they are not the whole of it.",
     OF_SERVICES},
    {"token_env", TYPE_STRING, IN_SOURCE(token_env), NULL,
     "The environment variable that holds a bearer token.", OF_SERVICES},
    {"headers_env", TYPE_VARIABLES, IN_SOURCE(headers_env), NULL,
     "Headers, each with the environment variable that holds its value.", OF_SERVICES},
    {"query_env", TYPE_VARIABLES, IN_SOURCE(query_env), NULL,
     "The same for parameters of the URL's query.", OF_SERVICES},
    {"interpreter", TYPE_PATH, IN_SOURCE(interpreter), "python3",
     "The Python that runs the function.", .unused_if = {"python", "null"}},
    {"timeout", TYPE_NUMBER, IN_SOURCE(timeout), "120",
     "Seconds for one request, or for a worker's next answer.",
     .range = {0, 1e6, .above_min = true}, OF_OUTSIDERS},
    {"concurrency", TYPE_INT, IN_SOURCE(concurrency), "auto",
     "The most requests in flight, or workers; `auto` is 8 for each URL, or one worker.",
     .range = {1, 256}, .word = "auto", OF_OUTSIDERS},
    {"batch_size", TYPE_INT, IN_SOURCE(batch_size), "auto",
     "The most samples sent together; `auto` is 8, or 1 for a command.",
     .range = {1, 1 << 20}, .word = "auto", OF_OUTSIDERS},
    {"max_attempts", TYPE_INT, IN_SOURCE(max_attempts), "auto",
     "Tries for each sample; `auto` is 7 for a service and 3 for a worker.",
     .range = {1, 10000}, .word = "auto", OF_OUTSIDERS},
    {"max_reply_bytes", TYPE_INT, IN_SOURCE(max_reply_bytes), "16777216",
     "A longer reply, or line, is no score.", .range = {256, 1 << 30}, OF_OUTSIDERS},
    {"on_null", TYPE_CHOICE, IN_SOURCE(on_null), "fail",
     "With `skip`, a null means that the source does not apply, and the others score the sample.",
     .choices = WORDS("fail", "skip"), OF_OUTSIDERS},
    {0},
};

static const ItemSpec SOURCE = {
    "reward source", sizeof(RewardSource), WORDS("model", "rule", "url", "command", "python"),
    (const KeyGroup[]){
        {"", MODEL_KEYS, IN_SOURCE(model)},
        {"", REWARD_SOURCE_KEYS},
        {"", WEIGHTS_KEYS, IN_SOURCE(model), .unused_if = {"reward.sources.model", "null"}},
        {0},
    },
    .is_documented = true,
};

const KeySpec REWARD_KEYS[] = {
    {"sources", TYPE_ITEMS, IN_CONFIG(reward.sources), NULL,
     "Several sources, each with the keys above, whose scores are added by weight.", .items = &SOURCE},
    {"max_failed", TYPE_NUMBER, IN_CONFIG(reward.max_failed), "0.5",
     "The run saves and stops once more than this share of a step's samples, or of the last 32, "
     "have no score.", .range = {0, 1},
     .unused_if = {"url", "null", WORDS("command", "python", "sources")}},
    {0},
};
/* clang-format on */

bool reward_has_rule(const RewardConfig *reward, RuleKind kind)
{
    for (int i = 0; i < reward_count(reward); i++)
        if (reward_source(reward, i)->rule == kind)
            return true;
    return false;
}

bool reward_needs_actor(const RewardConfig *reward)
{
    for (int i = 0; i < reward_count(reward); i++)
        if (!source_is_outside(reward_source(reward, i)))
            return true;
    return false;
}

const RewardSource *reward_first_model(const RewardConfig *reward)
{
    for (int i = 0; i < reward_count(reward); i++)
        if (reward_source(reward, i)->model.name)
            return reward_source(reward, i);
    return &reward->only;
}
