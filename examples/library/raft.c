/* Reward-ranked fine-tuning (Dong et al. 2023): draw several replies to each prompt, and imitate
 * the best of them. Usage: raft CONFIG [key=value ...] */
#include <stdio.h>
#include <troupe.h>

static void take_step(troupe_run *run)
{
    int k = (int)troupe_number(run, "rl.samples_per_prompt", 1);
    troupe_batch *replies = troupe_rows(run), *winners = troupe_new_batch(run);
    troupe_sample(replies);
    troupe_score(replies);

    for (int first = 0; first < troupe_size(replies); first += k) {
        const troupe_sequence *best = troupe_at(replies, first), *worst = best;
        for (int i = first + 1; i < first + k; i++) {
            const troupe_sequence *reply = troupe_at(replies, i);
            best = reply->score > best->score ? reply : best;
            worst = reply->score < worst->score ? reply : worst;
        }
        if (best->score > worst->score) /* A tie teaches nothing. */
            troupe_add_copy(winners, best);
    }

    troupe_likelihood(winners, (double)troupe_tokens(winners), NULL);
    troupe_update(run, TROUPE_POLICY);
    troupe_log(run, "winners", troupe_size(winners));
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
        while (troupe_next(run))
            take_step(run);
        status = troupe_finish(run);
    }
    if (status != TROUPE_OK)
        fprintf(stderr, "error: %s\n", troupe_error());
    return (int)status;
}
