/* A model with experts gives the results of one rank in every layout, whatever its routing.
 * Ranks: 2 4 */
#include "engines/models/weights/reshard.h"
#include "tests/engines/parallel/sharded.h"

static const double ROUNDING = 1e-5; /* Sums in another order, over three blocks. */

/* Data, tensor, pipeline, context, virtual stages, ZeRO, expert. */
static const Parallel LAYOUTS[] = {
    {1, 2, 1, 1, 1, 0, 1}, {1, 2, 1, 1, 1, 0, 2}, {2, 1, 1, 1, 1, 2, 1}, {1, 1, 2, 1, 1, 0, 1},
    {2, 1, 1, 1, 1, 0, 2}, {1, 1, 1, 2, 1, 1, 2}, {1, 4, 1, 1, 1, 0, 2}, {2, 2, 1, 1, 1, 3, 2},
    {4, 1, 1, 1, 1, 1, 2}, {2, 2, 1, 1, 1, 0, 4},
};

static Recipe recipe_for(uint64_t seed, ModelUse use)
{
    Shape shape = {"mixtral", false, VOCABULARY + 1, 3}; /* Two of eight experts. */
    return (Recipe){shape,
                    use,
                    true,
                    between(seed, 1, 0, 3) == 0,
                    between(seed, 2, 0, 1),
                    between(seed, 3, 0, 3) == 0};
}

static void assert_same_step(Trainer pair[2], const Batch *batch, LossKind kind, double coef)
{
    Error err;
    Loss loss = loss_of_kind(kind);
    loss.balance_coef = coef;
    LossStats stats[2] = {0};
    double norms[2];
    for (int i = 0; i < 2; i++) {
        for (int losses = coef ? 1 : 2; losses > 0; losses--)
            assert_ok(runner_loss(pair[i].runner, batch, &loss, true, 0, &stats[i], &err));
        norms[i] = take_step(pair[i].optimizer, 0.01);
    }
    assert_true((stats[1].balance > 0) == (coef > 0));
    assert_near(stats[0].balance, stats[1].balance, ROUNDING * stats[1].balance);
    assert_near(stats[0].loss, stats[1].loss, ROUNDING * fmax(1, fabs(stats[1].loss)));
    assert_near(norms[0], norms[1], ROUNDING * norms[1]);
    assert_models_near(first_moments(&pair[0]), first_moments(&pair[1]), ROUNDING, "moments");
}

/* The second batch has one row, so most experts get none, and some ranks no work. */
static void check_training(Device *device, const Mesh *mesh, uint64_t layout)
{
    static const LossKind kinds[] = {LOSS_LIKELIHOOD, LOSS_VALUE};
    for (size_t k = 0; k < LENGTH(kinds); k++) {
        Recipe recipe = recipe_for(3 * layout + k, use_for(kinds[k]));
        Trainer pair[] = {sharded_begin(device, mesh, recipe),
                          sharded_begin(device, &MESH_ALONE, recipe)};
        Batch uneven = random_pairs(layout, 3, 20), one = random_pairs(layout + 1, 1, 2);
        one.n = 1;
        assert_same_step(pair, &uneven, kinds[k], 0.7);
        assert_same_step(pair, &one, kinds[k], 0.7);
        assert_same_step(pair, &uneven, kinds[k], 0);
        assert_models_near(*pair[0].model, *pair[1].model, ROUNDING, "weights");
        one.n = 2;
        batch_free(&uneven);
        batch_free(&one);
        sharded_end(&pair[0]);
        sharded_end(&pair[1]);
    }
}

static void losses_and_gradients_are_those_of_one_rank(void **state UNUSED)
{
    on_layouts(LAYOUTS, LENGTH(LAYOUTS), check_training);
}

/* With routers of zeros every row goes to the first experts, and arenas assert if they run out. */
static void check_crowding(Device *device, const Mesh *mesh, uint64_t layout)
{
    for (int recomputes = 0; recomputes < 2; recomputes++) {
        Recipe recipe = recipe_for(layout, USE_AS_LANGUAGE_MODEL);
        recipe.recomputes = recomputes;
        Trainer t = sharded_begin(device, mesh, recipe);
        for (int block = 0; block < t.model->shape.blocks; block++) {
            const Param *router = param_of(t.model->blocks[block].experts.router.weight);
            float *zeros = NEW(float, tensor_info_count(segment_info(router, router->segments)));
            segment_write(t.model, router, router->segments, zeros);
            free(zeros);
        }
        model_round_master(t.model);
        Batch batch = {0};
        for (int i = 0; i < 2 * mesh->data.size; i++)
            add_sample(&batch, (uint64_t)i, 1, MAX_LENGTH - 1);
        Loss loss = loss_of_kind(LOSS_PREFERENCE);
        for (int balances = 0; balances < 2; balances++) {
            loss.balance_coef = balances;
            assert_true(isfinite(loss_of(&t, &batch, loss, true)));
        }
        batch_free(&batch);
        sharded_end(&t);
    }
}

static void the_plan_holds_the_worst_routing(void **state UNUSED)
{
    on_layouts(LAYOUTS, LENGTH(LAYOUTS), check_crowding);
}

static Status read_part(void *parts, int rank, size_t first, size_t count, float *out,
                        Error *err UNUSED)
{
    memcpy(out, ((float **)parts)[rank] + first, count * sizeof *out);
    return OK;
}

static void check_moving(Device *device, const Mesh *mesh, uint64_t layout)
{
    Error err;
    Recipe recipe = recipe_for(layout, USE_AS_LANGUAGE_MODEL);
    recipe.adapts = false;
    Mesh *other =
        join(device, (Parallel){ranks.size / 2, 2, 1, 1, 1, 0, layout % 2 ? 1 : ranks.size});
    Trainer from = sharded_begin(device, mesh, recipe), to = sharded_begin(device, other, recipe);
    weights_randomize(from.model, 2);
    float **parts = NEW(float *, ranks.size);
    for (int rank = 0; rank < ranks.size; rank++)
        parts[rank] = NEW(float, reshard_part_floats(to.model, mesh->layout, rank));
    reshard_export(from.model, parts[mesh->all.rank]);
    for (int rank = 0; rank < ranks.size; rank++)
        group_merge(&mesh->all, parts[rank],
                    reshard_part_floats(to.model, mesh->layout, rank) * sizeof(float));
    assert_ok(reshard_import(to.model, mesh->layout, read_part, (void *)parts, &err));
    assert_models_near(*to.model, *from.model, 0, "resharded");

    const Experts *experts = &to.model->blocks[0].experts;
    int held = 0, count = to.model->shape.experts.count;
    for (int e = 0; e < count; e++)
        held += experts->up[e]->value.size > 0;
    assert_int_equal(held, count / other->layout.expert);
    for (int rank = 0; rank < ranks.size; rank++)
        free(parts[rank]);
    free((void *)parts);
    sharded_end(&from);
    sharded_end(&to);
    mesh_destroy(other);
}

static void experts_move_between_layouts_bit_for_bit(void **state UNUSED)
{
    on_layouts(LAYOUTS, LENGTH(LAYOUTS), check_moving);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(losses_and_gradients_are_those_of_one_rank),
        SCRATCH_TEST(the_plan_holds_the_worst_routing),
        SCRATCH_TEST(experts_move_between_layouts_bit_for_bit),
    };
    ranks_start(argc, argv);
    return ranks_end(cmocka_run_group_tests(tests, NULL, NULL));
}
