/* The seats of sharded actors, and the traffic that is estimated for them. */
#include <stdlib.h>

#include "actors/placement/estimate.h"
#include "tests/actors/placement/planned.h"

/* Nothing divides its vocabulary, MLP width or blocks. Returns the override that names it. */
static char *uneven_model(void)
{
    static char word[sizeof scratch.text + 32];
    Text tokenizer;
    assert_ok(file_read("configs/tiny_model/tokenizer.json", 1 << 20, &tokenizer, &err));
    put_text("tokenizer.json", tokenizer.data);
    text_free(&tokenizer);
    put_text("config.json",
             "{\"model_type\": \"llama\", \"vocab_size\": 25, \"hidden_size\": 64, "
             "\"intermediate_size\": 193, \"num_hidden_layers\": 13, \"num_attention_heads\": 8, "
             "\"num_key_value_heads\": 4, \"max_position_embeddings\": 64, \"eos_token_id\": 0}");
    snprintf(word, sizeof word, "policy.model=%s", scratch.text);
    return word;
}

static void imagine(int nodes, int gpus)
{
    machine_imagine(&machine, gpus, 80000000000);
    machine.nodes = nodes;
}

static void assert_ranks_can_load(Role role, int replica)
{
    int tensor = plan_layout(&plan, role).tensor;
    for (int rank = 0; rank < plan_ranks(&plan, role); rank++) {
        Seat seat = plan_seat(&plan, role, replica, rank);
        size_t taken = bytes_taken(&seat, role, rank);
        if (seat.tensor_bytes < taken || seat.tensor_bytes > taken + taken / 8)
            fail_msg("%s, replica %d, rank %d: %zu bytes planned, %zu taken", role_name(role),
                     replica, rank, seat.tensor_bytes, taken);
        assert_int_equal(seat.base_use, BASE_OWN);
        assert_int_equal(seat.node, plan_seat(&plan, role, replica, rank - rank % tensor).node);
        Placement own = placement_of_rank(role_placement(&seat.config, role), rank);
        assert_true(seat.gpu < 0 || own.devices.first == card_at(seat.node, seat.gpu));
        for (int other = 0; other < rank && seat.gpu >= 0; other++)
            assert_int_not_equal(seat_card(&plan, role, replica * plan_ranks(&plan, role) + other),
                                 own.devices.first);
    }
}

static void every_rank_has_a_card_and_the_memory_that_it_takes(void **state UNUSED)
{
    for (int gpus = 0; gpus <= 6; gpus += 6) {
        imagine(3, gpus);
        assert_ok(
            PLAN(uneven_model(), "cluster.launcher=slurm", "critic.lora.rank=2",
                 "policy.parallel={tensor: 2, pipeline: 3, virtual_stages: 2, data: 2, zero: 1}",
                 "critic.parallel={context: 2, tensor: 2, data: 3, zero: 3}",
                 "reference={parallel.pipeline: 2, replicas: 2}",
                 "generator={parallel.tensor: 4, replicas: 2}"));
        assert_logged(NULL);
        assert_ok(plan_rescale(&plan, GENERATOR, 3, &err));
        for (Role role = 0; role < N_ROLES; role++)
            for (int i = 0; i < plan_replicas(&plan, role) && plan.actors[role].has_model; i++)
                assert_ranks_can_load(role, i);
        for (int replica = 0; replica < 3; replica++)
            assert_int_equal(seats_on(&plan, GENERATOR, seat_place(&plan, GENERATOR, 4 * replica)),
                             gpus ? 1 : 4);
    }
}

static void ranks_on_the_cpu_divide_their_nodes_cores(void **state UNUSED)
{
    setenv(SLURM_NODES_VARIABLE, "2", 1);
    for (int ranks = 2; ranks <= 4; ranks += 2) {
        machine = (Machine){0};
        assert_ok(PLAN("device=cpu", "cluster.launcher=slurm",
                       ranks == 2 ? "policy.parallel.data=2" : "policy.parallel.data=4"));
        Seat last = plan_seat(&plan, POLICY, 0, ranks - 1);
        assert_true(plan_seat(&plan, POLICY, 0, ranks / 2 - 1).node == 0 && last.node == 1);
        assert_int_equal(last.cores, MAX(1, available_cores() / (ranks / 2)));
    }
    unsetenv(SLURM_NODES_VARIABLE);
    machine = (Machine){0};
    assert_refused(PLAN("cluster.launcher=slurm"), "under sbatch or salloc");
}

static void nothing_is_assumed_of_hosts_that_the_user_chooses(void **state UNUSED)
{
    machine = (Machine){0};
    assert_ok(PLAN("cluster.launcher=external", "device=cuda", "policy.parallel.data=2",
                   "policy.devices=['0:1', '3:7']", "critic.parallel.data=9",
                   "policy.lora.rank=2"));
    Seat named = plan_seat(&plan, POLICY, 0, 1), unnamed = plan_seat(&plan, CRITIC, 0, 8);
    assert_true(named.node == 3 && named.gpu == 7 && unnamed.node == -1 && unnamed.gpu == -1);
    assert_int_equal(plan_seat(&plan, GENERATOR, 0, 0).base_use, BASE_OWN);
    assert_int_equal(unnamed.tensor_bytes, bytes_taken(&unnamed, CRITIC, 8));
    assert_ok(plan_rescale(&plan, GENERATOR, 3, &err));
}

static void ranks_share_a_card_only_by_the_switch(void **state UNUSED)
{
    imagine(1, 2);
    assert_refused(PLAN("policy={parallel.data: 2, devices: 0}"), "ranks 0 and 1 on GPU 0:0");
    assert_ok(PLAN("generator={parallel.tensor: 2, replicas: 1, devices: [0, 1, 1, 1]}"));
    assert_refused(plan_rescale(&plan, GENERATOR, 2, &err), "ranks 0 and 1 on GPU 0:1");
    imagine(1, 1);
    assert_refused(PLAN("policy.parallel.data=2"), "TROUPE_RANKS_SHARE_GPU=1");
    setenv("TROUPE_RANKS_SHARE_GPU", "1", 1);
    assert_ok(PLAN("policy={parallel.data: 2, offload: idle}"));
    unsetenv("TROUPE_RANKS_SHARE_GPU");
    assert_int_equal(seats_on(&plan, POLICY, 0), 2);
    assert_int_equal(plan_gpu_peak(&plan, 0) - plan_gpu_resident(&plan, 0),
                     seat_room(&plan, POLICY, 0) + seat_room(&plan, POLICY, 1));
}

static void only_equal_tensor_layouts_of_two_at_most_sample_exactly(void **state UNUSED)
{
    static const struct {
        char *policy, *generator;
        Switch recomputes;
    } CASES[] = {
        {"policy.parallel={data: 2, context: 2, zero: 3}", "generator.replicas=2", SWITCH_OFF},
        {"policy.parallel={tensor: 2, pipeline: 2}", "generator.parallel.tensor=2", SWITCH_OFF},
        {"policy.parallel.tensor=2", "generator.parallel.tensor=1", SWITCH_ON},
        {"policy.parallel.tensor=4", "generator.parallel.tensor=4", SWITCH_ON},
    };
    imagine(1, 4);
    for (size_t i = 0; i < LENGTH(CASES); i++) {
        assert_ok(PLAN(uneven_model(), CASES[i].policy, CASES[i].generator));
        assert_int_equal(plan.config.rl.recompute_logprobs, CASES[i].recomputes);
    }
}

/* Collectives that deliver nothing, and count what a ring would send. The host's small values,
 * which travel as integers, are left out. */
struct Channel {
    int size;
};
static Channel only_group;
static double sent;

static Transfer count_part(Tensor whole)
{
    if (whole.dtype != I32)
        sent += (double)tensor_bytes(whole) * (only_group.size - 1) / only_group.size;
    return 0;
}

static Status join_nobody(World **out, Device *device UNUSED, const WorldSpec *spec,
                          Error *e UNUSED)
{
    only_group.size = spec->size;
    *out = NULL;
    return OK;
}

static Status split_nobody(World *world UNUSED, Channel **out, int colour UNUSED, Error *e UNUSED)
{
    *out = &only_group;
    return OK;
}

static Transfer count_all_reduce(Channel *channel UNUSED, Tensor x)
{
    count_part(x);
    return count_part(x);
}

static Transfer count_scatter(Channel *channel UNUSED, Tensor part UNUSED, Tensor whole)
{
    return count_part(whole);
}

static Transfer count_gather(Channel *channel UNUSED, Tensor whole, Tensor part UNUSED)
{
    return count_part(whole);
}

static Transfer count_parcels(Channel *channel UNUSED, const Parcel *parcels, int count)
{
    for (int i = 0; i < count; i++)
        sent += parcels[i].is_sent ? (double)tensor_bytes(parcels[i].tensor) : 0;
    return 0;
}

static const Collectives COUNTING = {.join = join_nobody,
                                     .split = split_nobody,
                                     .all_reduce = count_all_reduce,
                                     .reduce_scatter = count_scatter,
                                     .all_gather = count_gather,
                                     .all_to_all = count_gather,
                                     .exchange = count_parcels};

/* By rank 1 of the policy, in one step on rows of the planned lengths. */
static double bytes_sent(void)
{
    Actor actor = {.role = POLICY, .config = plan_seat(&plan, POLICY, 0, 1).config};
    const Placement *p = &actor.config.policy.placement;
    assert_ok(hardware_open(&actor.device, p, &err));
    assert_ok(mesh_join(&actor.mesh, &COUNTING, actor.device, p->parallel,
                        &(WorldSpec){1, parallel_ranks(p->parallel)}, &err));
    assert_ok(actor_reserve(&actor, scratch.text, inputs.longest, 1, &err));
    Batch batch = {0};
    for (int i = 0; i < config.batch_size; i++) {
        Sample *sample = batch_add(&batch);
        for (int t = 0; t < inputs.longest; t++)
            tokens_push(t < inputs.longest_prompt ? &sample->prompt : &sample->reply, i);
    }
    sent = 0;
    assert_ok(runner_loss(actor.runner, &batch, &(Loss){LOSS_LIKELIHOOD, 1, 1}, true, 0,
                          &(LossStats){0}, &err));
    optimizer_step(actor.optimizer, 0, 0);
    batch_free(&batch);
    actor_unreserve(&actor);
    mesh_destroy(actor.mesh);
    device_destroy(actor.device);
    return sent;
}

static void estimated_traffic_is_what_the_engine_sends(void **state UNUSED)
{
    static char *const LAYOUTS[] = {
        "policy.parallel={data: 2}",          "policy.parallel={data: 4, zero: 1}",
        "policy.parallel={data: 2, zero: 2}", "policy.parallel={data: 2, zero: 3}",
        "policy.parallel={tensor: 2}",        "policy={parallel.tensor: 4, recompute: true}",
        "policy.parallel={context: 2}",       "policy.parallel={pipeline: 3}"};
    put_text("rows.jsonl", "{\"prompt\": \"good good good good\", \"completion\": \" good good "
                           "good good good good good good "
                           "good good good good good good good good good good good good good good "
                           "good good good good good\"}");
    char *rows = string_format("data.train=%s/rows.jsonl", scratch.text);
    imagine(1, 0);
    for (size_t i = 0; i < LENGTH(LAYOUTS); i++) {
        assert_ok(PLAN(uneven_model(), "algorithm=sft", rows, "data.eval=null", "batch_size=8",
                       "threads=1", "policy.micro_batch_tokens=64", LAYOUTS[i]));
        Cost cost = plan_estimate(&plan).roles[POLICY];
        double estimated = 0, counted = bytes_sent();
        for (int kind = 0; kind < N_TRAFFIC_KINDS; kind++)
            estimated += cost.bytes[kind];
        print_message("%s: %.0f bytes estimated, %.0f counted\n", LAYOUTS[i], estimated, counted);
        assert_in_range(estimated, 0.9 * counted, 1.1 * counted);
    }
    free(rows);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(every_rank_has_a_card_and_the_memory_that_it_takes),
        SCRATCH_TEST(ranks_on_the_cpu_divide_their_nodes_cores),
        SCRATCH_TEST(nothing_is_assumed_of_hosts_that_the_user_chooses),
        SCRATCH_TEST(ranks_share_a_card_only_by_the_switch),
        SCRATCH_TEST(only_equal_tensor_layouts_of_two_at_most_sample_exactly),
        SCRATCH_TEST(estimated_traffic_is_what_the_engine_sends),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
