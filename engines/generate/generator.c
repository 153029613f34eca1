#include "engines/generate/generator.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "base/random.h"
#include "engines/generate/passes.h"

static const double MIN_TEMPERATURE = 1e-6;

void generator_watch(Generator *g, ReplyWatcher *watcher, void *context)
{
    g->watcher = watcher;
    g->watcher_context = context;
}

Status sampling_check(const Sampling *sampling, const Architecture *shape, Error *err)
{
    if (architecture_check_ids(shape, &sampling->stop_token_ids, err))
        return error_wrap(BAD_INPUT, err, "stop_token_ids");
    if (sampling->temperature > 0 && sampling->temperature < MIN_TEMPERATURE)
        return bad_input(err, "temperature must be at least %g, or 0 for greedy decoding",
                         MIN_TEMPERATURE);
    if (sampling->max_new_tokens < 1)
        return bad_input(err, "max_new_tokens must be at least 1");
    if (sampling->num_beams > MAX_BEAMS)
        return bad_input(err, "num_beams must be at most %d", MAX_BEAMS);
    return OK;
}

/* As in Megatron, the first token has top_p itself. */
static double top_p_at(const Sampling *sampling, int position)
{
    if (sampling->top_p_decay == 0)
        return sampling->top_p;
    double decayed = sampling->top_p * pow(sampling->top_p_decay, position);
    return fmax(decayed,
                fmax(sampling->top_p_min, FLT_EPSILON)); /* At 0, no token would be left. */
}

static void plan_draws(Generator *g)
{
    const Sampling *sampling = g->stopping.sampling;
    for (int i = 0; i < g->sequences.drawing.n; i++) {
        const Sample *sample = g->sequences.running[g->sequences.drawing.ids[i]].sample;
        double temperature = sample->greedy || g->candidates ? 0 : sampling->temperature;
        g->scales[i] = logit_scale(temperature);
        g->draws[i] = (Draw){.uniform = random_uniform(sample->key, (uint64_t)sample->reply.n),
                             .top_p = (float)top_p_at(sampling, sample->reply.n),
                             .top_k = sampling->top_k,
                             .greedy = temperature == 0,
                             .ban = sample->reply.n < sampling->min_new_tokens};
    }
}

static Status finish_pass(Generator *g, Error *err)
{
    TRY(mesh_finish(g->model->mesh, err));
    return device_finish(g->model->device, err);
}

static Status check_finite(const Generator *g, TokenStats stats, Error *err)
{
    if (isfinite(stats.logprob) && isfinite(stats.entropy))
        return OK;
    return failure(err, "the model's logits are NaN or infinite%s",
                   model_overflow_advice(g->model));
}

static void close_reply(Generator *g, Sample *sample)
{
    reply_close(sample, &g->stopping);
    if (g->watcher)
        g->watcher(g->watcher_context, sample);
}

static Status append_drawn(Generator *g, const Head *head, Error *err)
{
    Sequences *s = &g->sequences;
    head_read_samples(head, g->ids, g->outputs);
    TRY(finish_pass(g, err));
    for (int i = 0; i < s->drawing.n; i++) {
        TRY(check_finite(g, g->outputs[i], err));
        Sequence *sequence = &s->running[s->drawing.ids[i]];
        Sample *sample = sequence->sample;
        reply_append(sample, sequence->max_reply, g->ids[i], g->outputs[i]);
        sequence->finished =
            sample->reply.n == sequence->max_reply || reply_stops(&g->stopping, &sample->reply);
        if (sequence->finished)
            close_reply(g, sample);
    }
    return OK;
}

static Status step_searches(Generator *g, const Candidate *candidates, int per_row, Error *err)
{
    Sequences *s = &g->sequences;
    TRY(finish_pass(g, err));
    for (int i = 0; i < s->drawing.n; i++)
        TRY(check_finite(g, candidates[(ptrdiff_t)i * per_row].stats, err));
    for (int i = 0; i < s->drawing.n; i += g->beams.size) {
        Sample *ended = beams_step(&g->beams, s, s->drawing.ids[i],
                                   candidates + (ptrdiff_t)i * per_row, per_row);
        if (ended && !ended->reply.n)
            return bad_input(err, "min_new_tokens and the stop tokens leave no token to choose");
        if (ended)
            close_reply(g, ended);
    }
    generator_copy_pages(g);
    return OK;
}

static Status advance(Generator *g, Error *err)
{
    Sequences *s = &g->sequences;
    sequences_plan(s);
    plan_draws(g);
    Choice choice = generator_pass(g);
    if (!choice.head.pass)
        return finish_pass(g, err);
    if (!g->candidates)
        return append_drawn(g, &choice.head, err);
    int per_row;
    Candidate *candidates = top_tokens_read(&choice.head, choice.top, &per_row);
    Status status = step_searches(g, candidates, per_row, err);
    free(candidates);
    return status;
}

static Status check_request(const Generator *g, const Batch *batch, const Sampling *sampling,
                            Error *err)
{
    int max_length = g->sequences.max_length;
    TRY(sampling_check(sampling, &g->model->shape, err));
    if (sampling->num_beams > g->most_beams)
        return bad_input(err, "num_beams is %d, but the generator's memory was planned for %d",
                         sampling->num_beams, g->most_beams);
    for (int i = 0; i < batch->n; i++) {
        const Sample *sample = &batch->samples[i];
        if (!sample->prompt.n || sample->prompt.n >= max_length || sample->reply.n)
            return failure(err, "sample %d needs a prompt of 1 to %d tokens, and no reply", i,
                           max_length - 1);
        TRY(architecture_check_ids(&g->model->shape, &sample->prompt, err));
    }
    return OK;
}

static Status run_sequences(Generator *g, Batch *waiting, int unit, Error *err)
{
    Sequences *s = &g->sequences;
    Status status = OK;
    for (int started = 0; status == OK && (started < waiting->n || s->n_running > 0);) {
        started += sequences_admit(s, waiting->samples + started, waiting->n - started, unit,
                                   g->stopping.sampling->max_new_tokens);
        status = advance(g, err);
        for (int i = 0; i < s->n_running && status; i++)
            s->running[i].finished = true;
        sequences_retire_finished(s);
    }
    return status;
}

Status generator_run(Generator *g, Batch *batch, const Sampling *sampling, Error *err)
{
    TRY(check_request(g, batch, sampling, err));
    bool searches = sampling->num_beams > 1;
    g->stopping = stopping_create(g->tokenizer, &g->model->shape, sampling);
    g->beams = searches ? beams_create(batch, &g->stopping) : (Beams){.size = 1};
    g->candidates = searches ? beams_candidates(&g->beams) : 0;
    Status status = run_sequences(g, searches ? &g->beams.drafts : batch, g->beams.size, err);
    beams_destroy(&g->beams);
    tokens_free(&g->stopping.stop_ids);
    return status;
}
