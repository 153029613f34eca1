/* A role's model and how it is trained. */
#pragma once

#include <stdbool.h>

#include "actors/config/placement.h"

typedef enum { INIT_PRETRAINED, INIT_RANDOM } Init;
typedef enum { OPTIMIZER_ADAMW, OPTIMIZER_SGD } OptimizerKind;
typedef enum { SCHEDULE_CONSTANT, SCHEDULE_LINEAR, SCHEDULE_COSINE } ScheduleKind;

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
