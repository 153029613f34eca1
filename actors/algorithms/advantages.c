#include "actors/algorithms/advantages.h"

#include <math.h>

double token_penalty(KlPenalty kl, const Sample *sample, int token)
{
    if (!(kl.coef > 0))
        return 0;
    const Floats *columns = sample->columns;
    return kl.coef * kl_estimate(kl.estimator, (double)columns[OLD_LOGPROB].at[token] -
                                                   columns[REFERENCE_LOGPROB].at[token]);
}

double reply_penalty(KlPenalty kl, const Sample *sample)
{
    double total = 0;
    for (int t = 0; t < sample->reply.n; t++)
        total += token_penalty(kl, sample, t);
    return total;
}

double clipped(double x, double limit)
{
    return limit > 0 ? fmax(-limit, fmin(x, limit)) : x;
}

void set_token_rewards(Sample *sample, double score, KlPenalty kl)
{
    float *rewards = sample_column(sample, TOKEN_REWARD);
    for (int t = 0; t < sample->reply.n; t++)
        rewards[t] = (float)((t == sample->reply.n - 1 ? score : 0) - token_penalty(kl, sample, t));
}

void set_advantage(Sample *sample, double advantage)
{
    float *advantages = sample_column(sample, ADVANTAGE);
    for (int t = 0; t < sample->reply.n; t++)
        advantages[t] = (float)advantage;
}

/* Two passes in double precision, so that equal advantages become zeros and not noise. */
void whiten_advantages(Batch *batch)
{
    const Sample *end = batch->samples + batch->n;
    double n = (double)batch_reply_tokens(batch), sum = 0, squares = 0;
    for (const Sample *s = batch->samples; s < end; s++)
        for (int t = 0; t < s->reply.n; t++)
            sum += s->columns[ADVANTAGE].at[t];
    for (const Sample *s = batch->samples; s < end; s++)
        for (int t = 0; t < s->reply.n; t++)
            squares += pow(s->columns[ADVANTAGE].at[t] - sum / n, 2);
    double scale = 1 / sqrt(squares / fmax(n - 1, 1) + 1e-8);
    for (const Sample *s = batch->samples; s < end; s++)
        for (int t = 0; t < s->reply.n; t++)
            s->columns[ADVANTAGE].at[t] = (float)((s->columns[ADVANTAGE].at[t] - sum / n) * scale);
}

double adapted_kl_coef(double kl_coef, double kl, double target, double pace)
{
    /* The floor keeps a horizon far below the batch size from flipping the sign. */
    return kl_coef * fmax(1 + clipped(kl / target - 1, 0.2) * pace, 0.1);
}
