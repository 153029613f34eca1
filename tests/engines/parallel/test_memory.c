/* What a rank keeps of weights, gradients and optimizer state, counted on a shape-only device. */
#include "kernels/gpus.h"
#include "tests/engines/rig.h"

static size_t largest_state(Parallel layout, DType dtype, bool tied, bool offloads)
{
    Error err;
    char *config = string_format(
        "{\"model_type\": \"llama\", \"vocab_size\": 1021, \"hidden_size\": 1024, "
        "\"intermediate_size\": 4096, \"num_hidden_layers\": 16, \"num_attention_heads\": 16, "
        "\"num_key_value_heads\": 8, \"tie_word_embeddings\": %s}",
        tied ? "true" : "false");
    put_text("config.json", config);
    free(config);
    Kernels kernels = dtype == F32 ? portable_kernels : cuda_shapes();
    size_t largest = 0;
    for (int rank = 0; rank < parallel_ranks(layout); rank++) {
        Device *device = device_create_shapes(&kernels, dtype);
        Mesh *mesh = mesh_imagine(device, layout, rank);
        Model *model;
        Optimizer *optimizer;
        assert_ok(model_create_sharded(&model, device, mesh, scratch.text, USE_AS_STORED, &err));
        assert_ok(model_allocate_trainable(model, &err));
        OptimizerSettings settings = {.adam = true, .on_host = offloads};
        assert_ok(optimizer_create(&optimizer, model, settings, &err));
        largest = MAX(largest, device->kept);
        optimizer_destroy(optimizer);
        model_destroy(model);
        mesh_destroy(mesh);
        device_destroy(device);
    }
    return largest;
}

/* The embeddings, 0.8% of this model, stay whole on the end stages of a pipeline. */
static void state_falls_as_one_over_the_ranks(void **state UNUSED)
{
    for (int variant = 0; variant < 4; variant++) {
        DType dtype = variant % 2 ? BF16 : F32;
        bool tied = variant / 2;
        double whole = (double)largest_state(PARALLEL_ALONE, dtype, tied, false);
        for (int n = 2; n <= 8; n *= 2) {
            Parallel layouts[] = {{n, 1, 1, 1, 1, 3}, {1, n, 1, 1, 1, 0}, {1, 1, n, 1, 1, 0}};
            for (size_t i = 0; i < LENGTH(layouts); i++)
                assert_near(n * (double)largest_state(layouts[i], dtype, tied, false) / whole, 1,
                            layouts[i].pipeline > 1 ? 0.03 : 0.002);
        }
    }
}

/* Rajbhandari et al. 2020, with gradients in fp32: 2 + 4 + 12 bytes a parameter. */
static void each_stage_of_zero_shards_one_more_part(void **state UNUSED)
{
    const double bytes[] = {18, 6 + 12.0 / 4, 2 + 16.0 / 4, 18.0 / 4};
    double parameters = (double)largest_state(PARALLEL_ALONE, BF16, false, false) / 18;
    for (int stage = 0; stage <= 3; stage++) {
        Parallel layout = {4, 1, 1, 1, 1, stage};
        assert_near(largest_state(layout, BF16, false, false) / parameters, bytes[stage], 0.001);
        assert_near(largest_state(layout, BF16, false, true) / parameters,
                    bytes[stage] - (stage ? 2 : 8), 0.001);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(state_falls_as_one_over_the_ranks),
        SCRATCH_TEST(each_stage_of_zero_shards_one_more_part),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
