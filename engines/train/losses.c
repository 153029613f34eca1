#include "engines/train/losses.h"

#include <math.h>
#include <stdlib.h>

#include "protocol/returns.h"

int loss_unit_samples(LossKind kind)
{
    return kind == LOSS_PREFERENCE || kind == LOSS_RANKING ? 2 : 1;
}

bool loss_is_per_token(LossKind kind)
{
    return loss_unit_samples(kind) == 1 && kind != LOSS_SEQUENCE_CLIPPED;
}

bool loss_reads_scalars(LossKind kind)
{
    return kind == LOSS_VALUE || loss_reads_sequences(kind);
}

bool loss_classifies(LossKind kind)
{
    return kind == LOSS_CLASS || kind == LOSS_MULTI_LABEL || kind == LOSS_REGRESSION;
}

bool loss_reads_sequences(LossKind kind)
{
    return kind == LOSS_RANKING || loss_classifies(kind);
}

static bool reads(const Loss *loss, Column column)
{
    bool clipped = loss->kind == LOSS_CLIPPED || loss->kind == LOSS_SEQUENCE_CLIPPED;
    switch (column) {
    case SAMPLER_LOGPROB:
    case OLD_LOGPROB: return clipped;
    case ADVANTAGE: return clipped || loss->kind == LOSS_WEIGHTED;
    case REFERENCE_LOGPROB: return loss->kl_coef > 0;
    case VALUE:
    case RETURN: return loss->kind == LOSS_VALUE && !loss->finds_values;
    case ENTROPY: return loss->kind == LOSS_DISTILL;
    case TOKEN_REWARD: return loss->finds_values;
    default: return false;
    }
}

Status loss_check(const Loss *loss, const Batch *batch, Error *err)
{
    if (!(loss->denominator > 0) || batch->n % loss_unit_samples(loss->kind))
        return failure(err, "the loss needs whole units and a positive denominator");
    if (loss->finds_values && loss->kind != LOSS_VALUE)
        return failure(err, "only the critic's loss finds values");
    bool reads_all = !loss_is_per_token(loss->kind) || loss->finds_values;
    for (int i = 0; i < batch->n; i++) {
        const Sample *sample = &batch->samples[i];
        for (Column column = 0; column < N_COLUMNS; column++)
            if (reads(loss, column) && !sample->columns[column].n)
                return failure(err, "sample %d lacks column %d, which the loss reads", i, column);
        for (int t = 0; t < sample->reply.n && reads_all; t++)
            if (!sample_trains(sample, t))
                return failure(err, "sample %d has untrained tokens, but the loss reads all", i);
    }
    return OK;
}

static double clamp(double x, double low, double high)
{
    return x < low ? low : x > high ? high : x;
}

static double token_weight(const Loss *loss, const Sample *sample)
{
    return 1 / (loss->denominator * (loss->mean_of_reply ? sample->reply.n : 1));
}

/* Schulman et al. 2017, equation 7: max(-A r, -A clip(r)), capped as in Ye et al. 2020. Returns its
 * derivative by log r. */
static double clipped_surrogate(const Loss *loss, const Sample *sample, int token, double log_ratio,
                                LossStats *stats)
{
    double weight = -sample->columns[ADVANTAGE].at[token] * token_weight(loss, sample);
    if (loss->importance_cap > 0)
        weight *= fmin(exp((double)sample->columns[OLD_LOGPROB].at[token] -
                           sample->columns[SAMPLER_LOGPROB].at[token]),
                       loss->importance_cap);
    double ratio = exp(bounded_log_ratio(log_ratio));
    double used = weight < 0 ? fmin(ratio, 1 + loss->clip_high)
                             : clamp(ratio, 1 - loss->clip_low,
                                     loss->dual_clip > 0 ? loss->dual_clip : INFINITY);
    bool clipped = weight != 0 && fabs(ratio - used) > 0;
    stats->loss += weight * (clipped ? used : ratio);
    stats->clipped_tokens += clipped;
    return clipped || fabs(log_ratio) > fabs(bounded_log_ratio(log_ratio)) ? 0 : weight * ratio;
}

/* The KL penalty and the entropy bonus. */
static TokenGradient regularize(const Loss *loss, const Sample *sample, int token,
                                TokenStats output, double dlogprob, LossStats *stats)
{
    double weight = token_weight(loss, sample), dentropy = -loss->entropy_coef * weight;
    stats->loss += dentropy * output.entropy;
    if (loss->kl_coef > 0) {
        double d = (double)output.logprob - sample->columns[REFERENCE_LOGPROB].at[token];
        double slope = loss->kl_estimator == KL_K1   ? 1
                       : loss->kl_estimator == KL_K2 ? d
                                                     : -expm1(-bounded_log_ratio(d));
        stats->loss += loss->kl_coef * weight * kl_estimate(loss->kl_estimator, d);
        dlogprob += loss->kl_coef * weight * slope;
    }
    return (TokenGradient){(float)dlogprob, (float)dentropy};
}

/* The largest logit's log-probability is -log_sum. The slack is for the rounding of both. */
static bool is_likeliest(TokenStats output)
{
    return output.logprob + output.log_sum > -1e-5F;
}

TokenGradient token_loss(const Loss *loss, const Sample *sample, int token, TokenStats output,
                         LossStats *stats)
{
    double dlogprob;
    if (loss->kind == LOSS_CLIPPED) {
        double log_ratio = (double)output.logprob - sample->columns[OLD_LOGPROB].at[token];
        dlogprob = clipped_surrogate(loss, sample, token, log_ratio, stats);
    } else {
        dlogprob = -(loss->kind == LOSS_WEIGHTED ? sample->columns[ADVANTAGE].at[token] : 1) *
                   token_weight(loss, sample);
        stats->loss += dlogprob * output.logprob;
    }
    if (loss->kind == LOSS_MASKED) {
        stats->parts[0] += dlogprob * output.logprob;
        stats->accuracy += is_likeliest(output) / loss->denominator;
    }
    return regularize(loss, sample, token, output, dlogprob, stats);
}

/* Hinton et al. 2015, section 2. KL(q || p) = -H(q) - sum of q log p. */
TokenGradient distill_loss(const Loss *loss, const Sample *sample, int token, float logprob,
                           double soft_logprob, LossStats *stats)
{
    double hard_weight = (1 - loss->soft_weight) / loss->denominator;
    double kl = -sample->columns[ENTROPY].at[token] - soft_logprob;
    stats->parts[0] -= logprob / loss->denominator;
    stats->parts[1] += kl / loss->denominator;
    stats->loss += distill_kl_weight(loss) * kl - hard_weight * logprob;
    return (TokenGradient){(float)-hard_weight, 0};
}

double distill_kl_weight(const Loss *loss)
{
    return loss->soft_weight * loss->temperature * loss->temperature / loss->denominator;
}

/* Zheng et al. 2025, equation 7: every token has the geometric mean of the reply's ratios. */
static void sequence_loss(const Loss *loss, const Sample *sample, const TokenStats *outputs,
                          TokenGradient *gradients, LossStats *stats)
{
    int n = sample->reply.n;
    double log_ratio = 0, slope = 0;
    for (int t = 0; t < n; t++)
        log_ratio += (double)outputs[t].logprob - sample->columns[OLD_LOGPROB].at[t];
    for (int t = 0; t < n; t++)
        slope += clipped_surrogate(loss, sample, t, log_ratio / n, stats);
    for (int t = 0; t < n; t++)
        gradients[t] = regularize(loss, sample, t, outputs[t], slope / n, stats);
}

/* max((V - R)^2, (clip(V, V_old +- e) - R)^2) / 2, unless the caller gives the gradients. */
float value_loss(const Loss *loss, const Sample *sample, int token, float value, LossStats *stats)
{
    if (loss->kind == LOSS_WEIGHTED) {
        double slope = -sample->columns[ADVANTAGE].at[token] * token_weight(loss, sample);
        stats->loss += slope * value;
        return (float)slope;
    }
    double old = sample->columns[VALUE].at[token], target = sample->columns[RETURN].at[token];
    double range = loss->value_clip > 0 ? loss->value_clip : INFINITY;
    double free = value - target, held = clamp(value, old - range, old + range) - target;
    bool clipped = fabs(held) > fabs(free);
    stats->loss += (clipped ? held * held : free * free) / 2 / loss->denominator;
    stats->clipped_tokens += clipped;
    return clipped ? 0 : (float)(free / loss->denominator);
}

void own_value_loss(const Loss *loss, const Sample *sample, float *values, LossStats *stats)
{
    Sample valued = {.reply = sample->reply};
    valued.columns[TOKEN_REWARD] = sample->columns[TOKEN_REWARD];
    valued.columns[VALUE] = (Floats){values, sample->reply.n};
    estimate_advantages(&valued, loss->gamma, loss->lambda);
    for (int t = 0; t < sample->reply.n; t++)
        values[t] = value_loss(loss, &valued, t, values[t], stats);
    free(valued.columns[ADVANTAGE].at);
    free(valued.columns[RETURN].at);
}

static double softplus(double x)
{
    return fmax(x, 0) + log1p(exp(-fabs(x)));
}

/* The loss on how far the chosen reply's reward leads, beyond the margin. Returns its derivative.
 */
static double compare(const Loss *loss, const double rewards[2], double margin, LossStats *stats)
{
    double lead = rewards[0] - rewards[1] - margin, value, slope;
    if (loss->preference == PREFERENCE_IPO) {
        double miss = (lead - 0.5) / loss->beta;
        value = miss * miss;
        slope = 2 * miss / loss->beta;
    } else if (loss->preference == PREFERENCE_HINGE) {
        value = lead >= 1 ? 0 : 1 - lead;
        slope = lead >= 1 ? 0 : -1;
    } else {
        value = softplus(-lead) + loss->label_smoothing * lead;
        slope = loss->label_smoothing - 1 / (1 + exp(lead));
    }
    stats->loss += value / loss->denominator;
    stats->accuracy += (rewards[0] > rewards[1]) / loss->denominator;
    for (int side = 0; side < 2; side++)
        stats->rewards[side] += rewards[side] / loss->denominator;
    return slope / loss->denominator;
}

/* Rafailov et al. 2023, equation 7: a reply's reward is beta times its log-ratio. */
static void preference_loss(const Loss *loss, const Sample pair[2], const TokenStats *outputs,
                            TokenGradient *gradients, LossStats *stats)
{
    double logprobs[2] = {0, 0}, scales[2], rewards[2];
    for (int side = 0; side < 2; side++) {
        for (int t = 0; t < pair[side].reply.n; t++)
            logprobs[side] += (outputs++)->logprob;
        scales[side] = loss->beta / (loss->mean_of_reply ? pair[side].reply.n : 1);
        rewards[side] = scales[side] * (logprobs[side] - pair[side].reference_total);
        stats->logprobs[side] += logprobs[side] / loss->denominator;
    }
    double slope = compare(loss, rewards, loss->margin, stats);
    stats->loss -= loss->chosen_token_weight * logprobs[0];
    double slopes[2] = {slope * scales[0] - loss->chosen_token_weight, -slope * scales[1]};
    for (int side = 0; side < 2; side++)
        for (int t = 0; t < pair[side].reply.n; t++)
            *gradients++ = (TokenGradient){(float)slopes[side], 0};
}

void unit_loss(const Loss *loss, const Sample *unit, const TokenStats *outputs,
               TokenGradient *gradients, LossStats *stats)
{
    (loss->kind == LOSS_PREFERENCE ? preference_loss : sequence_loss)(loss, unit, outputs,
                                                                      gradients, stats);
}

/* Bradley-Terry with a margin (Touvron et al. 2023) and centring (Eisenstein et al. 2023). */
void ranking_loss(const Loss *loss, const Sample pair[2], float scores[2], LossStats *stats)
{
    double rewards[2] = {scores[0], scores[1]}, sum = rewards[0] + rewards[1];
    double slope = compare(loss, rewards, loss->margin + pair[0].margin, stats);
    double pull = loss->center_coef * sum / loss->denominator;
    stats->loss += pull * sum;
    scores[0] = (float)(2 * pull + slope);
    scores[1] = (float)(2 * pull - slope);
}
