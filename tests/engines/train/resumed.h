/* Trainers that are saved and restored, on any device. */
#pragma once

#include "engines/models/lora.h"
#include "engines/store/listing.h"
#include "engines/train/state.h"
#include "tests/engines/rig.h"

enum { SHORT = 8 };

static const OptimizerSettings ADAM = {true, 0.9, 0.95, 1e-8, 0.1, 1, .ema = 0.5}, SGD = {0};

typedef struct {
    const char *family;
    OptimizerSettings optimizer;
    LoraSettings lora;
    bool is_critic;
} Setup;

static inline Path at(const char *name)
{
    return path_join(scratch.text, name);
}

/* Its sizes fill no panel. Takes over the device. */
static inline Trainer setup_begin(Device *device, const Setup *setup)
{
    Error err;
    Trainer t = {device};
    ModelUse use = setup->is_critic ? USE_AS_CRITIC : USE_AS_LANGUAGE_MODEL;
    assert_ok(model_create(&t.model, device, family_folder(setup->family, 1, 20, 36), use, &err));
    if (setup->lora.rank)
        assert_ok(lora_attach(t.model, &setup->lora, &err));
    assert_ok(model_allocate_base(t.model, &err));
    assert_ok(model_allocate_trainable(t.model, &err));
    assert_ok(optimizer_create(&t.optimizer, t.model, setup->optimizer, &err));
    RunnerLimits limits = {2 * SHORT, SHORT, 2, .trains = true};
    assert_ok(runner_create(&t.runner, t.model, limits, &err));
    if (setup->lora.rank)
        weights_randomize(t.model, 1);
    return t;
}

static inline Trainer fresh(Device *device, const Setup *setup)
{
    Error err;
    Trainer t = setup_begin(device, setup);
    if (setup->lora.rank)
        assert_ok(lora_fill(t.model, 1, &err));
    else
        weights_randomize(t.model, 1);
    optimizer_start_average(t.optimizer);
    return t;
}

static inline Trainer restored(Device *device, const Setup *setup, const char *name)
{
    Error err;
    Trainer t = setup_begin(device, setup);
    assert_ok(state_restore(t.model, t.optimizer, at(name).text, &err));
    return t;
}

/* Returns the last loss. */
static inline double train(Trainer *t, int first_step, int end_step)
{
    double loss = 0;
    for (int step = first_step; step < end_step; step++) {
        Batch batch = random_pairs((uint64_t)step, 1, SHORT);
        LossKind kind = t->model->shape.labels ? LOSS_VALUE : LOSS_WEIGHTED;
        loss = loss_of(t, &batch, loss_of_kind(kind), true);
        take_step(t->optimizer, 0.01);
        optimizer_update_average(t->optimizer);
        batch_free(&batch);
    }
    return loss;
}

static inline Status try_save(const Trainer *t, const char *name, Error *err)
{
    ModelOrigin origin = {scratch.text, scratch.text, .is_random = true, .seed = 1};
    return state_save(t->model, t->optimizer, &origin, at(name).text, err);
}

static inline void save(const Trainer *t, const char *name)
{
    Error err;
    assert_ok(try_save(t, name, &err));
}

static inline bool same_file(const char *folder, const char *other, const char *name)
{
    Error err;
    Text a, b;
    assert_ok(file_read(path_join(at(folder).text, name).text, 1 << 20, &a, &err));
    assert_ok(file_read(path_join(at(other).text, name).text, 1 << 20, &b, &err));
    bool same = a.length == b.length && memcmp(a.data, b.data, a.length) == 0;
    text_free(&a);
    text_free(&b);
    return same;
}

static inline void assert_same_files(const char *folder, const char *other)
{
    Error err;
    StringList names = {0};
    assert_ok(folder_list(at(folder).text, &names, &err));
    assert_true(names.n >= 2);
    for (int i = 0; i < names.n; i++)
        if (!same_file(folder, other, names.items[i]))
            fail_msg("%s differs between %s and %s", names.items[i], folder, other);
    string_list_free(&names);
}

/* The padding counts too: it is part of the gradient's norm and of a published checksum. */
static inline void assert_same_state(const Trainer *a, const Trainer *b)
{
    const OptimizerState *x = optimizer_state(a->optimizer), *y = optimizer_state(b->optimizer);
    Tensor pairs[][2] = {{a->model->weights, b->model->weights},
                         {a->model->master, b->model->master},
                         {x->mean, y->mean},
                         {x->variance, y->variance},
                         {x->average, y->average}};
    for (size_t i = 0; i < LENGTH(pairs); i++)
        if (pairs[i][0].size)
            assert_int_equal(checksum_of(a->device, pairs[i][0]),
                             checksum_of(b->device, pairs[i][1]));
    assert_int_equal(x->steps, y->steps);
    assert_int_equal(x->steps_at_scale, y->steps_at_scale);
    assert_true(a->model->loss_scale == b->model->loss_scale);
}

/* Leaves its states in "middle" and "end". Takes over both the trainer and the device. */
static inline void check_continues(Trainer unbroken, Device *device, const Setup *setup, int steps)
{
    save(&unbroken, "middle");
    Trainer resumed = restored(device, setup, "middle");
    assert_same_state(&unbroken, &resumed);
    assert_true(train(&unbroken, 10, 10 + steps) == train(&resumed, 10, 10 + steps));
    assert_same_state(&unbroken, &resumed);
    save(&resumed, "end");
    assert_false(same_file("middle", "end",
                           setup->lora.rank ? "adapter_model.safetensors" : "model.safetensors"));
    trainer_end(&unbroken);
    trainer_end(&resumed);
}
