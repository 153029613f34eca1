/* A run's settings. One table defines every key; validation, --help and the reference page all
 * come from it. */
#pragma once

#include <stdio.h>

#include "actors/config/algorithm_keys.h"
#include "actors/config/data_keys.h"
#include "actors/config/distill_keys.h"
#include "actors/config/encoder_keys.h"
#include "actors/config/logging_keys.h"
#include "actors/config/pretrain_keys.h"
#include "actors/config/reward_keys.h"
#include "protocol/batch.h"

typedef enum {
    ALGORITHM_PPO,
    ALGORITHM_REMAX,
    ALGORITHM_GRPO,
    ALGORITHM_RLOO,
    ALGORITHM_REINFORCE_PP,
    ALGORITHM_DPO,
    ALGORITHM_SFT,
    ALGORITHM_REWARD_MODEL,
    ALGORITHM_PRETRAIN,
    ALGORITHM_DISTILL,
    ALGORITHM_MLM,
    ALGORITHM_CLASSIFY,
    ALGORITHM_CUSTOM, /* That of a program which uses the library. */
} AlgorithmKind;
enum { N_ALGORITHMS = ALGORITHM_CUSTOM + 1 };
typedef enum { CUSTOM_PROMPTS, CUSTOM_EXAMPLES, CUSTOM_PAIRS } CustomRows;
typedef enum { BEST_AUTO, BEST_MAX, BEST_MIN } BestMode;
typedef enum { LAUNCHER_LOCAL, LAUNCHER_SLURM, LAUNCHER_EXTERNAL } Launcher;

typedef struct {
    AlgorithmKind algorithm;
    char *output;
    int64_t seed;
    int steps;      /* 0: not set. */
    double epochs;  /* 0: not set. */
    int64_t tokens; /* 0: not set. */
    int batch_size;
    DeviceChoice device;
    Precision precision;
    int threads;
    char *resume; /* "auto", "force", "never" or a checkpoint's path. */

    DataConfig data;

    /* After loading, a critic or reference that names no model holds the policy's source. */
    TrainerConfig policy, critic;
    struct {
        ModelSource model;
        Placement placement;
    } reference;
    struct {
        Sampling sampling;
        Placement placement;
        int max_sequences, cache_tokens; /* Or AUTO. */
        Switch add_bos;                  /* Only for commands. */
    } generator;
    RewardConfig reward;

    RlConfig rl;
    DpoConfig dpo;
    RewardModelConfig reward_model;
    PretrainConfig pretrain;
    DistillConfig distill;
    MlmConfig mlm;
    ClassifyConfig classify;
    struct {
        CustomRows rows;
        bool reference, critic;
        char *args; /* JSON. */
    } custom;

    struct {
        int every, max_rows;
        bool at_start, answers;
        Sampling generator; /* After loading, keys not set hold training's values. */
    } eval;
    LoggingConfig logging;
    struct {
        struct {
            char *metric;
            BestMode mode;
        } best;
        int every, keep;
        double minutes;
    } checkpoint;
    struct {
        double heartbeat_timeout, stall_timeout;
        int max_restarts;
        char *listen, *key_file;
        Launcher launcher;
    } cluster;
} Config;

static inline bool config_is_online(const Config *config)
{
    return config->algorithm < ALGORITHM_DPO ||
           (config->algorithm == ALGORITHM_CUSTOM && config->custom.rows == CUSTOM_PROMPTS);
}

static inline bool config_has_critic(const Config *config)
{
    return config->algorithm == ALGORITHM_PPO || config->custom.critic;
}

/* Whether a reply's baseline is made of the other replies to its prompt. */
static inline bool config_compares_replies(const Config *config)
{
    return config->algorithm == ALGORITHM_GRPO || config->algorithm == ALGORITHM_RLOO ||
           config->rl.group_baseline;
}

static inline bool config_evaluates(const Config *config)
{
    return data_has_held_out(&config->data);
}

static inline bool config_generates(const Config *config)
{
    return config_is_online(config) || config->eval.answers;
}

static inline bool config_has_reference(const Config *config)
{
    if (config->algorithm == ALGORITHM_CUSTOM)
        return config->custom.reference;
    if (config_is_online(config))
        return config->rl.kl_coef > 0 || config->rl.kl_stop > 0;
    return config->algorithm == ALGORITHM_DISTILL ||
           (config->algorithm == ALGORITHM_DPO && config->dpo.loss != PREFERENCE_SIMPO);
}

static inline RowKind config_row_kind(const Config *config)
{
    if (config_is_online(config))
        return ROWS_PROMPTS;
    switch (config->algorithm) {
    case ALGORITHM_DPO:
    case ALGORITHM_REWARD_MODEL: return ROWS_PAIRS;
    case ALGORITHM_CLASSIFY: return ROWS_LABELLED;
    case ALGORITHM_CUSTOM: return config->custom.rows == CUSTOM_PAIRS ? ROWS_PAIRS : ROWS_EXAMPLES;
    default: return ROWS_EXAMPLES;
    }
}

/* The keys of a run, or of a command that takes a model. */
typedef enum { KEYS_RUN, KEYS_GENERATE, KEYS_CHAT, KEYS_SCORE, KEYS_TOKENIZE } KeyScope;

/* Reads a YAML file, applies `key=value` overrides, fills defaults and checks the whole. Warns of
 * settings that the algorithm does not use. On failure there is nothing to free. */
Status config_load(Config *out, const char *path, char *const *overrides, int n_overrides,
                   Error *err);
/* The same from text that config_dump wrote. */
Status config_parse(Config *out, const char *yaml, Error *err);
/* Fills seed, generator and data from the command's keys, which are unprefixed. */
Status config_for_command(Config *out, KeyScope scope, char *const *overrides, int n_overrides,
                          Error *err);
void config_free(Config *config);

/* Every resolved value that the algorithm uses, as YAML that loads to the same Config with no
 * warning. The caller frees it. */
char *config_dump(const Config *config);

void config_print_keys(FILE *file, KeyScope scope); /* For --help. */
void config_print_reference(FILE *file);            /* docs/config.md. */
