/* Judging a trial's outputs. All accept "none". */
#pragma once

#include "kernels/check/trial.h"

/* How far a result may be from the reference's; expect.c derives the bounds. */
typedef enum {
    EXACT,         /* The reference's, rounded to the tensor's type. */
    ROUNDED_ONCE,  /* Computed in fp32, and rounded at the end. */
    PRODUCT,       /* The same, on tensor cores if the device's type has 16 bits. */
    ROUNDED_TERMS, /* A sum whose terms may each be rounded to the tensor's type. */
} Accuracy;

/* Row-major and without padding. Whole numbers are converted, and BYTES hold floats. */
float *read_values(Trial *t, Tensor x);

/* Compares x with the reference's, and wants zeros in its padding. The reference goes on from the
 * device's values, so each kernel is judged on equal inputs and one fault shows in one place. */
void expect(Trial *t, const char *name, Tensor x, Accuracy accuracy);
void expect_columns(Trial *t, const char *name, Tensor x, int first, int count, Accuracy accuracy);
/* On either device, what x holds on the device under test. */
const float *tested_values(Trial *t, const char *name, Tensor x);

/* These compare the device with itself, bit for bit, and do nothing on the reference. */
bool expect_same(Trial *t, const char *name, Tensor x, Tensor wanted);
/* Runs `compute` on runs of rows from 1 to nearly all, and compares each with the whole run's. */
typedef void (*RowsKernel)(Trial *, Tensor y, int first, const void *context);
void expect_rows_independent(Trial *t, const char *name, Tensor shape, RowsKernel compute,
                             const void *context);
void expect_guards_intact(Trial *t);
