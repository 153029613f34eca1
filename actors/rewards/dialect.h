/* The requests and replies of each kind of reward service. No I/O; any thread may use one. */
#pragma once

#include "actors/rewards/source.h"
#include "base/json.h"

typedef struct Dialect Dialect;

/* Refuses settings that the protocol lacks or cannot use. The source must outlive the dialect. */
Status dialect_create(Dialect **out, const RewardSource *source, Error *err);
void dialect_destroy(Dialect *dialect); /* Accepts NULL. */

/* Whether this question can share a request with others. */
bool dialect_batches(const Dialect *dialect, const json_t *question);
Status dialect_write(const Dialect *dialect, const json_t *questions, json_t **body, Error *err);
/* Gives n answers, or fails and gives none if the reply as a whole has the wrong form. */
Status dialect_read(const Dialect *dialect, const json_t *reply, int n, json_t **answers,
                    Error *err);
