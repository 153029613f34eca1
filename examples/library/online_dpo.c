/* Online DPO (Guo et al. 2024): draw two replies to each prompt, let the reward rank them, and take
 * DPO's loss on that pair. Usage: online_dpo CONFIG [key=value ...] */
#include <math.h>
#include <stdio.h>
#include <troupe.h>

/* log(policy / reference). The policy that drew the reply is still the current one. */
static double log_ratio(const troupe_sequence *reply)
{
    double sum = 0;
    for (int t = 0; t < reply->n_reply; t++)
        sum += reply->sampler_logprobs[t] - reply->reference_logprobs[t];
    return sum;
}

static void set_gradients(troupe_sequence *reply, double gradient)
{
    for (int t = 0; t < reply->n_reply; t++)
        reply->gradients[t] = (float)gradient;
}

static void take_step(troupe_run *run, double beta)
{
    troupe_batch *replies = troupe_rows(run), *pairs = troupe_new_batch(run);
    troupe_sample(replies);
    troupe_score(replies);
    troupe_forward(replies, TROUPE_REFERENCE);

    for (int i = 0; i < troupe_size(replies); i += 2) {
        const troupe_sequence *a = troupe_at(replies, i), *b = troupe_at(replies, i + 1);
        if (a->score > b->score || b->score > a->score) { /* Neither a tie nor a failed score. */
            troupe_add_copy(pairs, a->score > b->score ? a : b);
            troupe_add_copy(pairs, a->score > b->score ? b : a);
        }
    }

    /* The loss is the mean over pairs of -log sigmoid(margin). */
    int n_pairs = troupe_size(pairs) / 2;
    double loss = 0;
    for (int i = 0; i < troupe_size(pairs); i += 2) {
        troupe_sequence *chosen = troupe_at(pairs, i), *rejected = troupe_at(pairs, i + 1);
        double margin = beta * (log_ratio(chosen) - log_ratio(rejected));
        double slope = beta / (1 + exp(margin)) / n_pairs;
        loss += log1p(exp(-margin)) / n_pairs;
        set_gradients(chosen, -slope);
        set_gradients(rejected, slope);
    }
    troupe_backward(pairs, TROUPE_POLICY, loss);
    troupe_update(run, TROUPE_POLICY);
    troupe_log(run, "pairs", n_pairs);
}

int main(int argc, char **argv)
{
    if (argc < 2) {
        fprintf(stderr, "usage: %s CONFIG [key=value ...]\n", argv[0]);
        return TROUPE_BAD_INPUT;
    }
    troupe_run *run;
    troupe_status status = troupe_start(&run, argv[1], argv + 2);
    if (status == TROUPE_OK) {
        troupe_catch_signals();
        double beta = troupe_number(run, "custom.args.beta", 0.1);
        if (troupe_number(run, "rl.samples_per_prompt", 1) != 2)
            troupe_fail(run, "online DPO needs rl.samples_per_prompt=2");
        while (troupe_next(run))
            take_step(run, beta);
        status = troupe_finish(run);
    }
    if (status != TROUPE_OK)
        fprintf(stderr, "error: %s\n", troupe_error());
    return (int)status;
}
