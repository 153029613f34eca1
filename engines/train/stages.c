#include "engines/train/stages.h"

#include <stdlib.h>

#include "engines/models/gathering.h"
#include "engines/parallel/timetable.h"
#include "engines/train/gradients.h"

/* Holds what passes between two stages for one micro-batch. */
typedef struct {
    Tensor memory;
    Transfer transfer;
} Box;

/* Micro-batches take turns at these. */
typedef struct {
    Box *at;
    int n;
} Boxes;

typedef struct {
    Pass pass;
    Var *input, *output;
} Tape;

typedef struct {
    Tape *tapes;
    int n_tapes;
    Boxes inputs, gradients; /* From the stage before, and from the one after. */
} Stage;

struct Stages {
    const Model *model;
    Parallel layout;
    bool recomputes;
    Stage *stages; /* This rank's. */
    Boxes outgoing;
    int n_sent;
    bool in_last_pass; /* Of its stage. */
};

static bool is_last(const Stages *p, int stage)
{
    return stage == stage_count(p->layout) - 1;
}

static int stage_number(const Stages *p, int local)
{
    return local * p->layout.pipeline + p->model->mesh->pipeline.rank;
}

static Tensor crossing_shape(const Stages *p, const Work *work, int micro_batch)
{
    const Model *model = p->model;
    int rows = work->rows(work->context, micro_batch) / model->mesh->sequence.size;
    return tensor_shape(model->device->dtype, rows, model->shape.width);
}

static void begin_pass(const Stages *p, Pass *pass, bool recording)
{
    pass_begin(pass, recording);
    pass->recomputes = p->recomputes;
    pass->splits_rows = true;
}

typedef struct {
    const Stages *stages;
    const Work *worst;
    int stage;
} Trial;

static void worst_case(Pass *pass, void *context)
{
    const Trial *t = context;
    const Model *model = t->stages->model;
    Tensor crossing = crossing_shape(t->stages, t->worst, 0);
    for (int recording = 0; recording <= t->worst->backward; recording++) {
        begin_pass(t->stages, pass, recording);
        Var *x = t->stage ? pass_input(pass, crossing) : NULL;
        Var *y = t->worst->forward(t->worst->context, pass, t->stage, 0, x);
        if (recording && !is_last(t->stages, t->stage))
            *y = (Var){y->value, crossing, true, true};
        pass_backward(pass);
    }
    for (size_t i = 0; i < model->n_params; i++)
        model->params[i]->var.grad_written = false;
}

static Status reserve_boxes(Boxes *boxes, int n, Tensor shape, Device *device, Error *err)
{
    *boxes = (Boxes){NEW(Box, n), n};
    for (Box *box = boxes->at; box < boxes->at + n; box++) {
        box->memory = shape;
        TRY(device_allocate_scratch(device, &box->memory, err));
    }
    return OK;
}

static void release_boxes(Boxes *boxes, Device *device)
{
    for (int i = 0; i < boxes->n; i++)
        device_release(device, &boxes->at[i].memory);
    free(boxes->at);
}

/* An input stays in its box until this stage's backward, which precedes that of the stage before.
 */
static Status reserve_stage(Stages *p, int local, const Work *worst, PassSizes sizes, Error *err)
{
    Device *device = p->model->device;
    Stage *s = &p->stages[local];
    int stage = stage_number(p, local);
    s->n_tapes = worst->backward ? timetable_in_flight(p->layout, stage) : 1;
    s->tapes = NEW(Tape, s->n_tapes);
    for (Tape *tape = s->tapes; tape < s->tapes + s->n_tapes; tape++) {
        const Pass *first = tape == p->stages->tapes ? NULL : &p->stages->tapes->pass;
        TRY(pass_reserve(&tape->pass, device, p->model->mesh, sizes, first, err));
    }
    Tensor crossing = crossing_shape(p, worst, 0);
    int inputs = stage ? timetable_in_flight(p->layout, stage - 1) : 0;
    int gradients = worst->backward && !is_last(p, stage) ? s->n_tapes : 0;
    TRY(reserve_boxes(&s->inputs, inputs, crossing, device, err));
    return reserve_boxes(&s->gradients, gradients, crossing, device, err);
}

Status stages_create(Stages **out, const Model *model, const Work *worst, bool recomputes,
                     Error *err)
{
    Parallel layout = model->mesh->layout;
    Stages *p = *out = NEW(Stages, 1);
    *p = (Stages){model, layout, recomputes, NEW(Stage, layout.virtual_stages)};
    PassSizes *sizes = NEW(PassSizes, layout.virtual_stages);
    for (int local = 0; local < layout.virtual_stages; local++) {
        sizes[local] = pass_measure(model->device, model->mesh, worst_case,
                                    &(Trial){p, worst, stage_number(p, local)});
        for (int i = 0; i < SCRATCH_ARENAS; i++)
            sizes->scratch[i] = MAX(sizes->scratch[i], sizes[local].scratch[i]);
    }
    Status status = OK;
    for (int local = 0; local < layout.virtual_stages && status == OK; local++)
        status = reserve_stage(p, local, worst, sizes[local], err);
    free(sizes);
    TRY(status);
    return reserve_boxes(&p->outgoing, layout.pipeline > 1 ? 2 : 0, crossing_shape(p, worst, 0),
                         model->device, err);
}

void stages_destroy(Stages *p)
{
    if (!p)
        return;
    Device *device = p->model->device;
    for (int local = p->layout.virtual_stages - 1; local >= 0; local--) {
        Stage *s = &p->stages[local];
        for (int i = s->n_tapes - 1; i >= 0; i--)
            pass_release(&s->tapes[i].pass);
        release_boxes(&s->inputs, device);
        release_boxes(&s->gradients, device);
        free(s->tapes);
    }
    release_boxes(&p->outgoing, device);
    free(p->stages);
    free(p);
}

double stages_flops(const Stages *p)
{
    double flops = 0;
    for (const Stage *s = p->stages; s < p->stages + p->layout.virtual_stages; s++)
        for (int i = 0; i < s->n_tapes; i++)
            flops += s->tapes[i].pass.flops;
    return flops;
}

static void watch_edge(void *stages, int block, BlockEdge edge)
{
    const Stages *p = stages;
    if (edge != AFTER_BACKWARD)
        gathering_block(p->model, block, edge == BEFORE_FORWARD ? block + 1 : block - 1);
    if (edge != BEFORE_FORWARD)
        gradients_at_edge(p->model->gradients, block, edge, p->in_last_pass);
}

/* The turn that takes a turn's result, if any does. */
static bool find_taker(const Stages *p, const Work *work, Turn turn, Turn *taker)
{
    *taker = turn;
    taker->stage += turn.backward ? -1 : 1;
    return turn.stage >= 0 && (work->backward || !turn.backward) && taker->stage >= 0 &&
           taker->stage < stage_count(p->layout);
}

static Box *inbox_of(const Stages *p, Turn turn)
{
    const Stage *s = &p->stages[turn.stage / p->layout.pipeline];
    const Boxes *boxes = turn.backward ? &s->gradients : &s->inputs;
    return &boxes->at[turn.micro_batch % boxes->n];
}

static Tensor content_of(const Stages *p, const Work *work, const Box *box, Turn turn)
{
    return tensor_place(crossing_shape(p, work, turn.micro_batch), box->memory.data, 0);
}

static Tensor receive(const Stages *p, const Work *work, Turn turn)
{
    const Box *box = inbox_of(p, turn);
    mesh_wait(p->model->mesh, box->transfer);
    return content_of(p, work, box, turn);
}

/* Returns what the next turn takes, which lies in scratch. */
static Tensor take_turn(Stages *p, const Work *work, Turn turn)
{
    Stage *s = &p->stages[turn.stage / p->layout.pipeline];
    Tape *tape = &s->tapes[turn.micro_batch % s->n_tapes];
    if (!turn.backward) {
        begin_pass(p, &tape->pass, work->backward);
        tape->pass.watcher = (EdgeWatcher){watch_edge, p};
        tape->input = turn.stage ? pass_input(&tape->pass, receive(p, work, turn)) : NULL;
        tape->output =
            work->forward(work->context, &tape->pass, turn.stage, turn.micro_batch, tape->input);
        return tape->output->value;
    }
    if (!is_last(p, turn.stage))
        *tape->output = (Var){tape->output->value, receive(p, work, turn), true, true};
    p->in_last_pass = turn.micro_batch == work->micro_batches - 1;
    pass_backward(&tape->pass);
    return tape->input ? tape->input->grad : (Tensor){0};
}

static void run_tick(Stages *p, const Work *work, const Turn *turns)
{
    const Group *ranks = &p->model->mesh->pipeline;
    Turn own = turns[ranks->rank], taker;
    Tensor result = {0};
    if (own.stage >= 0 && (work->backward || !own.backward))
        result = take_turn(p, work, own);

    Parcel parcels[3] = {0}; /* Its own, and one from each neighbour. */
    Box *boxes[3];
    int n = 0;
    if (find_taker(p, work, own, &taker)) {
        Box *box = boxes[n] = &p->outgoing.at[p->n_sent++ % p->outgoing.n];
        Tensor sent = tensor_place(result, box->memory.data, 0);
        mesh_wait(ranks->mesh, box->transfer);
        LAUNCH(p->model->device, copy, sent, result);
        parcels[n++] = (Parcel){sent, taker.stage % ranks->size, true};
    }
    for (int rank = 0; rank < ranks->size; rank++) {
        if (!find_taker(p, work, turns[rank], &taker) || taker.stage % ranks->size != ranks->rank)
            continue;
        boxes[n] = inbox_of(p, taker);
        parcels[n] = (Parcel){content_of(p, work, boxes[n], taker), rank};
        n++;
    }
    Transfer transfer = group_exchange(ranks, parcels, n);
    for (int i = 0; i < n; i++)
        boxes[i]->transfer = transfer;
}

void stages_run(Stages *p, const Work *work)
{
    Timetable table = timetable_make(p->layout, work->micro_batches);
    p->n_sent = 0;
    gathering_begin(p->model);
    if (work->backward)
        gradients_begin(p->model->gradients);
    for (int tick = 0; tick < table.ticks; tick++)
        run_tick(p, work, table.turns + (size_t)tick * (size_t)p->layout.pipeline);
    if (work->backward)
        gradients_end(p->model->gradients);
    free(table.turns);
}
