/* A role's model and how it is trained. */
#pragma once

#include <stdbool.h>

#include "actors/config/placement.h"
#include "base/text.h"

enum { FROM_MODEL = -1 }; /* What a number's word stands for: config.json decides. */

typedef enum { INIT_PRETRAINED, INIT_RANDOM } Init;
typedef enum { OPTIMIZER_ADAMW, OPTIMIZER_SGD } OptimizerKind;
typedef enum { SCHEDULE_CONSTANT, SCHEDULE_LINEAR, SCHEDULE_COSINE } ScheduleKind;

typedef struct {
    char *name; /* The key `model`. */
    char *revision;
    Init init;
    char *adapter; /* The key `lora.adapter`. */
} ModelSource;

/* Zeros are not set. */
typedef struct {
    int rank;
    double alpha, lr;
    bool rslora;
    StringList targets;
} LoraConfig;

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
    LoraConfig lora;
    double ema;                   /* Policy only; 0 is off. */
    double dropout, balance_coef; /* Policy only; or FROM_MODEL. */
    bool recompute;
    bool save; /* Critic only: also write critic/. */
} TrainerConfig;

/* The peak rate of its adapter, if it has one, or else of all its weights. */
static inline double trainer_lr(const TrainerConfig *trainer)
{
    return trainer->lora.lr ? trainer->lora.lr : trainer->lr;
}

/* The default of `lr` is for whole models; an adapter wants about ten times that. */
void default_lora_rate(TrainerConfig *trainer, bool lr_is_set);
