/* Every layout gives the results of one rank.
 * Ranks: 2 3 4 8 */
#include "engines/generate/generator.h"
#include "engines/models/weights/reshard.h"
#include "engines/train/state.h"
#include "tests/engines/parallel/sharded.h"

/* Sums in another order, over up to nine blocks: about a hundred roundings of fp32. */
static const double ROUNDING = 1e-5;

/* Data, tensor, pipeline, context, virtual stages, ZeRO. */
static const Parallel LAYOUTS[] = {
    {2, 1, 1, 1, 1, 0}, {2, 1, 1, 1, 1, 1}, {2, 1, 1, 1, 1, 2}, {2, 1, 1, 1, 1, 3},
    {1, 2, 1, 1, 1, 0}, {1, 1, 2, 1, 1, 0}, {1, 1, 2, 1, 3, 0}, {1, 1, 1, 2, 1, 0},
    {3, 1, 1, 1, 1, 3}, {1, 3, 1, 1, 1, 0}, {4, 1, 1, 1, 1, 0}, {4, 1, 1, 1, 1, 1},
    {4, 1, 1, 1, 1, 3}, {1, 4, 1, 1, 1, 0}, {1, 1, 4, 1, 1, 0}, {1, 1, 4, 1, 2, 0},
    {1, 1, 1, 4, 1, 2}, {2, 2, 2, 1, 1, 0}, {2, 2, 1, 2, 1, 3}, {1, 2, 2, 2, 2, 1},
};

/* The first four are those of SFT, DPO and PPO. */
static const LossKind KINDS[] = {LOSS_LIKELIHOOD, LOSS_PREFERENCE, LOSS_CLIPPED,
                                 LOSS_VALUE,      LOSS_RANKING,    LOSS_SEQUENCE_CLIPPED};

static Recipe recipe_for(const Mesh *mesh, uint64_t seed, ModelUse use)
{
    int stages = mesh->layout.pipeline * mesh->layout.virtual_stages;
    Shape shape = {DECODERS[seed % LENGTH(DECODERS)], between(seed, 1, 0, 1), VOCABULARY + 1,
                   MAX(3, stages + 1)};
    return (Recipe){shape,
                    use,
                    true,
                    between(seed, 2, 0, 2) == 0,
                    between(seed, 3, 0, 1),
                    between(seed, 4, 0, 3) == 0};
}

static void assert_same_loss(Trainer pair[2], const Batch *batch, LossKind kind)
{
    Error err;
    Loss loss = {kind, 20, 0.8, .clip_low = 0.9, .clip_high = 5, .entropy_coef = 0.1, .beta = 0.1};
    LossStats stats[2] = {0};
    for (int i = 0; i < 2; i++)
        assert_ok(runner_loss(pair[i].runner, batch, &loss, true, 0, &stats[i], &err));
    assert_near(stats[0].loss, stats[1].loss, ROUNDING * fmax(1, fabs(stats[1].loss)));
    assert_near(stats[0].gap, stats[1].gap, ROUNDING * stats[1].gap);
    assert_near(stats[0].gap_tokens, stats[1].gap_tokens, 0);
}

static void assert_same_state(Trainer pair[2], double tolerance, const char *what)
{
    const OptimizerState *a = optimizer_state(pair[0].optimizer);
    const OptimizerState *b = optimizer_state(pair[1].optimizer);
    Tensor mirrors[][2] = {
        {a->mean, b->mean}, {a->variance, b->variance}, {a->average, b->average}};
    assert_models_near(*pair[0].model, *pair[1].model, tolerance, what);
    for (size_t i = 0; i < LENGTH(mirrors); i++)
        assert_models_near(model_with_values(pair[0].model, mirrors[i][0]),
                           model_with_values(pair[1].model, mirrors[i][1]), tolerance, what);
}

static void assert_same_step(Trainer pair[2])
{
    double found = take_step(pair[0].optimizer, 0.01);
    double wanted = take_step(pair[1].optimizer, 0.01);
    assert_near(found, wanted, ROUNDING * wanted);
    for (int i = 0; i < 2; i++)
        optimizer_update_average(pair[i].optimizer);
}

/* Adam's first moment is a sum of the gradients. One pair leaves most data ranks without rows. */
static void check_training(Device *device, const Mesh *mesh, uint64_t layout)
{
    for (size_t k = 0; k < (ranks.size == 2 ? LENGTH(KINDS) : 4); k++) {
        uint64_t seed = 7 * layout + k;
        Recipe recipe = recipe_for(mesh, seed, use_for(KINDS[k]));
        Trainer pair[] = {sharded_begin(device, mesh, recipe),
                          sharded_begin(device, &MESH_ALONE, recipe)};
        Batch uneven = random_pairs(seed, 5, 20), few = random_pairs(seed + 1, 1, 6);
        assert_same_loss(pair, &uneven, KINDS[k]);
        assert_same_loss(pair, &few, KINDS[k]);
        assert_same_step(pair);
        few.n = loss_unit_samples(KINDS[k]);
        assert_same_loss(pair, &few, KINDS[k]);
        assert_same_step(pair);
        few.n = 2;
        char what[64];
        snprintf(what, sizeof what, "layout %d, loss %d", (int)layout, (int)k);
        if (k == layout % 4)
            assert_same_state(pair, ROUNDING, what);
        else
            assert_models_near(first_moments(&pair[0]), first_moments(&pair[1]), ROUNDING, what);
        batch_free(&uneven);
        batch_free(&few);
        sharded_end(&pair[0]);
        sharded_end(&pair[1]);
    }
}

static void losses_gradients_and_updates_are_those_of_one_rank(void **state UNUSED)
{
    on_layouts(LAYOUTS, LENGTH(LAYOUTS), check_training);
}

static void assert_same_scores(const Mesh *mesh, Trainer pair[2], Batch *batch)
{
    Error err;
    double tolerance = mesh->tensor.size == 1 ? 0 : ROUNDING;
    int labels = pair[0].model->shape.labels;
    float logits[2][10 * 3];
    for (int i = 0; i < 2; i++)
        assert_ok(labels > 1 ? runner_classify(pair[i].runner, batch, logits[i], &err)
                             : runner_score_tokens(pair[i].runner, batch, 0.7, VALUE + i, &err));
    for (int i = 0; i < batch->n * labels && labels > 1; i++)
        assert_near(logits[0][i], logits[1][i], tolerance);
    for (const Sample *s = batch->samples; s < batch->samples + batch->n && labels <= 1; s++)
        for (int t = 0; t < s->reply.n; t++)
            assert_near(s->columns[VALUE].at[t], s->columns[VALUE + 1].at[t], tolerance);
}

static void check_scoring(Device *device, const Mesh *mesh, uint64_t layout)
{
    static const ModelUse uses[] = {USE_AS_LANGUAGE_MODEL, USE_AS_CRITIC, USE_AS_CLASSIFIER};
    for (size_t u = 0; u < LENGTH(uses); u++) {
        Recipe recipe = recipe_for(mesh, layout + u, uses[u]);
        recipe.trains = false;
        if (uses[u] == USE_AS_CLASSIFIER)
            recipe.shape.family = layout % 2 ? "bert" : "roberta";
        Trainer pair[] = {sharded_begin(device, mesh, recipe),
                          sharded_begin(device, &MESH_ALONE, recipe)};
        Batch batch = random_pairs(layout, 5, MAX_LENGTH);
        assert_same_scores(mesh, pair, &batch);
        batch_free(&batch);
        sharded_end(&pair[0]);
        sharded_end(&pair[1]);
    }
}

static void scores_keep_their_bits_unless_tensors_are_split(void **state UNUSED)
{
    on_layouts(LAYOUTS, LENGTH(LAYOUTS), check_scoring);
}

/* Each rank has a scratch folder of its own, and this is rank 0's. */
static Path common_folder(const Mesh *mesh, const char *name)
{
    struct {
        _Alignas(int32_t) Path path;
    } own = {path_join(scratch.text, name)}, *all = group_collect(&mesh->all, &own, sizeof own);
    Path path = all->path;
    free(all);
    return path;
}

typedef struct {
    float **parts;
    size_t *reached;
} Parts;

static Status read_part(void *context, int rank, size_t first, size_t count, float *out,
                        Error *err UNUSED)
{
    Parts *p = context;
    assert_true(first >= p->reached[rank]);
    p->reached[rank] = first + count;
    memcpy(out, p->parts[rank] + first, count * sizeof *out);
    return OK;
}

static void reshard(const Model *from, const Model *to)
{
    Error err;
    const Group *all = &from->mesh->all;
    Parts p = {NEW(float *, all->size), NEW(size_t, all->size)};
    size_t total = 0;
    for (int rank = 0; rank < all->size; rank++) {
        size_t floats = reshard_part_floats(to, from->mesh->layout, rank);
        p.parts[rank] = NEW(float, floats);
        total += floats;
    }
    assert_int_equal(total, model_unfrozen_count(to));
    reshard_export(from, p.parts[all->rank]);
    for (int rank = 0; rank < all->size; rank++)
        group_merge(all, p.parts[rank],
                    reshard_part_floats(to, from->mesh->layout, rank) * sizeof(float));
    assert_ok(reshard_import(to, from->mesh->layout, read_part, &p, &err));
    for (int rank = 0; rank < all->size; rank++)
        free(p.parts[rank]);
    free(p.parts);
    free(p.reached);
}

/* The token table is larger than one piece of an import or export. */
static void check_moving(Device *device, const Mesh *mesh, uint64_t layout)
{
    Error err;
    Recipe recipe = recipe_for(mesh, layout, USE_AS_LANGUAGE_MODEL);
    recipe.shape.vocabulary = ranks.size > 2 || layout % 3 == 2 ? VOCABULARY + 1 : 14003;
    Mesh *other = join(device, mesh->tensor.size > 1 || ranks.size == 8
                                   ? (Parallel){ranks.size, 1, 1, 1, 1, 3}
                                   : (Parallel){1, ranks.size, 1, 1, 1, 0});
    Trainer pair[] = {sharded_begin(device, other, recipe), sharded_begin(device, mesh, recipe)};
    Batch batch = random_pairs(layout, 2, 8);
    loss_of(&pair[1], &batch, loss_of_kind(LOSS_LIKELIHOOD), true);
    take_step(pair[1].optimizer, 0.01);

    reshard(pair[1].model, pair[0].model);
    assert_models_near(*pair[0].model, *pair[1].model, 0, "resharded");
    fill_at_random(pair[0].model);
    Path folder = common_folder(mesh, "saved");
    ModelOrigin origin = {TINY_MODEL, TINY_MODEL};
    assert_ok(state_save(pair[1].model, pair[1].optimizer, &origin, folder.text, &err));
    assert_ok(state_restore(pair[0].model, pair[0].optimizer, folder.text, &err));
    assert_same_state(pair, 0, "restored");

    /* Only rank 0 meets this failure. */
    folder = common_folder(mesh, "config.json/saved");
    assert_int_equal(state_save(pair[1].model, pair[1].optimizer, &origin, folder.text, &err),
                     FAILED);
    assert_non_null(strstr(err.message, "config.json"));
    batch_free(&batch);
    sharded_end(&pair[0]);
    sharded_end(&pair[1]);
    mesh_destroy(other);
}

static void weights_and_checkpoints_move_between_layouts_bit_for_bit(void **state UNUSED)
{
    on_layouts(LAYOUTS, LENGTH(LAYOUTS), check_moving);
}

static uint64_t state_checksum(const Trainer *t)
{
    const OptimizerState *state = optimizer_state(t->optimizer);
    uint64_t sum = checksum_of(t->device, t->model->weights);
    sum = random_bits(sum, checksum_of(t->device, state->mean));
    return random_bits(sum, checksum_of(t->device, state->variance));
}

static void check_overflow(Device *device, const Mesh *mesh, uint64_t layout)
{
    Recipe recipe = recipe_for(mesh, layout, USE_AS_LANGUAGE_MODEL);
    Trainer t = sharded_begin(device, mesh, recipe);
    Batch batch = random_pairs(layout, 4, 8);
    batch.samples[batch.n - 1].columns[ADVANTAGE].at[0] = NAN;
    for (int steps = 1; steps <= 2; steps++) { /* The second time, the moments are not zero. */
        uint64_t before = state_checksum(&t);
        loss_of(&t, &batch, loss_of_kind(LOSS_WEIGHTED), true);
        assert_true(isnan(take_step(t.optimizer, 0.01)));
        assert_int_equal(state_checksum(&t), before);
        loss_of(&t, &batch, loss_of_kind(LOSS_LIKELIHOOD), true);
        assert_true(take_step(t.optimizer, 0.01) > 0);
        assert_int_equal(optimizer_state(t.optimizer)->steps, steps);
    }
    batch_free(&batch);
    sharded_end(&t);
}

static void a_nan_on_one_rank_makes_all_skip_the_step(void **state UNUSED)
{
    on_layouts(LAYOUTS, LENGTH(LAYOUTS), check_overflow);
}

static Batch generate(const Model *model, const Tokenizer *tokenizer, uint64_t seed)
{
    Error err;
    Generator *generator;
    Batch batch = random_prompts(seed, 4, 4, 20);
    Sampling sampling = {
        .max_new_tokens = 6, .min_new_tokens = 2, .temperature = 0.7, .top_p = 0.9};
    assert_ok(
        generator_create(&generator, model, tokenizer, (GeneratorLimits){5, MAX_LENGTH, 16}, &err));
    assert_ok(generator_run(generator, &batch, &sampling, &err));
    generator_destroy(generator);
    return batch;
}

static void check_generating(Device *device, const Mesh *mesh, uint64_t layout)
{
    Error err;
    Tokenizer *tokenizer;
    assert_ok(tokenizer_load(&tokenizer, TINY_MODEL, &err));
    for (uint64_t seed = layout; seed < layout + 4 && mesh->tensor.size == ranks.size; seed++) {
        Recipe recipe = recipe_for(mesh, seed, USE_AS_LANGUAGE_MODEL);
        Trainer split = sharded_begin(device, mesh, recipe);
        Trainer whole = sharded_begin(device, &MESH_ALONE, recipe);
        Batch found = generate(split.model, tokenizer, seed);
        Batch wanted = generate(whole.model, tokenizer, seed);
        assert_ok(runner_score_tokens(split.runner, &found, 0.7, OLD_LOGPROB, &err));
        for (int i = 0; i < found.n; i++) {
            const Sample *a = &found.samples[i], *b = &wanted.samples[i];
            assert_true(tokens_equal(&a->reply, &b->reply));
            for (int t = 0; t < a->reply.n; t++) {
                float logprob = a->columns[SAMPLER_LOGPROB].at[t];
                assert_near(logprob, b->columns[SAMPLER_LOGPROB].at[t], ROUNDING);
                assert_near(a->columns[ENTROPY].at[t], b->columns[ENTROPY].at[t], ROUNDING);
                assert_true(a->greedy || logprob == a->columns[OLD_LOGPROB].at[t]);
            }
        }
        batch_free(&found);
        batch_free(&wanted);
        sharded_end(&split);
        sharded_end(&whole);
    }
    tokenizer_destroy(tokenizer);
}

static void a_split_generator_draws_the_same_replies_with_no_gap(void **state UNUSED)
{
    on_layouts(LAYOUTS, LENGTH(LAYOUTS), check_generating);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(losses_gradients_and_updates_are_those_of_one_rank),
        SCRATCH_TEST(scores_keep_their_bits_unless_tensors_are_split),
        SCRATCH_TEST(weights_and_checkpoints_move_between_layouts_bit_for_bit),
        SCRATCH_TEST(a_nan_on_one_rank_makes_all_skip_the_step),
        SCRATCH_TEST(a_split_generator_draws_the_same_replies_with_no_gap),
    };
    ranks_start(argc, argv);
    return ranks_end(cmocka_run_group_tests(tests, NULL, NULL));
}
