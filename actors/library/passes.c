/* The calls to the policy, the reference and the critic. */
#include <stdlib.h>
#include <string.h>

#include "actors/library/handles.h"

static Status find_role(const troupe_run *handle, troupe_role asked, Role *role, Error *err)
{
    const Config *config = handle->run->config;
    if (asked != TROUPE_POLICY && asked != TROUPE_REFERENCE && asked != TROUPE_CRITIC)
        return bad_input(err, "%d is not a troupe_role", (int)asked);
    *role = asked == TROUPE_POLICY ? POLICY : asked == TROUPE_CRITIC ? CRITIC : REFERENCE;
    if ((*role == REFERENCE && !config_has_reference(config)) ||
        (*role == CRITIC && !config_has_critic(config)))
        return bad_input(err, "this run has no %s; set custom.%s=true", role_name(*role),
                         role_name(*role));
    return OK;
}

static Status find_trainer(const troupe_run *handle, troupe_role asked, Role *role, Error *err)
{
    if (asked == TROUPE_REFERENCE)
        return bad_input(err, "the reference does not train");
    return find_role(handle, asked, role, err);
}

/* Takes over the caller's masks, and lends out the samples that have a trained token. Free only
 * the array. */
static Status lend_trained(troupe_batch *batch, Batch *out, Error *err)
{
    Batch *all = &batch->rollout.batch;
    for (int i = 0; i < all->n; i++)
        if (!all->samples[i].reply.n)
            return bad_input(err, "sequence %d has no reply; call troupe_sample first", i);
    *out = (Batch){0};
    for (Sample *s = all->samples; s < all->samples + all->n; s++) {
        const bool *trained = batch->entries[s->id]->view.trained;
        for (int t = 0; t < s->reply.n; t++)
            if (trained[t] != sample_trains(s, t))
                sample_column(s, UNTRAINED)[t] = (float)!trained[t];
        if (sample_trained_tokens(s))
            *batch_add(out) = *s;
    }
    return OK;
}

static Status forward(troupe_batch *batch, troupe_role asked, Error *err)
{
    Run *run = batch->run->run;
    Role role;
    Batch lent, *all = &batch->rollout.batch;
    TRY(find_role(batch->run, asked, &role, err));
    Column column = role == POLICY ? OLD_LOGPROB : role == CRITIC ? VALUE : REFERENCE_LOGPROB;
    TRY(lend_trained(batch, &lent, err));
    if (lent.n)
        submit_logprobs(run, role, &lent, batch->sampling.temperature, column);
    Status status = wait_for(run, PHASE_SCORE, err);
    for (const Sample *s = lent.samples; s < lent.samples + lent.n; s++)
        all->samples[s->id] = *s;
    free(lent.samples);
    for (Sample *s = all->samples; s < all->samples + all->n; s++)
        if (!sample_trained_tokens(s))
            memset(sample_column(s, column), 0, (size_t)s->reply.n * sizeof(float));
    batch_refresh(batch);
    return status;
}

troupe_status troupe_forward(troupe_batch *batch, troupe_role role)
{
    return ON_BATCH(batch, forward(batch, role, &batch->run->err));
}

/* The sampler's log-probabilities travel only where they measure the gap. */
static void drop_unread_columns(const troupe_batch *batch, Sample *s, Role role, const Loss *loss)
{
    bool measures_gap = role == POLICY && logit_scale(batch->entries[s->id]->drawn_at) ==
                                              logit_scale(loss->temperature);
    for (Column column = 0; column < N_COLUMNS; column++)
        if (column != UNTRAINED && !(column == ADVANTAGE && loss->kind == LOSS_WEIGHTED) &&
            !(column == SAMPLER_LOGPROB && measures_gap))
            s->columns[column] = (Floats){0};
}

/* Adds the loss's gradient or, in an evaluation, only measures it. */
static Status take_pass(troupe_batch *batch, Role role, Loss loss, LossStats *stats, Error *err)
{
    troupe_run *handle = batch->run;
    bool evaluating = handle->rollout->evaluating;
    Batch lent;
    TRY(lend_trained(batch, &lent, err));
    for (int i = 0; i < lent.n; i++)
        drop_unread_columns(batch, &lent.samples[i], role, &loss);
    if (lent.n)
        (evaluating ? submit_loss : submit_gradient)(handle->run, role, &lent, loss, stats);
    if (!evaluating && handle->gradients[role] != GRADIENT_ADDED)
        handle->gradients[role] = lent.n ? GRADIENT_ADDED : GRADIENT_OF_NOTHING;
    handle->has_changed_models |= lent.n && !evaluating;
    Status status = wait_for(handle->run, evaluating ? PHASE_SCORE : PHASE_UPDATE, err);
    free(lent.samples);
    return status;
}

static void record_loss(troupe_run *handle, Role role, const LossStats *stats)
{
    if (handle->rollout->evaluating)
        metrics_add(&handle->run->metrics, role == POLICY ? "loss" : "value_loss", stats->loss);
    else
        loss_stats_add(&handle->run->updates[role].stats, stats);
}

static Status likelihood(troupe_batch *batch, double denominator, double *value, Error *err)
{
    if (troupe_tokens(batch) && !(denominator > 0 && isfinite(denominator)))
        return bad_input(err, "the denominator must be above 0, not %g", denominator);
    LossStats stats = {0};
    TRY(take_pass(batch, POLICY, (Loss){LOSS_LIKELIHOOD, denominator, .temperature = 1}, &stats,
                  err));
    record_loss(batch->run, POLICY, &stats);
    if (value)
        *value = stats.loss;
    return OK;
}

troupe_status troupe_likelihood(troupe_batch *batch, double denominator, double *loss)
{
    if (loss)
        *loss = NAN;
    return ON_BATCH(batch, likelihood(batch, denominator, loss, &batch->run->err));
}

/* LOSS_WEIGHTED's gradient is minus the advantage. */
static Status take_gradients(troupe_batch *batch, Error *err)
{
    for (int i = 0; i < batch->rollout.batch.n; i++) {
        Sample *sample = &batch->rollout.batch.samples[i];
        const troupe_sequence *view = &batch->entries[i]->view;
        for (int t = 0; t < sample->reply.n; t++) {
            float gradient = view->trained[t] ? view->gradients[t] : 0;
            if (!isfinite(gradient))
                return bad_input(err, "the gradient of sequence %d, token %d is %g%s", i, t,
                                 gradient, isnan(view->score) ? "; its score is NAN" : "");
            sample_column(sample, ADVANTAGE)[t] = -gradient;
        }
    }
    return OK;
}

static Status backward(troupe_batch *batch, troupe_role asked, double value, Error *err)
{
    Role role;
    LossStats stats = {0};
    TRY(find_trainer(batch->run, asked, &role, err));
    TRY(take_gradients(batch, err));
    Loss loss = {LOSS_WEIGHTED, 1, .temperature = batch->sampling.temperature};
    if (!batch->rollout.evaluating)
        TRY(take_pass(batch, role, loss, &stats, err));
    stats.loss = value;
    record_loss(batch->run, role, &stats);
    return OK;
}

troupe_status troupe_backward(troupe_batch *batch, troupe_role role, double loss)
{
    return ON_BATCH(batch, backward(batch, role, loss, &batch->run->err));
}

static Status backward_with(troupe_batch *batch, troupe_role asked,
                            double (*loss)(troupe_sequence *, void *), void *context, Error *err)
{
    Role role;
    TRY(find_trainer(batch->run, asked, &role, err));
    if (!loss)
        return bad_input(err, "the loss is NULL");
    if (role == POLICY && batch->run->run->config->policy.dropout != 0 &&
        !batch->rollout.evaluating)
        return bad_input(err, "with policy.dropout, the backward pass has other log-probabilities "
                              "than the loss would see; use troupe_backward, or policy.dropout=0");
    TRY(forward(batch, asked, err));
    double total = 0;
    batch->run->is_in_loss = true;
    for (int i = 0; i < troupe_size(batch); i++) {
        troupe_sequence *sequence = troupe_at(batch, i);
        for (int t = 0; t < sequence->n_reply; t++)
            sequence->gradients[t] = 0;
        total += loss(sequence, context);
    }
    batch->run->is_in_loss = false;
    TRY(batch->run->status);
    return backward(batch, asked, total, err);
}

troupe_status troupe_backward_with(troupe_batch *batch, troupe_role role,
                                   double (*loss)(troupe_sequence *, void *context), void *context)
{
    return ON_BATCH(batch, backward_with(batch, role, loss, context, &batch->run->err));
}

static Status update(troupe_run *handle, troupe_role asked, Error *err)
{
    Role role;
    TRY(find_trainer(handle, asked, &role, err));
    if (handle->rollout->evaluating)
        return OK;
    GradientState gradient = handle->gradients[role];
    if (gradient == GRADIENT_NONE)
        return bad_input(err, "the %s has no gradient; call troupe_backward first",
                         role_name(role));
    handle->gradients[role] = GRADIENT_NONE;
    if (gradient == GRADIENT_ADDED)
        submit_step(handle->run, role, true);
    return wait_for(handle->run, PHASE_UPDATE, err);
}

troupe_status troupe_update(troupe_run *run, troupe_role role)
{
    return IN_STEP(run, update(run, role, &run->err));
}
