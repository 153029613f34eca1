/* Seats on imagined machines, while a live run scales up and down. */
#include "base/random.h"
#include "tests/actors/placement/planned.h"

enum { MOST = 6 };

static int draw(int n)
{
    static uint64_t counter;
    return (int)(random_bits(2, counter++) % (uint64_t)n);
}

static void assert_can_load(Role role, int replica)
{
    Seat seat = plan_seat(&plan, role, replica, 0);
    assert_int_equal(seat.tensor_bytes, bytes_taken(&seat, role, 0));
    assert_true(seat.room <= seat.shared_room);
    assert_true(seat.gpu < 0 || plan_gpu_peak(&plan, seat.gpu) <= plan_budget(&plan, seat.gpu));
    if (seat.base_use != BASE_BORROWED)
        return;
    Seat lender = plan_seat(&plan, seat.lender, 0, 0);
    assert_true(plan_replicas(&plan, seat.lender) > 0 && lender.base_use == BASE_LENT);
    assert_int_equal(lender.gpu, seat.gpu);
}

static void assert_kept(const Plan *before, Role role, int replica)
{
    Seat was = plan_seat(before, role, replica, 0), is = plan_seat(&plan, role, replica, 0);
    assert_true(is.gpu == was.gpu && is.cores == was.cores && is.room == was.room);
    assert_true(is.base_use == was.base_use && is.lender == was.lender);
    assert_int_equal(is.tensor_bytes, was.tensor_bytes);
}

static bool rescale_at_random(void)
{
    const Plan before = plan;
    Role scaled = draw(2) ? GENERATOR : REFERENCE;
    int replicas = draw(MOST);
    bool accepted = plan_rescale(&plan, scaled, replicas, &err) == OK;
    assert_int_equal(plan_replicas(&plan, scaled),
                     accepted ? replicas : plan_replicas(&before, scaled));
    for (Role role = 0; role < N_ROLES; role++) {
        for (int i = 0; i < plan_replicas(&plan, role) && plan.actors[role].has_model; i++) {
            assert_can_load(role, i);
            if (i < plan_replicas(&before, role))
                assert_kept(&before, role, i);
        }
    }
    return accepted;
}

static void scaling_leaves_running_actors_as_they_are(void **state UNUSED)
{
    int outcomes[2] = {0};
    for (int attempt = 0; attempt < 40; attempt++) {
        machine_imagine(&machine, draw(5), (size_t)(5 + draw(5)) * 1000000000);
        char words[4][64];
        snprintf(words[0], sizeof words[0], "generator.replicas=%d", draw(4));
        snprintf(words[1], sizeof words[1], "reference.replicas=%d", draw(3));
        snprintf(words[2], sizeof words[2], "rl.max_staleness=%d", draw(2));
        snprintf(words[3], sizeof words[3], "generator.offload=%s", draw(2) ? "idle" : "auto");
        if (PLAN(words[0], words[1], words[2], words[3], draw(3) ? "policy.lora.rank=2" : "seed=1",
                 draw(2) ? "critic.lora.rank=2" : "seed=1"))
            continue;
        for (int i = 0; i < 8; i++)
            outcomes[rescale_at_random()]++;
    }
    assert_true(outcomes[false] > 10 && outcomes[true] > 100);
}

static void a_refusal_says_why(void **state UNUSED)
{
    machine_imagine(&machine, 2, 4000000000);
    assert_ok(PLAN("policy={devices: 0, lora.rank: 2}", "critic={devices: 1, lora.rank: 2}",
                   "reference.devices=1", "generator.devices=0"));
    assert_refused(plan_rescale(&plan, CRITIC, 2, &err), "the critic trains");
    assert_refused(plan_rescale(&plan, REFERENCE, 0, &err), "the critic maps the frozen base");
    assert_refused(plan_rescale(&plan, GENERATOR, -1, &err), "0 to 1024");
    assert_refused(plan_rescale(&plan, GENERATOR, 9, &err), "can give 3.88 GB");
    assert_refused(plan_rescale(&plan, GENERATOR, 4, &err), "the most that fits is generator=3");
    assert_ok(plan_rescale(&plan, GENERATOR, 3, &err));

    machine_imagine(&machine, 0, 0);
    assert_ok(PLAN("rl.kl_coef=0", "generator={replicas: 0, device: cuda}"));
    assert_int_equal(plan.config.generator.placement.precision, PRECISION_BF16);
    assert_refused(plan_rescale(&plan, REFERENCE, 1, &err), "this run has no reference");
    assert_refused(plan_rescale(&plan, GENERATOR, 1, &err), "the run's host has none");
}

static void replicas_keep_to_one_model_of_gpu(void **state UNUSED)
{
    machine_imagine(&machine, 4, 80000000000);
    snprintf(machine.list.gpus[1].name, sizeof machine.list.gpus[1].name, "other");
    assert_ok(PLAN("generator.replicas=4"));
    assert_logged(NULL);
    assert_true(seats_on(&plan, GENERATOR, 1) == 0 && seats_on(&plan, GENERATOR, 3) == 1);
    assert_int_equal(plan.config.rl.recompute_logprobs, SWITCH_OFF);
    assert_ok(PLAN("generator={replicas: 2, devices: 0-1}"));
    assert_logged("GPU 0 (assumed) and GPU 1 (other), which round differently");
    assert_int_equal(plan.config.rl.recompute_logprobs, SWITCH_ON);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(scaling_leaves_running_actors_as_they_are),
        SCRATCH_TEST(a_refusal_says_why),
        SCRATCH_TEST(replicas_keep_to_one_model_of_gpu),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
