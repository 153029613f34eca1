/* Divides a source's rows into those to train on, those to evaluate on and those to leave alone. */
#pragma once

#include <stdint.h>

#include "base/error.h"

typedef enum { SHARE_TRAIN, SHARE_EVAL, SHARE_TEST, N_SHARES } DataShare;

/* {0} trains on every row. */
typedef struct {
    uint64_t sizes[N_SHARES]; /* In proportion. */
    uint64_t key;
} Holdout;

/* From text such as "98,2,0"; NULL holds nothing out. */
Status holdout_parse(Holdout *out, const char *text, uint64_t seed, Error *err);
/* Depends on the row's place alone, so it survives other length limits, another algorithm and rows
 * added at the end. Any first rows are divided in proportion, give or take a row or two. */
DataShare holdout_share(const Holdout *holdout, int64_t row);
