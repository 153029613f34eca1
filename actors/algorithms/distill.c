/* Distillation (Hinton et al. 2015). The reference is the teacher, and the policy the student. */
#include "actors/algorithms/offline.h"
#include "actors/algorithms/pieces.h"
#include "actors/algorithms/windows.h"
#include "actors/inputs/models.h"

/* Of the teacher's distributions in one piece. The most leaves room for the tokens beside them. */
enum { USUAL_PIECE_BYTES = 128 << 20, MOST_PIECE_BYTES = MAX_MESSAGE_BYTES / 4 * 3 };

static int piece_tokens(const DistillConfig *c, Teaching teaching)
{
    int64_t token_bytes = (int64_t)teaching_width(teaching) * (teaching.top_k ? 8 : 4);
    if (c->piece_tokens == AUTO)
        return (int)MAX(1, USUAL_PIECE_BYTES / token_bytes);
    return (int)MAX(1, MIN(c->piece_tokens, MOST_PIECE_BYTES / token_bytes));
}

static void submit_teaching(Run *run, Batch *piece, const Loss *loss)
{
    Message request = {.type = MESSAGE_READ_OUT,
                       .temperature = loss->temperature,
                       .teaching = loss->teaching,
                       .batch = *piece,
                       .parts = PART_TOKENS | PART_COLUMN(UNTRAINED)};
    agenda_add(&run->agenda, (Call){REFERENCE, request, piece});
}

static void submit_lesson(Run *run, const Batch *piece, Loss loss, bool is_last,
                          LossStats *held_out)
{
    loss.share = (double)batch_trained_tokens(piece) / loss.denominator;
    if (held_out)
        submit_loss(run, POLICY, piece, loss, held_out);
    else if (is_last)
        submit_update(run, POLICY, piece, loss, true);
    else
        submit_gradient(run, POLICY, piece, loss, &run->updates[POLICY].stats);
}

/* The teacher works on each piece while the student learns the one before. With `held_out`, the
 * student only adds its loss to that. */
static Status teach(Run *run, const Batch *batch, Loss loss, LossStats *held_out, Error *err)
{
    Pieces pieces = {batch, piece_tokens(&run->config->distill, loss.teaching)};
    Batch taught = {0};
    Status status;
    do {
        Batch next = pieces_next(&pieces);
        if (next.n)
            submit_teaching(run, &next, &loss);
        if (taught.n)
            submit_lesson(run, &taught, loss, !next.n, held_out);
        status = wait_for(run, taught.n && !held_out ? PHASE_UPDATE : PHASE_SCORE, err);
        batch_free(&taught);
        taught = next;
    } while (status == OK && taught.n);
    batch_free(&taught);
    return status;
}

static Status learn(Run *run, Rollout *rollout, Error *err)
{
    const DistillConfig *c = &run->config->distill;
    Loss loss = {LOSS_DISTILL, (double)batch_trained_tokens(&rollout->batch), c->temperature,
                 .teaching = teaching_of(&run->inputs, run->config), .soft_weight = c->weight};
    LossStats held_out = {0};
    TRY(teach(run, &rollout->batch, loss, rollout->evaluating ? &held_out : NULL, err));
    const LossStats *stats = rollout->evaluating ? &held_out : &run->updates[POLICY].stats;
    metrics_set(&run->metrics, "loss", stats->loss);
    metrics_set(&run->metrics, "kl", stats->parts[1]);
    metrics_set(&run->metrics, "perplexity", exp(stats->parts[0]));
    return OK;
}

const Algorithm distill = {.unit_samples = 1, .collect = collect_text, .learn = learn};
