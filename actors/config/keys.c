#include <assert.h>
#include <stdlib.h>

#include "actors/config/key_tables.h"
#include "base/memory.h"

/* clang-format off */
/* The keys that decide whether a reference runs come before its own. */
static const KeyGroup RUN_GROUPS[] = {
    {"", RUN_KEYS}, {"", SEED_KEYS}, {"", HARDWARE_KEYS},
    {"custom.", CUSTOM_KEYS, 0, CUSTOM},
    {"data.", DATA_KEYS}, {"data.", READING_KEYS, IN_CONFIG(data.reading)},
    {"data.", ROW_KEYS}, {"data.", TEMPLATE_KEYS},
    {"rl.", RL_KEYS, 0, ONLINE},
    {"rl.", MIXING_KEYS, 0, ONLINE, .unused_if = {"data.lm", "null"}},
    {"dpo.", PREFERENCE_KEYS, 0, DPO},
    {"reward_model.", RANKING_KEYS, 0, REWARD_MODEL},
    {"pretrain.", PRETRAIN_KEYS, IN_CONFIG(pretrain), PRETRAIN | DISTILL},
    {"distill.", DISTILL_KEYS, 0, DISTILL},
    {"mlm.", MLM_KEYS, IN_CONFIG(mlm), MLM},
    {"classify.", CLASSIFY_KEYS, IN_CONFIG(classify), CLASSIFY},
    {"policy.", POLICY_MODEL_KEYS, IN_CONFIG(policy.model)},
    {"policy.", WEIGHTS_KEYS, IN_CONFIG(policy.model)},
    {"policy.", POLICY_KEYS, IN_CONFIG(policy)},
    {"policy.", TRAINER_KEYS, IN_CONFIG(policy)},
    {"policy.", PLACEMENT_KEYS, IN_CONFIG(policy.placement), .inherits = ""},
    {"policy.", TRAINER_LAYOUT_KEYS, IN_CONFIG(policy.placement)},
    {"reference.", MODEL_KEYS, IN_CONFIG(reference.model), ANCHORED, .inherits = "policy."},
    {"reference.", WEIGHTS_KEYS, IN_CONFIG(reference.model), ANCHORED, "policy.", "reference.model"},
    {"reference.", PLACEMENT_KEYS, IN_CONFIG(reference.placement), ANCHORED, .inherits = ""},
    {"reference.", OFFLOAD_KEYS, IN_CONFIG(reference.placement), ANCHORED},
    {"reference.", SCORER_LAYOUT_KEYS, IN_CONFIG(reference.placement), ANCHORED},
    {"reference.", REPLICA_KEYS, IN_CONFIG(reference.placement), ANCHORED},
    {"critic.", MODEL_KEYS, IN_CONFIG(critic.model), CRITICIZED, .inherits = "policy."},
    {"critic.", WEIGHTS_KEYS, IN_CONFIG(critic.model), CRITICIZED, "policy.", "critic.model"},
    {"critic.", CRITIC_KEYS, IN_CONFIG(critic), CRITICIZED},
    {"critic.", TRAINER_KEYS, IN_CONFIG(critic), CRITICIZED},
    {"critic.", PLACEMENT_KEYS, IN_CONFIG(critic.placement), CRITICIZED, .inherits = ""},
    {"critic.", TRAINER_LAYOUT_KEYS, IN_CONFIG(critic.placement), CRITICIZED},
    {"generator.", SAMPLING_KEYS, IN_CONFIG(generator.sampling), GENERATING},
    {"generator.", GENERATOR_KEYS, 0, GENERATING},
    {"generator.", PLACEMENT_KEYS, IN_CONFIG(generator.placement), GENERATING, .inherits = ""},
    {"generator.", OFFLOAD_KEYS, IN_CONFIG(generator.placement), GENERATING},
    {"generator.", GENERATOR_LAYOUT_KEYS, IN_CONFIG(generator.placement), GENERATING},
    {"generator.", REPLICA_KEYS, IN_CONFIG(generator.placement), GENERATING},
    {"reward.", MODEL_KEYS, IN_CONFIG(reward.only.model), GENERATING},
    {"reward.", REWARD_SOURCE_KEYS, IN_CONFIG(reward.only), GENERATING},
    {"reward.", WEIGHTS_KEYS, IN_CONFIG(reward.only.model), GENERATING, .unused_if = {"reward.model", "null"}},
    {"reward.", REWARD_KEYS, 0, GENERATING},
    {"reward.", PLACEMENT_KEYS, IN_CONFIG(reward.placement), GENERATING, .inherits = "",
     .unused_if = {"reward.model", "null", WORDS("sources")}},
    {"reward.", OFFLOAD_KEYS, IN_CONFIG(reward.placement), GENERATING},
    {"reward.", SCORER_LAYOUT_KEYS, IN_CONFIG(reward.placement), GENERATING,
     .unused_if = {"reward.model", "null", WORDS("sources")}},
    {"reward.", REPLICA_KEYS, IN_CONFIG(reward.placement), GENERATING,
     .unused_if = {"reward.model", "null", WORDS("rule", "url", "command", "python", "sources")}},
    {"eval.", EVAL_KEYS, .unused_if = {"data.eval", "null"}},
    {"eval.", ANSWER_KEYS, 0, DPO | SFT},
    {"eval.generator.", SAMPLING_KEYS, IN_CONFIG(eval.generator), GENERATING, .inherits = "generator.",
     .unused_if = {"data.eval", "null"}},
    {"", LOGGING_KEYS}, {"", OPERATION_KEYS},
    {0},
};

#define INPUT_GROUPS {"", INPUT_KEYS}, {"", READING_KEYS, IN_CONFIG(data.reading)}
#define REPLY_GROUPS \
    {"", SAMPLING_KEYS, IN_CONFIG(generator.sampling)}, {"", SEED_KEYS}, {"", PROMPT_KEYS}, {"", TEMPLATE_KEYS}, \
    {"", GENERATOR_KEYS}, {"", PLACEMENT_KEYS, IN_CONFIG(generator.placement)}, {"", UNSHARDED_KEYS}

static const KeyGroup GENERATE_GROUPS[] = {REPLY_GROUPS, INPUT_GROUPS, {0}};
static const KeyGroup CHAT_GROUPS[] = {REPLY_GROUPS, {0}};

static const KeyGroup SCORE_GROUPS[] = {
    {"", TEMPLATE_KEYS}, {"", PLACEMENT_KEYS, IN_CONFIG(generator.placement)}, {"", UNSHARDED_KEYS}, INPUT_GROUPS,
    {0},
};

static const KeyGroup TOKENIZE_GROUPS[] = {{"", TEMPLATE_KEYS}, INPUT_GROUPS, {0}};
/* clang-format on */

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

/* `outer` has the keys that the group names. */
static void add_key(KeyTable *table, const KeyTable *outer, const KeyGroup *group,
                    const KeySpec *spec)
{
    unsigned algorithms = spec->algorithms ? spec->algorithms : group->algorithms;
    bool own_condition = spec->unused_if.key;
    Key key = {
        .spec = spec,
        .offset = group->offset + spec->offset,
        .algorithms = algorithms && !(algorithms & group->acts_as) ? algorithms : EVERY_ALGORITHM,
        .parent = spec->same_as ? find_under(table, group->prefix, spec->same_as)
                                : find_under(outer, group->inherits, spec->name),
        .parent_unless = key_find(outer, group->unless),
        .unused_if_key = own_condition ? find_under(table, group->prefix, spec->unused_if.key)
                                       : key_find(table, group->unused_if.key),
        .stand_in = find_under(table, group->prefix, spec->stand_in),
        .unused_if_value = own_condition ? spec->unused_if.value : group->unused_if.value,
    };
    const char *const *others = (own_condition ? spec->unused_if : group->unused_if).unless_set;
    for (int i = 0; others && others[i]; i++)
        key.unless_set[i] = find_under(table, group->prefix, others[i]);
    int length = snprintf(key.name, sizeof key.name, "%s%s", group->prefix, spec->name);
    assert(length < MAX_KEY_NAME && table->n < MAX_KEYS);
    assert(!key.unused_if_key == !key.unused_if_value);
    table->keys[table->n++] = key;
}

static void add_group(KeyTable *table, const KeyTable *outer, const KeyGroup *group)
{
    for (const KeySpec *spec = group->specs; spec->name; spec++)
        if (!group->only || starts_with(spec->name, group->only))
            add_key(table, outer, group, spec);
}

KeyTable *key_table_create(KeyScope scope)
{
    static const KeyGroup *const GROUPS[] = {[KEYS_RUN] = RUN_GROUPS,
                                             [KEYS_GENERATE] = GENERATE_GROUPS,
                                             [KEYS_CHAT] = CHAT_GROUPS,
                                             [KEYS_SCORE] = SCORE_GROUPS,
                                             [KEYS_TOKENIZE] = TOKENIZE_GROUPS};
    KeyTable *table = NEW(KeyTable, 1);
    for (const KeyGroup *group = GROUPS[scope]; group->specs; group++)
        add_group(table, table, group);
    for (Key *key = table->keys; key < table->keys + table->n && scope != KEYS_RUN; key++) {
        key->algorithms = EVERY_ALGORITHM;
        key->is_for_command = true;
    }
    return table;
}

KeyTable *key_table_for_item(const KeyTable *table, const Key *list, void *item)
{
    KeyTable *keys = NEW(KeyTable, 1);
    for (const KeyGroup *group = list->spec->items->groups; group->specs; group++) {
        char *prefix = string_format("%s.%s", list->name, group->prefix);
        KeyGroup placed = *group;
        placed.prefix = prefix;
        add_group(keys, table, &placed);
        free(prefix);
    }
    for (int i = 0; i < keys->n; i++)
        keys->keys[i].item = item;
    return keys;
}
