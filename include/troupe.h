/* libtroupe: write a training algorithm as a loop, and leave the models to Troupe's actors.
 *
 *     troupe_run *run;
 *     if (troupe_start(&run, "config.yaml", NULL) != TROUPE_OK) ...
 *     while (troupe_next(run)) {
 *         troupe_batch *rows = troupe_rows(run);
 *         troupe_likelihood(rows, troupe_tokens(rows), NULL);
 *         troupe_update(run, TROUPE_POLICY);
 *     }
 *     if (troupe_finish(run) != TROUPE_OK) ...
 *
 * A failure sticks: the step's later calls do nothing and its batches look empty, so a step needs
 * no checks of its own. troupe_next then recovers or ends the loop.
 *
 * A process has one run at a time, and calls from one thread. Later releases only add functions,
 * constants, and fields at the end of troupe_sequence. */
#ifndef TROUPE_H
#define TROUPE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* The values are the `troupe` program's exit statuses. */
typedef enum { TROUPE_OK = 0, TROUPE_FAILED = 1, TROUPE_BAD_INPUT = 2 } troupe_status;
typedef enum { TROUPE_POLICY = 0, TROUPE_REFERENCE = 1, TROUPE_CRITIC = 2 } troupe_role;

typedef struct troupe_run troupe_run;
typedef struct troupe_batch troupe_batch; /* Lasts until its step or evaluation ends. */

/* A prompt and its reply. Only the library makes these. Each array has one item for each reply
 * token, is NULL until a call fills it, and may move in any call on the batch. */
typedef struct {
    const int32_t *prompt, *reply;
    int n_prompt, n_reply;
    const char *prompt_text, *reply_text;
    int row;            /* Which of the step's data rows it comes from, or -1. */
    const char *label;  /* That row's, or NULL. */
    const char *fields; /* A prompt row's other fields as a JSON object, or NULL. */
    bool truncated;     /* The reply ended at the length limit. */

    const float *sampler_logprobs, *entropies;           /* From troupe_sample. */
    const float *logprobs, *reference_logprobs, *values; /* From troupe_forward. */

    /* These three are yours to write. */
    float score;      /* NAN until it is scored, and if scoring it failed. */
    bool *trained;    /* A token that is not trained is only context: its outputs are 0. */
    float *gradients; /* Of the loss, by each log-probability or value. They start as 0. */
} troupe_sequence;

const char *troupe_version(void);
const char *troupe_error(void); /* Why this thread's last failed call failed. */

/* The run */

/* Starts or resumes a run with `algorithm: custom`, and waits until its actors have been started
 * or have joined. `overrides` is NULL, or "key=value" strings up to a NULL. A failure leaves *run
 * NULL. */
troupe_status troupe_start(troupe_run **run, const char *config_path, char *const *overrides);
/* Ends the step: syncs, logs, and evaluates and saves if that is due. Then begins the next, which
 * is an earlier one if a lost trainer sent the run back to a checkpoint. False at the end. */
bool troupe_next(troupe_run *run);
/* Stops the run, if it has not ended, as troupe_stop does; ends the actors; frees the run. */
troupe_status troupe_finish(troupe_run *run);

/* Call these two before the first troupe_next. */
/* `evaluate` is called as a step on the held-out rows, in which no weights change. */
troupe_status troupe_on_evaluation(troupe_run *run, void (*evaluate)(troupe_run *, void *context),
                                   void *context);
/* Checkpoints hold these bytes. They are restored now if the run resumes, and when it goes back. */
troupe_status troupe_keep(troupe_run *run, void *state, size_t size);

/* A key of the config by its full name. `fallback` stands for one that is not set. */
double troupe_number(troupe_run *run, const char *key, double fallback);
const char *troupe_string(troupe_run *run, const char *key, const char *fallback);
int64_t troupe_step(const troupe_run *run); /* From 1. */
bool troupe_is_evaluating(const troupe_run *run);

troupe_status troupe_fail(troupe_run *run, const char *message); /* A failure of your own. */
/* The run saves and ends after this step. Any thread or signal handler may call it. */
void troupe_stop(void);
void troupe_catch_signals(void); /* Has SIGINT, SIGTERM and SIGHUP do that; ignores SIGPIPE. */

/* Batches */

/* A new batch of the step's data rows, by custom.rows: each prompt rl.samples_per_prompt times
 * (once in an evaluation), each example, or each pair's chosen and then its rejected reply. */
troupe_batch *troupe_rows(troupe_run *run);
troupe_batch *troupe_new_batch(troupe_run *run);
/* Takes the ids as they are. A prompt for troupe_sample has no reply. */
troupe_status troupe_add_tokens(troupe_batch *batch, const int32_t *prompt, int n_prompt,
                                const int32_t *reply, int n_reply);
/* Encodes as for a data row, with chat template and EOS. `reply` and `label` may be NULL. */
troupe_status troupe_add_text(troupe_batch *batch, const char *prompt, const char *reply,
                              const char *label);
troupe_status troupe_add_copy(troupe_batch *batch, const troupe_sequence *sequence);
/* Overrides the generator's temperature, top_k, top_p, min_new_tokens or max_new_tokens for this
 * batch. The temperature also holds for troupe_forward and troupe_backward. */
troupe_status troupe_set(troupe_batch *batch, const char *name, double value);

int troupe_size(const troupe_batch *batch);
int64_t troupe_tokens(const troupe_batch *batch); /* The trained ones. */
/* Lasts as long as the batch. After a failure it is an empty sequence, never NULL. */
troupe_sequence *troupe_at(troupe_batch *batch, int index);

/* The actors */

troupe_status troupe_sample(troupe_batch *batch); /* Syncs, and draws each prompt's reply. */
troupe_status troupe_score(troupe_batch *batch);  /* With the config's reward. */
/* Fills logprobs, reference_logprobs or values. */
troupe_status troupe_forward(troupe_batch *batch, troupe_role role);

/* These three run forward and backward, and add to the gradient of the role's next update and to
 * the step's logged loss. */
/* With the sequences' `gradients`, as they are: nothing divides them. `loss` is only logged. */
troupe_status troupe_backward(troupe_batch *batch, troupe_role role, double loss);
/* troupe_forward; then `loss` sets each sequence's gradients and returns its term of the loss; then
 * troupe_backward. */
troupe_status troupe_backward_with(troupe_batch *batch, troupe_role role,
                                   double (*loss)(troupe_sequence *, void *context), void *context);
/* For the policy's -sum(log-probability) / denominator, at temperature 1. `loss` may be NULL. */
troupe_status troupe_likelihood(troupe_batch *batch, double denominator, double *loss);

/* One optimizer step with the gradient so far, clipped, at the step's learning rate. */
troupe_status troupe_update(troupe_run *run, troupe_role role);
troupe_status troupe_sync(troupe_run *run); /* Publishes the policy's weights to the generators. */

/* Records */

troupe_status troupe_log(troupe_run *run, const char *name, double value); /* train/ or eval/name */
troupe_status troupe_save(troupe_run *run, const char *name); /* The policy, to saved/name/. */
troupe_status troupe_checkpoint(troupe_run *run);             /* When this step has ended. */

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
