/* Samples for the loss of each next token, from whichever kind of data the run reads. */
#pragma once

#include "actors/scheduler/run.h"

/* Fills the batch from the rows: windows of a corpus, under the `pretrain` settings, or examples.
 */
Status collect_text(Run *run, Rollout *rollout, Error *err);
