/* Divides a limited number of rows among sources. */
#pragma once

#include <stdint.h>

typedef struct {
    double weight;
    int64_t available;
    int granted; /* Starts at 0. */
} Claim;

/* By weight, as far as each has rows (Webster's method). Together they have at least `total`. */
void apportion(Claim *claims, int n, int total);
