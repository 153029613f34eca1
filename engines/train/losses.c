#include "engines/train/losses.h"

#include <math.h>

/* Keeps exp, and so every gradient, finite. */
static const double MAX_LOG_RATIO = 20;

int loss_unit_samples(LossKind kind)
{
    return kind == LOSS_DPO ? 2 : 1;
}

bool loss_is_per_token(LossKind kind)
{
    return kind != LOSS_DPO;
}

Status loss_check(const Loss *loss, const Batch *batch, Error *err)
{
    static const bool reads[N_LOSSES][N_COLUMNS] = {
        [LOSS_CLIPPED] = {[SAMPLER_LOGPROB] = true, [OLD_LOGPROB] = true, [ADVANTAGE] = true},
        [LOSS_WEIGHTED] = {[ADVANTAGE] = true},
        [LOSS_VALUE] = {[VALUE] = true, [RETURN] = true},
        [LOSS_DPO] = {[REFERENCE_LOGPROB] = true},
    };
    if (!(loss->denominator > 0) || batch->n % loss_unit_samples(loss->kind))
        return failure(err, "the loss needs whole units and a positive denominator");
    for (int i = 0; i < batch->n; i++)
        for (int column = 0; column < N_COLUMNS; column++)
            if (reads[loss->kind][column] && !batch->samples[i].columns[column].n)
                return failure(err, "sample %d lacks column %d, which the loss reads", i, column);
    return OK;
}

static double clamp(double x, double low, double high)
{
    return x < low ? low : x > high ? high : x;
}

/* Schulman et al. 2017, equation 7: max(-A r, -A clip(r)). Returns its derivative. */
static double clipped_surrogate(const Loss *loss, const Sample *sample, int token, double logprob,
                                LossStats *stats)
{
    double old = sample->columns[OLD_LOGPROB].at[token];
    double weight = -sample->columns[ADVANTAGE].at[token] / loss->denominator;
    if (loss->importance_cap > 0)
        weight *= fmin(exp(old - sample->columns[SAMPLER_LOGPROB].at[token]), loss->importance_cap);
    double ratio = exp(clamp(logprob - old, -MAX_LOG_RATIO, MAX_LOG_RATIO));
    double free = weight * ratio;
    double held = weight * clamp(ratio, 1 - loss->clip_low, 1 + loss->clip_high);
    bool clipped = held > free;
    stats->loss += clipped ? held : free;
    stats->clip_fraction += clipped / loss->denominator;
    return clipped || fabs(logprob - old) > MAX_LOG_RATIO ? 0 : free;
}

TokenGradient token_loss(const Loss *loss, const Sample *sample, int token, TokenStats output,
                         LossStats *stats)
{
    double dlogprob, dentropy = -loss->entropy_coef / loss->denominator;
    if (loss->kind == LOSS_CLIPPED) {
        dlogprob = clipped_surrogate(loss, sample, token, output.logprob, stats);
    } else {
        dlogprob = -sample->columns[ADVANTAGE].at[token] / loss->denominator;
        stats->loss += dlogprob * output.logprob;
    }
    stats->loss += dentropy * output.entropy;
    return (TokenGradient){(float)dlogprob, (float)dentropy};
}

/* max((V - R)^2, (clip(V, V_old +- e) - R)^2) / 2 */
float value_loss(const Loss *loss, const Sample *sample, int token, float value, LossStats *stats)
{
    double old = sample->columns[VALUE].at[token], target = sample->columns[RETURN].at[token];
    double range = loss->value_clip > 0 ? loss->value_clip : INFINITY;
    double free = value - target, held = clamp(value, old - range, old + range) - target;
    bool clipped = fabs(held) > fabs(free);
    stats->loss += (clipped ? held * held : free * free) / 2 / loss->denominator;
    stats->clip_fraction += clipped / loss->denominator;
    return clipped ? 0 : (float)(free / loss->denominator);
}

/* Rafailov et al. 2023, equation 7: -log sigmoid(beta h). */
void pair_loss(const Loss *loss, const Sample pair[2], const TokenStats *outputs,
               TokenGradient *gradients, LossStats *stats)
{
    int n_chosen = pair[0].reply.n, n = n_chosen + pair[1].reply.n;
    double log_ratios[2] = {0, 0};
    for (int i = 0; i < n; i++) {
        int side = i >= n_chosen;
        log_ratios[side] += (double)outputs[i].logprob -
                            pair[side].columns[REFERENCE_LOGPROB].at[i - side * n_chosen];
        stats->chosen_logprob += side ? 0 : outputs[i].logprob / loss->denominator;
    }
    double margin = loss->beta * (log_ratios[0] - log_ratios[1]);
    stats->loss += (fmax(-margin, 0) + log1p(exp(-fabs(margin)))) / loss->denominator;
    stats->margin += margin / loss->denominator;
    stats->accuracy += (margin > 0) / loss->denominator;
    float slope = (float)(loss->beta / (1 + exp(margin)) / loss->denominator);
    for (int i = 0; i < n; i++)
        gradients[i] = (TokenGradient){i < n_chosen ? -slope : slope, 0};
}
