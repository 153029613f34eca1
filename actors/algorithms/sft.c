/* Supervised fine-tuning: the mean negative log-probability of the step's trained tokens. The step
 * uses only the public header. */
#include <math.h>

#include "actors/library/built_in.h"

static void step(troupe_run *run)
{
    troupe_batch *examples = troupe_rows(run);
    double loss;
    troupe_likelihood(examples, (double)troupe_tokens(examples), &loss);
    troupe_update(run, TROUPE_POLICY);
    if (troupe_is_evaluating(run))
        troupe_log(run, "perplexity", exp(loss));
}

static Status learn(Run *run, Rollout *rollout, Error *err)
{
    return take_public_step(run, rollout, step, err);
}

const Algorithm sft = {.unit_samples = 1, .collect = collect_nothing, .learn = learn};
