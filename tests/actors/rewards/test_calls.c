/* The queue of calls, against sources that are simulated from a seed. */
#include <math.h>
#include <stdlib.h>

#include "actors/rewards/answer.h"
#include "actors/rewards/calls.h"
#include "base/memory.h"
#include "base/random.h"
#include "tests/unit.h"

enum { N_SAMPLES = 120, MAX_IN_FLIGHT = 4 };

typedef struct World {
    Outcome (*source)(const struct World *world, const SourceCall *call);
    uint64_t seed;
    double retry_after;
    SourceAddress addresses[3];
    Calls calls;
    double now, closed_until[3];
    int n_attempts, n_scored, n_answers[N_SAMPLES];
} World;

static void receive(void *context, int id, json_t *answer)
{
    World *world = context;
    world->n_answers[id]++;
    world->n_scored += !answer_error(answer);
    assert_true(answer_error(answer) || answer_score(answer) == id);
    json_decref(answer);
}

static void finish(World *world, SourceCall *call)
{
    Outcome outcome = world->source(world, call);
    json_t *answers[N_SAMPLES] = {0};
    size_t n = json_array_size(call->questions);
    size_t answered = outcome == ANSWERED ? n : world->calls.retries_singly ? n / 2 : 0;
    for (size_t i = 0; i < answered; i++)
        answers[i] = answer_from(json_array_get(call->questions, i));
    Attempt attempt = {call->questions, answers, .retry_after = world->retry_after};
    if (outcome == THROTTLED)
        world->closed_until[call->address] = world->now + world->retry_after;
    world->n_attempts++;
    calls_finish(&world->calls, call, outcome, &attempt, world->now);
}

static void play(World *world, int n_addresses, int batch_size, bool retries_singly)
{
    world->calls =
        (Calls){world->addresses, n_addresses, MAX_IN_FLIGHT, 7, retries_singly, receive, world};
    for (int id = 0; id < N_SAMPLES;) {
        SourceCall *call = call_create(ANY_ADDRESS);
        for (int i = 0; i < batch_size; i++, id++) {
            json_t *question = json_integer(id);
            call_add(call, id, question);
            json_decref(question);
        }
        calls_submit(&world->calls, call);
    }
    SourceCall *flying[MAX_IN_FLIGHT + 1];
    for (int n = 0; n || world->calls.waiting;) {
        double when;
        if ((flying[n] = calls_start(&world->calls, world->now, &when))) {
            assert_true(world->now >= world->closed_until[flying[n]->address]);
            assert_true(++n <= MAX_IN_FLIGHT);
        } else if (n) {
            int first = (int)(random_bits(world->seed, (uint64_t)world->n_attempts) % (uint64_t)n);
            world->now += 0.01;
            finish(world, flying[first]);
            flying[first] = flying[--n];
        } else {
            assert_true(when > world->now && isfinite(when));
            world->now = when;
        }
    }
    for (int id = 0; id < N_SAMPLES; id++)
        assert_int_equal(world->n_answers[id], 1);
}

static Outcome at_random(const World *world, const SourceCall *call UNUSED)
{
    uint64_t draw = random_bits(~world->seed, (uint64_t)world->n_attempts);
    return draw % 300 == 0 ? REFUSED : draw % 2 ? ANSWERED : (Outcome)(draw / 2 % REFUSED);
}

static void every_sample_is_answered_once_whatever_happens(void **state UNUSED)
{
    for (int seed = 0; seed < 200; seed++)
        play(&(World){at_random, (uint64_t)seed, seed % 5}, 1 + seed % 3, 1 + seed % 4,
             seed % 7 < 2);
}

static Outcome never_there(const World *world UNUSED, const SourceCall *call UNUSED)
{
    return UNAVAILABLE;
}

static void a_dead_service_costs_one_round_of_attempts(void **state UNUSED)
{
    World world = {never_there};
    play(&world, 1, 1, false);
    assert_int_equal(world.n_scored, 0);
    assert_in_range(world.n_attempts, 7 * MAX_IN_FLIGHT, 8 * MAX_IN_FLIGHT);
    assert_in_range((int)world.now, 23, 32); /* 0.5 s doubled five times, less up to a quarter. */
}

static Outcome first_is_dead(const World *world UNUSED, const SourceCall *call)
{
    return call->address == 0 ? UNAVAILABLE : ANSWERED;
}

static Outcome one_in_six(const World *world, const SourceCall *call UNUSED)
{
    return world->n_attempts % 6 ? THROTTLED : ANSWERED;
}

static void a_dead_address_or_a_rate_limit_loses_nothing(void **state UNUSED)
{
    World worlds[] = {{first_is_dead}, {one_in_six, .retry_after = 1}};
    for (int i = 0; i < 2; i++) {
        play(&worlds[i], 2 - i, 1, false);
        assert_int_equal(worlds[i].n_scored, N_SAMPLES);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_sample_is_answered_once_whatever_happens),
        cmocka_unit_test(a_dead_service_costs_one_round_of_attempts),
        cmocka_unit_test(a_dead_address_or_a_rate_limit_loses_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
