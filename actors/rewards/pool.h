/* Has an outside source score questions while the caller goes on: in batches, with a cap on the
 * calls in flight, and again after a failure that may pass. Each call in flight has a thread, which
 * keeps its connection or its worker. */
#pragma once

#include "actors/rewards/source.h"
#include "base/json.h"

typedef struct Pool Pool;

/* Gets the only answer to a question, and owns it. Calls come from the pool's threads, one at a
 * time, and before pool_wait returns. */
typedef void OnAnswer(void *context, int id, json_t *answer);

/* The source must outlive the pool. */
Status pool_create(Pool **out, const RewardSource *source, OnAnswer *on_answer, void *context,
                   Error *err);
void pool_destroy(Pool *pool); /* Abandons what is unanswered. Accepts NULL. */
/* Until this, what workers print goes to standard error. */
Status pool_log_to(Pool *pool, const char *path, Error *err);

/* Asks once at each address, and fails if one cannot be used. The caller owns *answer. */
Status pool_try(Pool *pool, json_t *question, json_t **answer, Error *err);
int pool_batch_size(const Pool *pool);
bool pool_batches(const Pool *pool, const json_t *question); /* If not, it must be asked alone. */
void pool_ask(Pool *pool, const int *ids, json_t *const *questions, int n); /* One batch. */
void pool_wait(Pool *pool); /* Until all that was asked is answered. */
/* After a rollout's answers have come. Fails if the source has refused to serve at all. */
Status pool_verdict(Pool *pool, Error *err);
