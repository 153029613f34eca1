/* What Mixtral and Qwen3-MoE add to a Llama: their experts in config.json and in checkpoints. */
#pragma once

#include "engines/models/family.h"
#include "engines/store/safetensors.h"

/* After the rest of the architecture. */
void mixture_read_mixtral(Settings *s, Architecture *a);
void mixture_read_qwen3(Settings *s, Architecture *a);

bool block_has_experts(const Architecture *shape, int block);
/* Under the names of the published checkpoints, which have tensors for each expert. */
Experts declare_experts(Model *model, const char *scope);

/* Where a checkpoint in transformers' own layout has a segment instead: routers have other names,
 * and all experts of a block are stacked in two tensors. */
typedef struct {
    char name[64]; /* Empty for a segment of neither. */
    TensorInfo info;
    size_t first; /* Element. */
} Stacked;

Stacked find_stacked(const Model *model, const Param *param, const Segment *segment);
