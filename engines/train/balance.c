#include "engines/train/balance.h"

#include "engines/models/routing.h"

typedef struct {
    Balance balance;
    const Work *work;
    MicroBatches *micro;
    double coef, loss;
} Balancing;

void balance_plan(const Model *model, Pass *pass, int rows)
{
    if (!model->shape.experts.count)
        return;
    /* The rows' uses, and the head's rows, which are then picked after the last block. */
    pass_lasting(pass, tensor_shape(I32, rows, 1));
    pass_var(pass, rows / model->mesh->sequence.size, model->shape.width);
}

static void add_other_ranks(double *tally, size_t count, const Group *all)
{
    double *parts = group_collect(all, tally, count * sizeof *tally);
    for (size_t i = 0; i < count; i++) {
        tally[i] = 0;
        for (size_t rank = 0; rank < (size_t)all->size; rank++)
            tally[i] += parts[rank * count + i];
    }
    free(parts);
}

static void settle(Balancing *b)
{
    Balance *balance = &b->balance;
    const Model *model = b->micro->model;
    ExpertShape shape = model->shape.experts;
    add_other_ranks(balance->tally, 2 * (size_t)shape.count, &model->mesh->all);
    const double *chosen = balance->tally, *probability = chosen + shape.count;
    double rows = 0;
    for (int e = 0; e < shape.count; e++)
        rows += chosen[e] / shape.chosen;
    balance->slopes = NEW(float, shape.count);
    for (int e = 0; e < shape.count && rows > 0; e++) {
        double slope = shape.count * chosen[e] / (rows * rows);
        b->loss += slope * probability[e];
        balance->slopes[e] = (float)(slope * b->coef * model->loss_scale);
    }
}

static void watch(Balancing *b, Pass *pass, int micro_batch)
{
    micro_batches_pack(b->micro, micro_batch);
    const Tokens *uses = &b->micro->packed.uses;
    Share own = group_share(&pass->mesh->context, uses->n);
    pass->balance = &b->balance;
    pass->row_uses = pass_upload(pass, tensor_shape(I32, own.count, 1), uses->ids + own.first);
}

static Var *count_stage(void *balancing, Pass *pass, int stage, int micro_batch, Var *x)
{
    Balancing *b = balancing;
    double useful_flops = pass->flops;
    watch(b, pass, micro_batch);
    x = model_forward(pass, b->micro->model, &b->micro->packed, NULL, stage, x);
    pass->flops = useful_flops;
    return x;
}

static Var *train_stage(void *balancing, Pass *pass, int stage, int micro_batch, Var *x)
{
    Balancing *b = balancing;
    watch(b, pass, micro_batch);
    x = b->work->forward(b->work->context, pass, stage, micro_batch, x);
    if (!b->balance.slopes)
        settle(b);
    return x;
}

static int rows_in(void *balancing, int micro_batch)
{
    const Work *work = ((const Balancing *)balancing)->work;
    return work->rows(work->context, micro_batch);
}

double balance_run(Stages *stages, const Work *work, MicroBatches *micro, double coef)
{
    const Model *model = micro->model;
    if (!model->shape.experts.count || !coef || !work->backward) {
        stages_run(stages, work);
        return 0;
    }
    Balancing b = {{NEW(double, 2 * (size_t)model->shape.experts.count)}, work, micro, coef};
    /* The first backward pass needs the choices of all rows, so a forward pass counts them first,
     * unless that one follows all rows anyway. Counts are never taken under dropout. */
    const Mesh *mesh = model->mesh;
    if (mesh->all.size > 1 || work->micro_batches > 1 || model_has_dropout(model)) {
        stages_run(stages, &(Work){count_stage, rows_in, &b, work->micro_batches});
        settle(&b);
    }
    stages_run(stages, &(Work){train_stage, rows_in, &b, work->micro_batches, true});
    free(b.balance.tally);
    free(b.balance.slopes);
    return mesh_leads(mesh) ? b.loss : 0;
}
