/* What each source of the reward gave. Means are over the samples that have a total, baselines
 * apart, so that the sources' means add up to the reward's. */
#pragma once

#include "actors/rewards/source.h"
#include "actors/telemetry/metrics.h"
#include "protocol/batch.h"

/* `answers` has one for each sample. If `itemized`, also notes them in each sample's score_parts.
 */
void report_source(Metrics *metrics, Batch *batch, const RewardSource *source,
                   json_t *const *answers, bool itemized);
void report_unscored(Metrics *metrics, const Batch *batch, bool even_if_none);
