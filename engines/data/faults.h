/* Why rows were dropped or changed, counted by cause. */
#pragma once

#include <stdint.h>

#include "base/text.h"

typedef enum {
    NO_FAULT,
    DROPPED_INVALID,
    DROPPED_OVERLONG,
    DROPPED_QUESTION_LOST,
    DROPPED_NO_PROMPT,
    DROPPED_NO_SHARED_START,
    DROPPED_TIE,
    DROPPED_IDENTICAL,
    DROPPED_SAME_RENDERED,
    DROPPED_SAME_AFTER_CUT,
    DROPPED_NO_ANSWER,
    DROPPED_UNWANTED,
    DROPPED_NO_TEXT,
    DROPPED_TEXT_LOST,
    LOST_PAIRS,
    CUT_PROMPT,
    CUT_REPLY,
    CUT_TEXT,
    SPLIT_TEXT,
    REPEATS_PROMPT,
    ALREADY_RENDERED,
    N_FAULTS,
} Fault;

/* What befell one row. */
typedef struct {
    Fault dropped;
    bool noted[N_FAULTS];
} Fate;

enum { MAX_LINES_NAMED = 5 };

typedef struct {
    struct {
        int64_t n, lines[MAX_LINES_NAMED];
    } of[N_FAULTS];
    Error first_invalid;
    const char *unit; /* What `lines` count: "line" or "row". */
} Tallies;

void tallies_add(Tallies *tallies, Fault fault, int64_t line);
/* Warns of each fault; if no row is kept, they are the error. `limit` describes the length limit.
 */
Status tallies_report(const Tallies *tallies, const char *name, const char *limit, int64_t n_read,
                      bool any_kept, Error *err);
