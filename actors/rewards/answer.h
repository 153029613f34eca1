/* What an outside source says of one sample, as a JSON object: a `score` that a float32 can hold,
 * with any named sub-scores in `scores`; or else an `error`. These functions return new objects. */
#pragma once

#include "actors/rewards/source.h"
#include "base/json.h"

json_t *answer_failure(const char *format, ...) PRINTF_LIKE(1);
/* A failure unless the value, which may be NULL, is a number in range or a boolean. */
json_t *answer_from(const json_t *value);
/* Ignores a value that is no score, and any for a failure. */
void answer_add_sub_score(json_t *answer, const char *name, const json_t *value);
double answer_score(const json_t *answer); /* NAN for a failure. */
const char *answer_error(const json_t *answer);
/* Whether it is a null by which this source says that it does not apply. */
bool answer_is_skipped(const json_t *answer, const RewardSource *source);

/* NULL if it is not JSON, or past the limits. What Python writes or reads beyond JSON costs its
 * own sample and not its neighbours: NaN becomes null, and Infinity or 1e999 a string. */
json_t *answer_parse(const char *bytes, size_t length);

typedef struct {
    char text[1024];
} Excerpt;

/* The start of a source's own words, as one line that is safe to print. */
Excerpt excerpt_of(const char *bytes, size_t length);
Excerpt excerpt_of_json(const json_t *value);
