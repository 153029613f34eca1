/* The section `distill`. */
#pragma once

typedef struct {
    double temperature, weight;
    int top_k;
} DistillConfig;
