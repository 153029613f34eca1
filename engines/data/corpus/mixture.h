/* Megatron's order of a blend: each place goes to the stream that lags most behind its share. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* A place depends on all before it, so the counts are kept at intervals, to go back to. */
typedef struct {
    int n;
    double *shares;
    int64_t place, *taken;
    int64_t *saved;
    size_t n_saved, capacity;
} Mixture;

Mixture mixture_create(const double *weights, int n);
void mixture_destroy(Mixture *mixture);
/* The stream that has the place; *own_place is the place in that stream. */
int mixture_pick(Mixture *mixture, int64_t place, int64_t *own_place);
