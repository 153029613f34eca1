/* The section `distill`. */
#pragma once

typedef struct {
    double temperature, weight;
    int top_k, piece_tokens;
} DistillConfig;
