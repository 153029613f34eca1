#include "actors/cluster/dispatch.h"
#include "base/memory.h"
#include "tests/unit.h"

static const DispatchLimits LIMITS = {
    .cores = 2, .heartbeat_timeout = 30, .stall_timeout = 300, .resend_interval = 3};

static const ActionKind NOTHING = (ActionKind)-1;

/* Handles an event that leads to one action or to NOTHING. */
static Action step(Dispatch *d, Event event)
{
    const Action *actions;
    int n = dispatch_handle(d, &event, &actions);
    assert_in_range(n, 0, 1);
    return n ? actions[0] : (Action){.kind = NOTHING};
}

static Dispatch *one_busy_actor(void)
{
    Dispatch *d = dispatch_create(LIMITS);
    dispatch_add_ranks(d, POLICY, &(Needs){2}, 1, 0);
    assert_true(step(d, (Event){EVENT_SUBMIT, 0, {7, POLICY, ANY_ACTOR}}).kind != ACTION_SEND);
    Action sent = step(d, (Event){EVENT_HEARTBEAT});
    assert_true(sent.kind == ACTION_SEND && sent.request == 7 && sent.ticket == 1);
    return d;
}

static void a_silent_actor_is_lost(void **state UNUSED)
{
    Dispatch *d = one_busy_actor();
    assert_true(step(d, (Event){EVENT_TICK, 29}).kind != ACTION_LOSE);
    Action lost = step(d, (Event){EVENT_TICK, 31});
    assert_true(lost.kind == ACTION_LOSE && lost.cause == LOST_SILENT);
    assert_true(step(d, (Event){EVENT_REPLY, 32, .inbox = {1}}).kind != ACTION_COMPLETE);
    dispatch_destroy(d);
}

static void a_slow_actor_is_left_alone_until_it_stalls(void **state UNUSED)
{
    Dispatch *d = one_busy_actor();
    Action last = {0};
    int time = 0;
    while (last.kind != ACTION_LOSE && time < 9999) {
        time += 10;
        step(d, (Event){EVENT_HEARTBEAT, time, .inbox = {1}, .progress = MIN(time, 5000)});
        last = step(d, (Event){EVENT_TICK, time});
    }
    assert_int_equal(time, 5310);
    assert_int_equal(last.cause, LOST_STALLED);
    dispatch_destroy(d);
}

static Event reply_to(Action sent)
{
    return (Event){EVENT_REPLY, .actor = sent.actor, .inbox = {sent.ticket}};
}

/* Completes `sent`, and returns what is sent next. */
static Action after(Dispatch *d, Action sent)
{
    const Action *actions;
    Event reply = reply_to(sent);
    int n = dispatch_handle(d, &reply, &actions);
    assert_true(n >= 1 && n <= 2 && actions[0].kind == ACTION_COMPLETE);
    return n == 2 ? actions[1] : (Action){.kind = NOTHING};
}

static Action submit(Dispatch *d, int64_t id, Role role, bool more_follow)
{
    return step(d, (Event){EVENT_SUBMIT, 0, {id, role, ANY_ACTOR}, .more_follow = more_follow});
}

/* One actor for each of the first roles. */
static Dispatch *joined(const Needs *needs, int n)
{
    Dispatch *d = dispatch_create(LIMITS);
    for (int i = 0; i < n; i++)
        step(d, (Event){EVENT_HEARTBEAT, .actor = dispatch_add_ranks(d, (Role)i, &needs[i], 1, 0)});
    return d;
}

static void only_actors_of_one_gpu_take_turns(void **state UNUSED)
{
    const Needs needs[] = {{.on_gpu = true}, {.on_gpu = true}, {.on_gpu = true, .gpu = 1}, {2}};
    Dispatch *d = joined(needs, LENGTH(needs));
    Action first = submit(d, 0, POLICY, false);
    assert_true(submit(d, 1, REFERENCE, false).kind != ACTION_SEND);
    assert_int_equal(submit(d, 2, REWARD, false).kind, ACTION_SEND);
    assert_int_equal(submit(d, 3, CRITIC, false).kind, ACTION_SEND);
    assert_int_equal(after(d, first).request, 1);
    dispatch_destroy(d);
}

static void who_is_awake_goes_first_and_the_cheapest_sleeps(void **state UNUSED)
{
    const Needs needs[] = {{0, true, 0, 5, 4, 10}, {0, true, 0, 5, 1, 10}, {0, true, 0, 5, 3, 10}};
    Dispatch *d = joined(needs, LENGTH(needs));
    after(d, submit(d, 0, POLICY, false));
    assert_true(after(d, submit(d, 1, REFERENCE, false)).kind != ACTION_SEND);
    submit(d, 2, REWARD, true);
    submit(d, 3, REFERENCE, true);
    Action action = submit(d, 4, REFERENCE, false);
    const int64_t requests[] = {3, 4, SLEEP_REQUEST, 2};
    for (size_t i = 0; i < LENGTH(requests); i++, action = after(d, action)) {
        assert_true(action.kind == ACTION_SEND && action.request == requests[i]);
        assert_int_equal(action.actor, requests[i] == 2 ? REWARD : REFERENCE);
    }
    assert_int_equal(submit(d, 5, POLICY, false).request, 5);
    dispatch_destroy(d);
}

static int join(Dispatch *d, Role role, Needs needs)
{
    int actor = dispatch_add_ranks(d, role, &needs, 1, 0);
    assert_int_equal(step(d, (Event){EVENT_HEARTBEAT, .actor = actor}).kind, NOTHING);
    return actor;
}

static Action pin(Dispatch *d, int64_t id, Role role, int actor)
{
    return step(d, (Event){EVENT_SUBMIT, 0, {id, role, actor, .light = true}});
}

static void one_that_prepares_loads_before_older_requests(void **state UNUSED)
{
    Dispatch *d = dispatch_create(LIMITS);
    submit(d, 0, POLICY, false);
    int actor = join(d, POLICY, (Needs){.prepares = true});
    Action load = pin(d, 1, POLICY, actor);
    assert_true(load.kind == ACTION_SEND && load.request == 1);
    assert_int_equal(after(d, load).kind, NOTHING);
    assert_int_equal(dispatch_queued(d, POLICY), 1);
    Action first = step(d, (Event){EVENT_READY, .actor = actor});
    assert_true(first.kind == ACTION_SEND && first.request == 0);
    dispatch_destroy(d);
}

static void a_draining_actor_finishes_its_request_and_frees_its_number(void **state UNUSED)
{
    Dispatch *d = one_busy_actor();
    submit(d, 8, POLICY, false);
    pin(d, 9, POLICY, 0);
    for (int i = 0; i < 2; i++)
        assert_int_equal(step(d, (Event){EVENT_DRAIN}).kind, NOTHING);
    assert_int_equal(after(d, (Action){.ticket = 1}).kind, ACTION_RELEASE);
    assert_int_equal(dispatch_queued(d, POLICY), 1);
    assert_int_equal(dispatch_add_ranks(d, POLICY, &(Needs){0}, 1, 0), 0);
    assert_int_equal(step(d, (Event){EVENT_DRAIN}).kind, ACTION_RELEASE);
    dispatch_destroy(d);
}

static void the_answer_to_a_cancelled_request_is_not_its_successors(void **state UNUSED)
{
    Dispatch *d = one_busy_actor();
    step(d, (Event){EVENT_CANCEL, .request.id = 7});
    assert_int_equal(submit(d, 7, POLICY, false).kind, NOTHING);
    Action next = step(d, (Event){EVENT_REPLY, .inbox = {1}});
    assert_true(next.kind == ACTION_SEND && next.request == 7 && next.ticket == 2);
    assert_int_equal(step(d, (Event){EVENT_REPLY, .inbox = {1}}).kind, NOTHING);
    dispatch_destroy(d);
}

static void ids_may_be_large(void **state UNUSED)
{
    Dispatch *d = dispatch_create(LIMITS);
    const int64_t ids[] = {0, INT64_C(1) << 32, INT64_MAX};
    for (size_t i = 0; i < LENGTH(ids); i++)
        submit(d, ids[i], POLICY, false);
    step(d, (Event){EVENT_CANCEL, .request.id = ids[1]});
    Action first = step(
        d, (Event){EVENT_HEARTBEAT, .actor = dispatch_add_ranks(d, POLICY, &(Needs){0}, 1, 0)});
    assert_int_equal(first.request, ids[0]);
    assert_int_equal(after(d, first).request, ids[2]);
    dispatch_destroy(d);
}

static void replicas_that_run_one_at_a_time_all_get_work(void **state UNUSED)
{
    Dispatch *d = dispatch_create(LIMITS);
    for (int i = 0; i < 3; i++)
        join(d, GENERATOR, (Needs){2 + i % 2});
    for (int i = 0; i < 8; i++)
        submit(d, i, GENERATOR, true);
    Action action = step(d, (Event){EVENT_TICK});
    for (int i = 0; i < 8; i++, action = after(d, action))
        assert_true(action.kind == ACTION_SEND && action.request == i && action.actor == i % 3);
    dispatch_destroy(d);
}

static void a_replica_without_cores_holds_up_no_other(void **state UNUSED)
{
    Dispatch *d = one_busy_actor();
    join(d, GENERATOR, (Needs){1});
    int elsewhere = join(d, GENERATOR, (Needs){0});
    assert_int_equal(submit(d, 0, GENERATOR, false).actor, elsewhere);
    dispatch_destroy(d);
}

static void small_actors_leave_their_cores_to_a_large_one_that_waits(void **state UNUSED)
{
    const Needs needs[] = {{2}, {1}, {1}};
    Dispatch *d = joined(needs, LENGTH(needs));
    Action first = submit(d, 0, REFERENCE, false), second = submit(d, 1, REWARD, false);
    submit(d, 2, POLICY, false);
    submit(d, 3, REFERENCE, false);
    assert_int_equal(after(d, first).kind, NOTHING);
    Action large = after(d, second);
    assert_int_equal(large.request, 2);
    assert_int_equal(after(d, large).request, 3);
    dispatch_destroy(d);
}

static void one_with_endless_work_sleeps_for_a_checkpoint(void **state UNUSED)
{
    const Needs needs[] = {{0, true, 0, 6, 1, 10}, {0, true, 0, 6, 1, 10}};
    Dispatch *d = joined(needs, LENGTH(needs));
    Action action = submit(d, 0, REFERENCE, false);
    submit(d, 1, REFERENCE, false);
    pin(d, 2, POLICY, POLICY);
    submit(d, 3, REFERENCE, false);
    const int64_t requests[] = {0, 1, SLEEP_REQUEST, 2, SLEEP_REQUEST, 3};
    for (size_t i = 0; i < LENGTH(requests); i++, action = after(d, action))
        assert_true(action.kind == ACTION_SEND && action.request == requests[i]);
    dispatch_destroy(d);
}

static void the_newest_actor_says_how_much_room_there_is(void **state UNUSED)
{
    const Needs needs[] = {{0, true, 0, 5, 2, 10}, {0, true, 0, 5, 1, 10}};
    Dispatch *d = joined(needs, LENGTH(needs));
    after(d, submit(d, 0, POLICY, false));
    after(d, submit(d, 1, REFERENCE, false));
    int resident = join(d, GENERATOR, (Needs){.on_gpu = true, .shared_room = 7});
    Action sleep = pin(d, 2, GENERATOR, resident);
    assert_true(sleep.request == SLEEP_REQUEST && sleep.actor == REFERENCE);
    assert_int_equal(after(d, sleep).request, 2);
    dispatch_destroy(d);
}

static void one_that_waits_for_cores_keeps_its_gpu_free(void **state UNUSED)
{
    const Needs needs[] = {{1, true}, {0, true}, {2}};
    Dispatch *d = joined(needs, LENGTH(needs));
    Action on_cores = submit(d, 0, REWARD, false);
    submit(d, 1, POLICY, false);
    assert_int_equal(submit(d, 2, REFERENCE, false).kind, NOTHING);
    assert_int_equal(after(d, on_cores).request, 1);
    dispatch_destroy(d);
}

static void replicas_do_not_put_each_other_to_sleep(void **state UNUSED)
{
    Dispatch *d = dispatch_create(LIMITS);
    for (int i = 0; i < 2; i++)
        join(d, GENERATOR, (Needs){0, true, 0, 6, 1, 10});
    for (int i = 0; i < 3; i++) {
        Action action = submit(d, i, GENERATOR, false);
        assert_true(action.kind == ACTION_SEND && action.request == i && action.actor == 0);
        after(d, action);
    }
    dispatch_destroy(d);
}

static void ranks_take_all_their_gpus_at_once_and_are_not_overtaken(void **state UNUSED)
{
    Dispatch *d = dispatch_create(LIMITS);
    const Needs ranks[] = {{.on_gpu = true}, {.on_gpu = true, .node = 1}};
    step(d, (Event){EVENT_HEARTBEAT, .actor = dispatch_add_ranks(d, POLICY, ranks, 2, 0)});
    join(d, REFERENCE, ranks[0]);
    join(d, REWARD, ranks[1]);
    Action first = submit(d, 0, REFERENCE, false), second = submit(d, 1, REWARD, false);
    assert_true(first.kind == ACTION_SEND && second.kind == ACTION_SEND);
    submit(d, 2, POLICY, false);
    submit(d, 3, REFERENCE, false);
    assert_int_equal(after(d, first).kind, NOTHING);
    Action both = after(d, second);
    assert_int_equal(both.request, 2);
    assert_int_equal(after(d, both).request, 3);
    dispatch_destroy(d);
}

static void each_node_has_its_own_cores(void **state UNUSED)
{
    Dispatch *d = dispatch_create(LIMITS);
    const Needs ranks[] = {{1}, {1}, {1, .node = 1}};
    step(d, (Event){EVENT_HEARTBEAT, .actor = dispatch_add_ranks(d, POLICY, ranks, 3, 0)});
    join(d, REFERENCE, ranks[0]);
    join(d, REWARD, ranks[2]);
    assert_int_equal(submit(d, 0, POLICY, false).kind, ACTION_SEND);
    assert_int_equal(submit(d, 1, REFERENCE, false).kind, NOTHING);
    assert_int_equal(submit(d, 2, REWARD, false).kind, ACTION_SEND);
    dispatch_destroy(d);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_silent_actor_is_lost),
        cmocka_unit_test(a_slow_actor_is_left_alone_until_it_stalls),
        cmocka_unit_test(only_actors_of_one_gpu_take_turns),
        cmocka_unit_test(who_is_awake_goes_first_and_the_cheapest_sleeps),
        cmocka_unit_test(one_that_prepares_loads_before_older_requests),
        cmocka_unit_test(a_draining_actor_finishes_its_request_and_frees_its_number),
        cmocka_unit_test(the_answer_to_a_cancelled_request_is_not_its_successors),
        cmocka_unit_test(ids_may_be_large),
        cmocka_unit_test(replicas_that_run_one_at_a_time_all_get_work),
        cmocka_unit_test(a_replica_without_cores_holds_up_no_other),
        cmocka_unit_test(small_actors_leave_their_cores_to_a_large_one_that_waits),
        cmocka_unit_test(one_with_endless_work_sleeps_for_a_checkpoint),
        cmocka_unit_test(the_newest_actor_says_how_much_room_there_is),
        cmocka_unit_test(one_that_waits_for_cores_keeps_its_gpu_free),
        cmocka_unit_test(replicas_do_not_put_each_other_to_sleep),
        cmocka_unit_test(ranks_take_all_their_gpus_at_once_and_are_not_overtaken),
        cmocka_unit_test(each_node_has_its_own_cores),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
