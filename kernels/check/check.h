/* The cases that every back end must pass, on any device and in any type. */
#pragma once

#include "base/text.h"
#include "kernels/device.h"

typedef struct Trial Trial;

typedef enum {
    AGAINST_REFERENCE, /* Runs again on the reference, which judges its outputs. */
    AGAINST_ITSELF,
    WHILE_MAY_SLEEP, /* Against itself, on a device that can sleep. */
} CaseKind;

/* Draws its sizes and options from the trial's seed. The first seeds reach the most code. */
typedef struct {
    const char *name;
    void (*run)(Trial *);
    CaseKind kind;
    int seeds, quick_seeds;
} Case;

extern const Case KERNEL_CASES[]; /* Ends with {0}. */

typedef struct {
    bool quick;
    bool large;       /* Adds sizes that only a real GPU gets through in good time. */
    bool digest_only; /* Leaves the reference out. */
} Effort;

typedef struct {
    int seeds, failed_seeds;
    /* The largest error beyond the result's own rounding, as a share of its bound. */
    double worst;
    const char *worst_output;
    bool device_failed; /* A GPU may then be of no more use to this process. */
    uint64_t digest;    /* Of every output's bits. */
    Text failures;      /* Whole lines. The caller frees it. */
} Verdict;

bool case_applies(const Case *kernel_case, const Kernels *kernels);
/* Opens a device of its own, and goes on after a failure. */
Verdict case_check(const Case *kernel_case, DeviceSpec spec, Effort effort);
