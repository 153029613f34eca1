/* Every rank of a policy and of a generator in one process, where none needs to talk. */
#include <stdlib.h>
#include <unistd.h>

#include "actors/roles/weight_parts.h"
#include "engines/models/weights.h"
#include "kernels/host.h"
#include "tests/engines/store/scratch.h"

/* Each part has many blocks, and no tensor is a whole number of them. */
static const char SHAPE[] =
    "{\"architectures\": [\"LlamaForCausalLM\"], \"model_type\": \"llama\", \"vocab_size\": 2003,"
    " \"hidden_size\": 192, \"intermediate_size\": 1001, \"num_hidden_layers\": 2,"
    " \"num_attention_heads\": 6, \"num_key_value_heads\": 6, \"max_position_embeddings\": 64}";
static const Parallel POLICY_LAYOUT = {
    .data = 1, .tensor = 2, .pipeline = 2, .context = 1, .virtual_stages = 1};
enum { POLICY_RANKS = 4 };

static Actor rank_of(Parallel layout, int rank, uint64_t seed)
{
    Error err;
    Actor actor = {.device = device_create(&portable_kernels, 1)};
    actor.config.policy.placement.parallel = POLICY_LAYOUT;
    actor.mesh = mesh_imagine(actor.device, layout, rank);
    assert_ok(model_create_sharded(&actor.model, actor.device, actor.mesh, scratch.text,
                                   USE_AS_LANGUAGE_MODEL, &err));
    assert_ok(model_allocate(actor.model, &err));
    if (seed)
        weights_randomize(actor.model, seed);
    return actor;
}

static Actor generator_rank(int tensor, int rank, uint64_t seed)
{
    Parallel layout = PARALLEL_ALONE;
    layout.tensor = tensor;
    return rank_of(layout, rank, seed);
}

typedef struct {
    SharedMemory memories[POLICY_RANKS];
    PublishedWeights weights;
} Version;

static WeightPart fill(SharedMemory *memory, int rank, uint64_t seed)
{
    Error err;
    Actor policy = rank_of(POLICY_LAYOUT, rank, seed);
    if (!memory->data)
        assert_ok(host_share(NULL, memory, parts_bytes(&policy, rank), &err));
    WeightPart part = {host_mark(), getpid(), memory->handle, (int64_t)memory->bytes,
                       parts_fill(&policy, memory->data)};
    actor_release(&policy);
    return part;
}

static Version publish(uint64_t seed)
{
    Version v = {0};
    put_text("config.json", SHAPE);
    for (int rank = 0; rank < POLICY_RANKS; rank++) {
        WeightPart part = fill(&v.memories[rank], rank, seed);
        text_append(&v.weights.parts, (const char *)&part, sizeof part);
    }
    return v;
}

static void withdraw(Version *v)
{
    for (int rank = 0; rank < POLICY_RANKS; rank++)
        host_detach(NULL, &v->memories[rank]);
    published_free(&v->weights);
}

static void assert_takes(const Version *v, int tensor, int rank, uint64_t seed)
{
    Error err;
    Actor taken = generator_rank(tensor, rank, 0), drawn = generator_rank(tensor, rank, seed);
    assert_ok(parts_take(&taken, &v->weights, 0, &err));
    assert_memory_equal(taken.model->weights.data, drawn.model->weights.data,
                        tensor_bytes(drawn.model->weights));
    actor_release(&taken);
    actor_release(&drawn);
}

static void assert_cannot_take(const Version *v, int tensor, int rank, const char *reason)
{
    Error err;
    Actor generator = generator_rank(tensor, rank, 0);
    assert_int_equal(parts_take(&generator, &v->weights, 0, &err), FAILED);
    if (!strstr(err.message, reason))
        fail_msg("\"%s\" lacks \"%s\"", err.message, reason);
    actor_release(&generator);
}

static void any_layout_gets_its_own_share(void **state UNUSED)
{
    Version v = publish(7);
    assert_takes(&v, 1, 0, 7);
    for (int rank = 0; rank < 3; rank++)
        assert_takes(&v, 3, rank, 7);
    withdraw(&v);
}

static void what_is_read_is_checked_and_no_more_is_read(void **state UNUSED)
{
    Version v = publish(7);
    ((char *)v.memories[3].data)[v.memories[3].bytes / 2] ^= 1;
    assert_cannot_take(&v, 2, 1, "rank 3 fail their checksum");
    assert_takes(&v, 2, 0, 7);

    fill(&v.memories[2], 2, 8);
    assert_cannot_take(&v, 2, 0, "rank 2 fail their checksum");
    host_detach(NULL, &v.memories[2]);
    assert_cannot_take(&v, 2, 0, "cannot read");
    v.weights.parts.length = sizeof(WeightPart);
    assert_cannot_take(&v, 2, 0, "not of this model");
    withdraw(&v);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(any_layout_gets_its_own_share),
        SCRATCH_TEST(what_is_read_is_checked_and_no_more_is_read),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
