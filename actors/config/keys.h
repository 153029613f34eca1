/* The table of config keys. */
#pragma once

#include "actors/config/config.h"

enum { MAX_KEYS = 512, MAX_KEY_NAME = 48 };

/* The runs that use a key: a bit for each algorithm, and some that other settings decide. */
enum {
    PPO = 1 << ALGORITHM_PPO,
    REMAX = 1 << ALGORITHM_REMAX,
    GRPO = 1 << ALGORITHM_GRPO,
    RLOO = 1 << ALGORITHM_RLOO,
    REINFORCE_PP = 1 << ALGORITHM_REINFORCE_PP,
    DPO = 1 << ALGORITHM_DPO,
    SFT = 1 << ALGORITHM_SFT,
    REWARD_MODEL = 1 << ALGORITHM_REWARD_MODEL,
    PRETRAIN = 1 << ALGORITHM_PRETRAIN,
    DISTILL = 1 << ALGORITHM_DISTILL,
    MLM = 1 << ALGORITHM_MLM,
    CLASSIFY = 1 << ALGORITHM_CLASSIFY,
    CUSTOM = 1 << ALGORITHM_CUSTOM,
    EVERY_ALGORITHM = (1 << N_ALGORITHMS) - 1,
    ONLINE = PPO | REMAX | GRPO | RLOO | REINFORCE_PP,
    GENERATING = 1 << N_ALGORITHMS,
    ANCHORED = 2 << N_ALGORITHMS, /* Has a reference. */
    CRITICIZED = 4 << N_ALGORITHMS,
    DRAWING = 8 << N_ALGORITHMS, /* Trains on replies that it draws. */
};

static inline unsigned run_bits(const Config *config)
{
    return 1U << config->algorithm | (config_generates(config) ? GENERATING : 0) |
           (config_has_reference(config) ? ANCHORED : 0) |
           (config_has_critic(config) ? CRITICIZED : 0) | (config_is_online(config) ? DRAWING : 0);
}

typedef enum {
    TYPE_INT,
    TYPE_INT64,
    TYPE_NUMBER,
    TYPE_NUMBER_PAIR,
    TYPE_BOOL,
    TYPE_CHOICE,
    TYPE_STRING,
    TYPE_PATH,      /* A string in which a leading ~/ is the home folder. */
    TYPE_VARIABLES, /* A map of anything, kept as a string of JSON. */
    TYPE_STRINGS,
    TYPE_TOKENS,
    TYPE_GPUS,
    TYPE_ITEMS,       /* A list of maps; see items.h. */
    TYPE_UNSUPPORTED, /* Refused with all beneath it, unless set to its `fallback`. */
} KeyType;

typedef struct {
    double min, max;
    bool above_min, below_max; /* The bound itself is excluded. */
} Range;

/* Holds when that key has that value, as config_dump writes it. */
typedef struct {
    const char *key, *value;
    const char *const *unless_set; /* Keys of which any, once set, keeps it from holding. */
} Condition;

typedef struct ItemSpec ItemSpec;

/* A key within its group. Keys that it names are of the same group, and come before it. */
typedef struct {
    const char *name;
    KeyType type;
    size_t offset;
    const char *fallback; /* The default; a list's values are separated by ", ". */
    const char *help;
    const char *fallback_for[N_ALGORITHMS];
    const char *same_as; /* The key whose value is the default. */
    bool required;
    bool omits_default; /* config_dump does, since another algorithm could refuse it. */
    Range range;
    const char *word;           /* Such as "auto" or "all", which a numeric key takes too. */
    const char *const *choices; /* In the enum's order, to a NULL; "" stands for not set. */
    const char *const *unsupported_choices;
    const char *unsupported_forms; /* Said when a value is refused. */
    unsigned algorithms;           /* Of the bits above; 0 is all. */
    Condition unused_if;
    const char *stand_in; /* While that key is set, no condition on this one holds. */
    const ItemSpec *items;
} KeySpec;

/* Places a list of keys under a prefix. Keys that it names are written in full. */
typedef struct {
    const char *prefix;
    const KeySpec *specs;
    size_t offset;
    unsigned algorithms;
    const char *inherits; /* The prefix of the keys of the same names that give the defaults, */
    const char *unless;   /* unless this key is set. */
    Condition unused_if;
    unsigned acts_as; /* The keys of these algorithms are used here under any. */
    const char *only; /* If set, takes the keys whose names start with this. */
} KeyGroup;

struct ItemSpec {
    const char *noun;
    size_t size;
    const char *const
        *one_of;            /* An item sets exactly one of these keys; a bare value, the first. */
    const KeyGroup *groups; /* To a {0}, with offsets in the item and prefixes beneath the list. */
    bool is_documented;     /* Its section has the same keys, so the reference lists them once. */
};

typedef struct Key {
    char name[MAX_KEY_NAME]; /* Dotted. */
    const KeySpec *spec;
    size_t offset; /* In Config, or else in `item`. */
    void *item;
    unsigned algorithms;
    bool is_for_command;             /* And so for no algorithm. */
    const struct Key *parent;        /* Gives the default, */
    const struct Key *parent_unless; /* unless this key is set. */
    const struct Key *unused_if_key, *stand_in;
    const char *unused_if_value;
    const struct Key *unless_set[6]; /* To a NULL. */
} Key;

/* A key comes after all that it points to, and a section's keys are neighbours. */
typedef struct {
    Key keys[MAX_KEYS];
    int n;
} KeyTable;

KeyTable *key_table_create(KeyScope scope); /* The caller frees it. */
/* Its keys may point to those of `table`. `item` is NULL if only their names are wanted. */
KeyTable *key_table_for_item(const KeyTable *table, const Key *list, void *item);
const Key *key_find(const KeyTable *table, const char *name); /* NULL if unknown. */
const char *algorithm_name(AlgorithmKind algorithm);
