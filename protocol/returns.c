#include "protocol/returns.h"

void estimate_advantages(Sample *sample, double gamma, double lambda)
{
    const float *rewards = sample_column(sample, TOKEN_REWARD);
    const float *values = sample_column(sample, VALUE);
    float *advantages = sample_column(sample, ADVANTAGE), *returns = sample_column(sample, RETURN);
    double advantage = 0, next_value = 0;
    for (int t = sample->reply.n - 1; t >= 0; t--) {
        advantage = rewards[t] + gamma * next_value - values[t] + gamma * lambda * advantage;
        advantages[t] = (float)advantage;
        returns[t] = (float)(advantage + values[t]);
        next_value = values[t];
    }
}
