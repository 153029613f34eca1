/* What each step gets: its data rows and its learning rates. Pure functions of the step. */
#pragma once

#include "actors/config/config.h"

/* An endless stream of neighbouring rows, each epoch in its own order. */
typedef struct {
    int first, n_rows;
    int64_t epoch; /* The one that `order` holds. */
    int *order;
    int64_t summed_epoch, *token_sums; /* With a budget: the tokens before each of its rows. */
} RowStream;

/* One stream of all rows or, if the sources have weights, a blend of one for each. An epoch of the
 * run is as many rows as all sources hold. */
typedef struct {
    int batch_size;
    bool shuffle;
    uint64_t seed;
    int64_t last_step, total_rows; /* The run's limits. The second can cut the last step short. */
    int64_t steps_before, rows_before; /* Where a resumed run took over. */
    RowStream *streams;
    double *weights;
    int n_streams;
    int64_t token_budget, tokens_before; /* The first is 0 if there is none. */
    const int *row_tokens;
    int window; /* Above 0 for a corpus, which orders its own rows: the tokens of each. */
    Curriculum curriculum;
} DataOrder;

DataOrder data_order_create(const Config *config, const Dataset *data);
DataOrder data_order_endless(const Config *config, const Dataset *data, int batch_size);
void data_order_destroy(DataOrder *order);
int64_t data_order_steps(const DataOrder *order);
int64_t data_order_position(const DataOrder *order, int64_t step); /* Rows taken, with its own. */
/* Tokens taken, with its own. 0 for rows that have no budget, as they are not counted. */
int64_t data_order_tokens(const DataOrder *order, int64_t step);
/* Writes up to batch_size row numbers and returns how many. Steps count from 1, and go on past
 * last_step. */
int data_order_rows(DataOrder *order, int64_t step, int *rows);

int curriculum_length(const Curriculum *curriculum, int full_length, int64_t step);
/* The share of the peak learning rate. */
double lr_scale(const TrainerConfig *config, int64_t step, int64_t n_steps);
