/* The `pretrain` section. */
#pragma once

#include <stdbool.h>

#define DEFAULT_NOISE_DENSITY 0.15
#define DEFAULT_SPAN_LENGTH 3

typedef struct {
    int start_length; /* 0: there is no curriculum. */
    int steps, multiple;
} Curriculum;

typedef struct {
    Curriculum curriculum;
    bool reset_attention, reset_positions, mask_document_ends;
    double noise_density, mean_span_length;
} PretrainConfig;
