/* A run's settings. One table defines every key; validation, --help and the reference page all
 * come from it. */
#pragma once

#include <stdio.h>

#include "actors/rewards/rule.h"
#include "engines/data/dataset.h"
#include "protocol/batch.h"

typedef enum { ALGORITHM_PPO, ALGORITHM_REMAX, ALGORITHM_DPO } AlgorithmKind;
typedef enum { DEVICE_AUTO, DEVICE_CPU, DEVICE_CUDA } DeviceChoice;
typedef enum { PRECISION_AUTO, PRECISION_FP32, PRECISION_BF16, PRECISION_FP16 } Precision;
typedef enum { OFFLOAD_AUTO, OFFLOAD_NONE, OFFLOAD_IDLE } Offload;
typedef enum { SWITCH_AUTO, SWITCH_OFF, SWITCH_ON } Switch;
typedef enum { RESUME_AUTO, RESUME_NEVER } Resume;
typedef enum { INIT_PRETRAINED, INIT_RANDOM } Init;
typedef enum { OPTIMIZER_ADAMW, OPTIMIZER_SGD } OptimizerKind;
typedef enum { SCHEDULE_CONSTANT, SCHEDULE_LINEAR, SCHEDULE_COSINE } ScheduleKind;
typedef enum { DPO_SIGMOID } DpoLoss;

/* What the words `auto` and `all` stand for in an integer key. */
enum { AUTO = 0, ALL = INT32_MAX };

/* GPUs of this host. A count of 0 is not set. */
typedef struct {
    int first, count;
} GpuRange;

/* What every role has. After loading, device, precision and threads hold the role's own value or
 * else the run's. */
typedef struct {
    DeviceChoice device;
    Precision precision;
    int threads;            /* Or AUTO. */
    int micro_batch_tokens; /* Or AUTO. */
    GpuRange devices;
    Offload offload;
} Placement;

const char *precision_name(Precision precision);

typedef struct {
    char *name; /* The key `model`. */
    char *revision;
    Init init;
} ModelSource;

typedef struct {
    ModelSource model;
    Placement placement;
    double lr, grad_clip;
    struct {
        OptimizerKind name;
        double betas[2], eps, weight_decay;
    } optimizer;
    struct {
        ScheduleKind name;
        double warmup, min_ratio;
    } schedule;
    bool recompute;
    bool save; /* Critic only: also write critic/. */
} TrainerConfig;

typedef struct {
    AlgorithmKind algorithm;
    char *output;
    int64_t seed;
    int steps;     /* 0: not set. */
    double epochs; /* 0: not set. */
    int batch_size;
    DeviceChoice device;
    Precision precision;
    int threads;
    Resume resume;

    struct {
        char *train, *eval;
        bool shuffle;
        FieldNames fields;
        PromptFormat format;
        int max_length, max_prompt_length;
        Overlong overlong;
        OnInvalid on_invalid;
    } data;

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
    } generator;
    struct {
        ModelSource model;
        Placement placement;
        char *label, *pattern;
        RuleKind rule;
    } reward;

    struct {
        int passes, minibatch_size, samples_per_prompt, critic_warmup;
        double kl_coef, kl_target, kl_horizon;
        double clip, clip_high, value_clip, score_clip;
        double gamma, lambda, missing_eos_penalty, entropy_coef;
        bool whiten;
        Switch recompute_logprobs;
    } rl;
    struct {
        double beta;
        DpoLoss loss;
    } dpo;

    struct {
        int every, max_rows;
        bool at_start;
        Sampling generator; /* After loading, keys not set hold training's values. */
    } eval;
    struct {
        int samples; /* Or ALL. */
    } logging;
    struct {
        double heartbeat_timeout, stall_timeout;
    } cluster;
} Config;

/* Reads a YAML file, applies `key=value` overrides, fills defaults and checks the whole. Warns of
 * settings that the algorithm does not use. On failure there is nothing to free. */
Status config_load(Config *out, const char *path, char *const *overrides, int n_overrides,
                   Error *err);
/* The same from text that config_dump wrote. */
Status config_parse(Config *out, const char *yaml, Error *err);
/* For `troupe generate` and `troupe score`: fills seed, generator and data.format from unprefixed
 * keys. Without `sampling`, takes only the placement and template keys. */
Status config_for_command(Config *out, bool sampling, char *const *overrides, int n_overrides,
                          Error *err);
/* For `troupe tokenize`: only the template keys. */
Status config_for_template(Config *out, char *const *overrides, int n_overrides, Error *err);
void config_free(Config *config);

/* Every resolved value that the algorithm uses, as YAML that loads to the same Config with no
 * warning. The caller frees it. */
char *config_dump(const Config *config);

void config_print_keys(FILE *file);                        /* For `troupe run --help`. */
void config_print_command_keys(FILE *file, bool sampling); /* As config_for_command takes them. */
void config_print_template_keys(FILE *file);
void config_print_reference(FILE *file); /* docs/config.md. */
