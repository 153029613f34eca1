/* One try at having a service or a worker score some questions. */
#pragma once

#include <stdatomic.h>

#include "base/json.h"

typedef enum {
    ANSWERED,
    MALFORMED,   /* Asking again would give the same. */
    REJECTED,    /* One of the questions may be at fault. */
    FAULTED,     /* This try went wrong, and the next may not. */
    UNAVAILABLE, /* The address needs a rest from all calls. */
    THROTTLED,   /* The same, though it works. */
    REFUSED,     /* No call can succeed: a wrong key, address or program. */
} Outcome;

typedef struct {
    const json_t *questions;
    json_t **answers; /* One for each, NULL at first. Some may be set whatever the outcome. */
    int address;      /* Which of a service's URLs. */
    bool is_trial;
    const atomic_bool *cancel;

    double retry_after; /* Seconds, if the source named any. */
    Error err;          /* Unless ANSWERED. */
} Attempt;
