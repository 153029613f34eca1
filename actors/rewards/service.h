/* A reward service behind one or more URLs. Threads share it, each with a client of its own. */
#pragma once

#include "actors/rewards/attempt.h"
#include "actors/rewards/dialect.h"
#include "protocol/http.h"

typedef struct Service Service;

/* Reads its keys from the environment. The source must outlive it. */
Status service_create(Service **out, const RewardSource *source, Error *err);
void service_destroy(Service *service); /* Accepts NULL. */

bool service_batches(const Service *service, const json_t *question);
/* No key shows in the error or the answers, even if the service repeats it. */
Outcome service_ask(const Service *service, Http *http, Attempt *attempt);
