/* What each step gets: its data rows and its learning rates. Pure functions of the step. */
#pragma once

#include "actors/config/config.h"

/* The data is one endless stream, each epoch in its own order. */
typedef struct {
    int n_rows, batch_size;
    bool shuffle;
    uint64_t seed;
    int64_t total_rows; /* The run's length; only an epoch limit can cut the last step short. */
    int64_t epoch;      /* The one that `order` holds. */
    int *order;
} DataOrder;

DataOrder data_order_create(const Config *config, const Dataset *data);
DataOrder data_order_endless(const Config *config, const Dataset *data, int batch_size);
void data_order_destroy(DataOrder *order);
int64_t data_order_steps(const DataOrder *order);
/* Writes up to batch_size row numbers and returns how many. Steps count from 1. */
int data_order_rows(DataOrder *order, int64_t step, int *rows);

/* The share of the peak learning rate. */
double lr_scale(const TrainerConfig *config, int64_t step, int64_t n_steps);
