#include "actors/placement/workload.h"

#include <math.h>

Workload workload_of(const Plan *plan, Role role)
{
    const Config *c = &plan->config;
    const RunInputs *in = plan->inputs;
    bool online = config_is_online(c);
    int each = online ? c->rl.samples_per_prompt : plan->algorithm.unit_samples;
    if (role == GENERATOR || role == REWARD)
        each += plan->algorithm.baseline_samples;
    Workload work = {.samples = (double)c->batch_size * each,
                     .prompt = in->trained.prompt_tokens / in->trained.rows,
                     .reply = online ? c->generator.sampling.max_new_tokens
                                     : in->trained.reply_tokens / in->trained.rows / each,
                     .requests = 1};
    work.tokens = c->batch_size * work.prompt + work.samples * work.reply;
    if (online && !role_has_replicas(role))
        work.requests = ceil(work.samples / c->rl.minibatch_size);
    return work;
}
