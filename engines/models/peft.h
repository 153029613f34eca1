/* A LoRA adapter as the PEFT library saves it. */
#pragma once

#include "base/json.h"
#include "engines/store/safetensors.h"

#define PEFT_PREFIX "base_model.model."

enum { MAX_LORA_RANK = 4096 };

typedef struct {
    json_t *config; /* adapter_config.json as read. */
    Archive *archive;
    bool *used; /* For each of the archive's tensors. */
    int rank;
    double alpha;
    bool stabilized; /* rsLoRA. */
} Peft;

/* Refuses by name whatever is not plain LoRA or rsLoRA. Close *out even after a failure. */
Status peft_open(Peft *out, const char *folder, Error *err);
void peft_close(Peft *peft); /* Accepts a zeroed one. */

float lora_scale(int rank, double alpha, bool stabilized);
/* PEFT's name for factor 'A' or 'B' of a weight of the base model. The caller frees it. */
char *peft_factor_name(const char *weight, char factor);
bool peft_adapts(const Peft *peft, const char *weight);
/* The index of a tensor that replaces the base model's of this name, or -1. */
int peft_replacement(const Peft *peft, const char *name);
int peft_labels(const Peft *peft); /* Of the classifier's head that it holds; 0 if none. */

/* Reads a whole tensor, which must have this shape and be finite. */
Status peft_read(Peft *peft, int index, TensorInfo wanted, float *values, Error *err);
Status peft_read_named(Peft *peft, TensorInfo wanted, float *values, Error *err);
/* Refuses the first tensor that nothing has read. */
Status peft_check_used(const Peft *peft, Error *err);
