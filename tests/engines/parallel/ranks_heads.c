/* Distillation, masked tokens and labels give the results of one rank on every layout.
 * Ranks: 2 4 */
#include "engines/models/heads.h"
#include "engines/train/state.h"
#include "tests/engines/parallel/sharded.h"

/* Sums in another order, as in ranks_layouts.c. */
static const double ROUNDING = 1e-5;

/* Data, tensor, pipeline, context, virtual stages, ZeRO. */
static const Parallel LAYOUTS[] = {
    {2, 1, 1, 1, 1, 3}, {1, 2, 1, 1, 1, 0}, {1, 1, 2, 1, 1, 0},
    {1, 1, 1, 2, 1, 0}, {1, 2, 1, 2, 1, 0}, {2, 1, 2, 1, 1, 1},
};

/* With a runner for these lessons. */
static Trainer begin_with(Device *device, const Mesh *mesh, Recipe recipe, Lessons lessons)
{
    Error err;
    Trainer t = sharded_begin(device, mesh, recipe);
    runner_destroy(t.runner);
    RunnerLimits limits = {mesh->all.size > 1 ? 20 : 1000, 20, 1, recipe.trains,
                           .lessons = lessons};
    assert_ok(runner_create(&t.runner, t.model, limits, &err));
    return t;
}

/* Adam's first moment is the gradient, scaled. Ends both trainers. */
static void assert_same_update(Trainer pair[2], const Batch *batch, Loss loss, const char *what)
{
    Error err;
    LossStats stats[2] = {0};
    Model moments[2];
    for (int i = 0; i < 2; i++) {
        assert_ok(runner_loss(pair[i].runner, batch, &loss, true, 0, &stats[i], &err));
        take_step(pair[i].optimizer, 0.01);
        moments[i] = model_with_values(pair[i].model, optimizer_state(pair[i].optimizer)->mean);
    }
    assert_true(stats[1].loss > 0);
    assert_near(stats[0].loss, stats[1].loss, ROUNDING * fmax(1, stats[1].loss));
    for (int part = 0; part < 2; part++)
        assert_near(stats[0].parts[part], stats[1].parts[part], ROUNDING * fmax(1, stats[1].loss));
    assert_near(stats[0].accuracy, stats[1].accuracy, 1e-12);
    assert_near(stats[0].order_accuracy, stats[1].order_accuracy, 1e-12);
    assert_models_near(moments[0], moments[1], ROUNDING, what);
    sharded_end(&pair[0]);
    sharded_end(&pair[1]);
}

static Batch taught_batch(Device *device, const Mesh *mesh, uint64_t seed, const Loss *loss)
{
    Error err;
    Recipe recipe = {{"qwen3", false, VOCABULARY + 1, 2}, USE_AS_LANGUAGE_MODEL};
    Trainer teacher = begin_with(device, mesh, recipe, (Lessons){TEACHES, loss->teaching.top_k});
    Batch batch = random_pairs(seed, 3, 20);
    for (Sample *s = batch.samples; s < batch.samples + batch.n; s++)
        for (int t = 1; t < s->reply.n; t += 3)
            s->columns[UNTRAINED].at[t] = 1;
    assert_ok(runner_teach(teacher.runner, &batch, loss->teaching, loss->temperature, &err));
    sharded_end(&teacher);
    return batch;
}

static void assert_same_lesson(const Sample *a, const Sample *b)
{
    assert_true(a->teacher_probs.n > 0 && a->teacher_probs.n == b->teacher_probs.n);
    assert_true(tokens_equal(&a->teacher_ids, &b->teacher_ids));
    for (int i = 0; i < a->teacher_probs.n; i++)
        assert_near(a->teacher_probs.at[i], b->teacher_probs.at[i], ROUNDING);
    for (int t = 0; t < a->reply.n; t++)
        assert_near(a->columns[ENTROPY].at[t], b->columns[ENTROPY].at[t], ROUNDING);
}

/* In the second case, the last of two tensor ranks has no token that the teacher knows. */
static void check_distilling(Device *device, const Mesh *mesh, uint64_t seed)
{
    const int cases[][2] = {{VOCABULARY + 1, 0}, {3 * VOCABULARY, 0}, {VOCABULARY + 3, 5}};
    for (size_t k = 0; k < LENGTH(cases); k++) {
        Loss loss = {LOSS_DISTILL, 20, 0.5, .teaching = {VOCABULARY + (k != 2), cases[k][1]},
                     .soft_weight = 0.7};
        Batch found = taught_batch(device, mesh, seed + k, &loss);
        Batch wanted = taught_batch(device, &MESH_ALONE, seed + k, &loss);
        for (int i = 0; i < found.n; i++)
            assert_same_lesson(&found.samples[i], &wanted.samples[i]);
        Recipe recipe = {{DECODERS[k], k % 2, cases[k][0], 2}, USE_AS_LANGUAGE_MODEL, true};
        Lessons lessons = {IS_TAUGHT, loss.teaching.top_k};
        Trainer pair[] = {begin_with(device, mesh, recipe, lessons),
                          begin_with(device, &MESH_ALONE, recipe, lessons)};
        assert_same_update(pair, &found, loss, "distilling");
        batch_free(&found);
        batch_free(&wanted);
    }
}

static void teacher_and_student_give_the_results_of_one_rank(void **state UNUSED)
{
    on_layouts(LAYOUTS, LENGTH(LAYOUTS), check_distilling);
}

static Batch labelled_batch(uint64_t seed, int n_targets, int highest)
{
    Batch batch = {0};
    for (uint64_t i = 0; i < 5; i++) {
        Sample *s = add_sample(&batch, seed + i, between(seed, i, 2, 20), 0);
        s->second_segment = s->prompt.n / 2;
        s->targets = (Floats){NEW(float, n_targets), n_targets};
        for (int j = 0; j < n_targets; j++)
            s->targets.at[j] = (float)between(seed + i, 100 + (uint64_t)j, 0, highest);
    }
    return batch;
}

static void check_labels(Device *device, const Mesh *mesh, uint64_t seed)
{
    for (LossKind kind = LOSS_CLASS; kind <= LOSS_REGRESSION; kind++) {
        Recipe recipe = {{"bert", false, VOCABULARY + 1, 2}, USE_AS_CLASSIFIER, true};
        Trainer pair[] = {sharded_begin(device, mesh, recipe),
                          sharded_begin(device, &MESH_ALONE, recipe)};
        Batch batch = labelled_batch(seed + kind, kind == LOSS_CLASS ? 1 : 3,
                                     kind == LOSS_MULTI_LABEL ? 1 : 2);
        assert_same_update(pair, &batch, (Loss){kind, batch.n}, "labels");
        batch_free(&batch);
    }
}

static void classifiers_give_the_results_of_one_rank(void **state UNUSED)
{
    on_layouts(LAYOUTS, LENGTH(LAYOUTS), check_labels);
}

static Trainer masked_begin(Device *device, const Mesh *mesh)
{
    Error err;
    Trainer t = {device};
    const char *folder = shape_folder((Shape){"bert", true, VOCABULARY + 1, 2});
    assert_ok(model_create_for_task(&t.model, device, mesh, folder, USE_AS_MASKED_MODEL,
                                    &(Task){.orders_sentences = true}, &err));
    assert_ok(model_allocate_trainable(t.model, &err));
    fill_at_random(t.model);
    assert_ok(
        optimizer_create(&t.optimizer, t.model, (OptimizerSettings){true, 0.9, 0.95, 0.1}, &err));
    RunnerLimits limits = {mesh->all.size > 1 ? 20 : 1000, 20, 1, true};
    assert_ok(runner_create(&t.runner, t.model, limits, &err));
    return t;
}

/* The first sample is as long as may be and all masked, so it has more outputs than rows. */
static void check_masked(Device *device, const Mesh *mesh, uint64_t seed)
{
    Batch batch = labelled_batch(seed, 1, 1);
    while (batch.samples->prompt.n < 20)
        tokens_push(&batch.samples->prompt, 3);
    for (Sample *s = batch.samples; s < batch.samples + batch.n; s++)
        for (int at = 0; at < s->prompt.n; at += 1 + (int)s->id) {
            tokens_push(&s->places, at);
            tokens_push(&s->reply, between(seed + 1, (uint64_t)at, 0, VOCABULARY));
        }
    Loss loss = {LOSS_MASKED, (double)batch_reply_tokens(&batch), .sample_weight = 1.0 / batch.n};
    Trainer pair[] = {masked_begin(device, mesh), masked_begin(device, &MESH_ALONE)};
    assert_same_update(pair, &batch, loss, "masked tokens");
    batch_free(&batch);
}

static void masked_models_give_the_results_of_one_rank(void **state UNUSED)
{
    on_layouts(LAYOUTS, LENGTH(LAYOUTS), check_masked);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(teacher_and_student_give_the_results_of_one_rank),
        SCRATCH_TEST(classifiers_give_the_results_of_one_rank),
        SCRATCH_TEST(masked_models_give_the_results_of_one_rank),
    };
    ranks_start(argc, argv);
    return ranks_end(cmocka_run_group_tests(tests, NULL, NULL));
}
