/* Makes each mistake in a run of its own, all in one process, and prints how each ended. */
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <troupe.h>

static troupe_batch *one_example(troupe_run *run)
{
    troupe_batch *batch = troupe_new_batch(run);
    troupe_add_text(batch, "the cat", " was good", NULL);
    return batch;
}

static double leave_the_loss(troupe_sequence *sequence, void *run)
{
    (void)sequence;
    return troupe_finish(run);
}

static void make_mistake_in_batch(troupe_run *run, troupe_batch *batch, int which)
{
    static const int32_t many[40] = {1}, unknown[] = {1, 24};
    switch (which) {
    case 0: troupe_add_tokens(batch, unknown, 2, NULL, 0); break;
    case 1: troupe_add_tokens(batch, many, 20, many, 13); break;
    case 2: troupe_add_tokens(batch, many, 0, many, 1); break;
    case 3: troupe_add_text(batch, "the \xff", NULL, NULL); break;
    case 4: troupe_add_copy(batch, troupe_at(batch, 1)); break;
    case 5: troupe_set(batch, "top_p", 0); break;
    case 6: troupe_set(batch, "beams", 2); break;
    case 7: troupe_sample(batch); break;
    case 8: troupe_forward(batch, TROUPE_REFERENCE); break;
    case 9: troupe_backward(batch, TROUPE_CRITIC, 0); break;
    case 10: troupe_backward(batch, TROUPE_REFERENCE, 0); break;
    case 11: troupe_likelihood(batch, 0, NULL); break;
    case 12: troupe_likelihood(batch, 1, NULL); break;
    case 13: troupe_backward_with(batch, TROUPE_POLICY, leave_the_loss, run); break;
    default: troupe_at(batch, 0)->gradients[1] = INFINITY; troupe_backward(batch, TROUPE_POLICY, 0);
    }
}

enum { IN_BATCH = 15, N_MISTAKES = IN_BATCH + 10 };

static void make_mistake(troupe_run *run, int which)
{
    troupe_batch *prompts = troupe_rows(run);
    switch (which - IN_BATCH) {
    case 0: troupe_score(prompts); break;
    case 1: troupe_update(run, TROUPE_POLICY); break;
    case 2: troupe_number(run, "rl.kl_coef", 0); break;
    case 3: troupe_number(run, "output", 0); break;
    case 4: troupe_log(run, "a b", 1); break;
    case 5: troupe_save(run, "../model"); break;
    case 6: troupe_keep(run, &which, sizeof which); break;
    case 7: troupe_fail(run, "my own reason"); break;
    case 8:
        troupe_set(prompts, "max_new_tokens", 31);
        troupe_sample(prompts);
        break;
    case 9: troupe_forward(prompts, TROUPE_POLICY); break;
    default: make_mistake_in_batch(run, one_example(run), which);
    }
}

static void print(troupe_status status)
{
    printf("%d %s\n", (int)status, status ? troupe_error() : "");
}

static void own_handler(int number)
{
    (void)number;
}

int main(int argc, char **argv)
{
    static const int signals[] = {SIGINT, SIGTERM, SIGHUP, SIGPIPE, SIGCHLD};
    for (size_t i = 0; i < sizeof signals / sizeof *signals; i++)
        signal(signals[i], own_handler);
    troupe_run *run, *second;
    for (int which = 0; argc > 1 && which < N_MISTAKES; which++) {
        if (troupe_start(&run, argv[1], argv + 2) != TROUPE_OK)
            return 1;
        while (troupe_next(run))
            make_mistake(run, which);
        print(troupe_finish(run));
    }
    print(troupe_start(&run, "no/such.yaml", NULL));
    print(troupe_start(&run, argv[1], (char *[]){"algorithm=rloo", NULL}));
    print(troupe_sample(troupe_rows(run)));
    troupe_start(&run, argv[1], argv + 2);
    print(troupe_start(&second, argv[1], argv + 2));
    print(troupe_sync(run));
    print(troupe_finish(run));
    for (size_t i = 0; i < sizeof signals / sizeof *signals; i++)
        if (signal(signals[i], SIG_DFL) != own_handler)
            return 1;
    return 0;
}
