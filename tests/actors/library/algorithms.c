/* Algorithms for the tests, in the public header alone. custom.args.name chooses one. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <troupe.h>

static double likelihood_term(troupe_sequence *s, void *n_tokens)
{
    double gradient = -1 / *(double *)n_tokens, loss = 0;
    for (int t = 0; t < s->n_reply; t++) {
        s->gradients[t] = (float)gradient;
        loss += gradient * s->logprobs[t];
    }
    return loss;
}

static void sft(troupe_run *run, void *state)
{
    (void)state;
    troupe_batch *rows = troupe_rows(run);
    double n_tokens = (double)troupe_tokens(rows);
    troupe_backward_with(rows, TROUPE_POLICY, likelihood_term, &n_tokens);
    troupe_update(run, TROUPE_POLICY);
}

static void rloo(troupe_run *run, void *state)
{
    (void)state;
    int k = (int)troupe_number(run, "rl.samples_per_prompt", 0);
    troupe_batch *replies = troupe_rows(run);
    troupe_sample(replies);
    troupe_score(replies);
    double loss = 0, weight = 1 / (double)troupe_tokens(replies);
    for (int i = 0; i < troupe_size(replies); i++) {
        troupe_sequence *s = troupe_at(replies, i);
        double sum = 0;
        for (int j = s->row * k; j < (s->row + 1) * k; j++)
            sum += troupe_at(replies, j)->score;
        float advantage = (float)(s->score - (sum / k * k - s->score) / (k - 1));
        for (int t = 0; t < s->n_reply; t++) {
            s->gradients[t] = (float)(-advantage * weight);
            loss += -advantage * weight;
        }
    }
    troupe_backward(replies, TROUPE_POLICY, loss);
    troupe_update(run, TROUPE_POLICY);
}

/* -(1 - p)^2 log p + (log p - the reference's)^2 / 2, over 10. */
static double focal_term(troupe_sequence *s, void *context)
{
    (void)context;
    double loss = 0;
    for (int t = 0; t < s->n_reply; t++) {
        double l = s->logprobs[t], p = exp(l), drift = l - s->reference_logprobs[t];
        loss += (-(1 - p) * (1 - p) * l + drift * drift / 2) / 10;
        s->gradients[t] = (float)((2 * (1 - p) * p * l - (1 - p) * (1 - p) + drift) / 10);
    }
    return loss;
}

/* log cosh(value - the token's place), over 10. */
static double place_term(troupe_sequence *s, void *context)
{
    (void)context;
    double loss = 0;
    for (int t = 0; t < s->n_reply; t++) {
        loss += s->trained[t] ? log(cosh((double)s->values[t] - t)) / 10 : 0;
        s->gradients[t] = (float)(tanh((double)s->values[t] - t) / 10);
    }
    return loss;
}

/* Two batches of its own for each update: the rows' ids without every third token, and a text. */
static void focal(troupe_run *run, void *state)
{
    (void)state;
    troupe_batch *rows = troupe_rows(run), *own[] = {troupe_new_batch(run), troupe_new_batch(run)};
    for (int i = 0; i < troupe_size(rows); i++) {
        const troupe_sequence *row = troupe_at(rows, i);
        troupe_add_tokens(own[0], row->prompt, row->n_prompt, row->reply, row->n_reply);
        for (int t = 0; t < troupe_at(own[0], i)->n_reply; t++)
            troupe_at(own[0], i)->trained[t] = i > 0 && t % 3 != 1;
    }
    troupe_add_text(own[1], "Once upon", troupe_string(run, "custom.args.text", ""), NULL);
    troupe_set(own[1], "temperature", 0.7);
    for (int i = 0; i < 2; i++) {
        troupe_forward(own[i], TROUPE_REFERENCE);
        troupe_backward_with(own[i], TROUPE_POLICY, focal_term, NULL);
        troupe_backward_with(own[i], TROUPE_CRITIC, place_term, NULL);
    }
    troupe_update(run, TROUPE_POLICY);
    troupe_update(run, TROUPE_CRITIC);
}

/* REINFORCE on a score of its own, with a running mean as the baseline. */
static void baseline(troupe_run *run, void *state)
{
    double *mean = state, sum = 0;
    troupe_batch *replies = troupe_rows(run);
    troupe_sample(replies);
    for (int i = 0; i < troupe_size(replies); i++) {
        troupe_sequence *s = troupe_at(replies, i);
        sum += s->score = (float)strlen(s->reply_text);
        for (int t = 0; t < s->n_reply; t++)
            s->gradients[t] = (float)(*mean - s->score) / 100;
    }
    if (!troupe_is_evaluating(run))
        *mean += (sum / troupe_size(replies) - *mean) / 2;
    troupe_backward(replies, TROUPE_POLICY, 0);
    troupe_update(run, TROUPE_POLICY);
    troupe_log(run, "baseline", *mean);
}

/* Samples its own prompts before and after an update, and prints what it got. */
static void rounds(troupe_run *run, void *state)
{
    (void)state;
    for (int round = 0; round < 2; round++) {
        troupe_batch *greedy = troupe_new_batch(run), *lesson = troupe_new_batch(run);
        troupe_add_text(greedy, "the cat", NULL, "7");
        troupe_add_text(greedy, "a dog ran", NULL, "9");
        troupe_set(greedy, "temperature", 0);
        troupe_set(greedy, "max_new_tokens", 2);
        troupe_sample(greedy);
        troupe_add_text(greedy, "the fish", " swam", "11");
        troupe_score(greedy);
        for (int i = 0; i < troupe_size(greedy); i++) {
            const troupe_sequence *s = troupe_at(greedy, i);
            printf("%s|%s|%g\n", s->prompt_text, s->reply_text, s->score);
        }
        troupe_add_text(lesson, "the cat", " was good", NULL);
        for (int i = 0; i < 20 && round == 0; i++) {
            troupe_likelihood(lesson, 3, NULL);
            troupe_update(run, TROUPE_POLICY);
        }
    }
    troupe_save(run, "taught");
    troupe_checkpoint(run);
}

static bool is_at(const troupe_run *run, const char *variable)
{
    const char *step = getenv(variable);
    return step && strtol(step, NULL, 10) == troupe_step(run);
}

static void train(troupe_run *run)
{
    static const struct {
        const char *name;
        void (*step)(troupe_run *, void *);
    } all[] = {
        {"sft", sft}, {"rloo", rloo}, {"focal", focal}, {"baseline", baseline}, {"rounds", rounds}};
    static double state;
    size_t i = 0;
    while (strcmp(all[i].name, troupe_string(run, "custom.args.name", "sft")) != 0)
        i++;
    troupe_keep(run, &state, sizeof state);
    if (all[i].step != rloo)
        troupe_on_evaluation(run, all[i].step, &state);
    for (bool has_paused = false; troupe_next(run) && !is_at(run, "LEAVE_BEFORE");) {
        if (is_at(run, "PAUSE_BEFORE") && !has_paused) {
            has_paused = true;
            puts("paused");
            fflush(stdout);
            getchar();
        }
        all[i].step(run, &state);
        if (is_at(run, "STOP_AFTER"))
            troupe_stop();
        if (is_at(run, "LEAVE_AFTER"))
            break;
    }
}

int main(int argc, char **argv)
{
    troupe_run *run;
    troupe_status status = argc > 1 ? troupe_start(&run, argv[1], argv + 2) : TROUPE_BAD_INPUT;
    if (status == TROUPE_OK) {
        train(run);
        status = troupe_finish(run);
    }
    if (status != TROUPE_OK)
        fprintf(stderr, "error: %s\n", troupe_error());
    return (int)status;
}
