#include <stdlib.h>

#include "actors/cluster/dispatch.h"
#include "base/memory.h"
#include "base/random.h"
#include "tests/unit.h"

static const DispatchLimits LIMITS = {
    .cores = 2, .heartbeat_timeout = 30, .stall_timeout = 300, .resend_interval = 3};

/* Handles an event that leads to one action or none, whose kind is then -1. */
static Action step(Dispatch *d, Event event)
{
    const Action *actions;
    int n = dispatch_handle(d, &event, &actions);
    assert_in_range(n, 0, 1);
    return n ? actions[0] : (Action){.kind = (ActionKind)-1};
}

static Dispatch *one_busy_actor(void)
{
    Dispatch *d = dispatch_create(LIMITS);
    dispatch_add_actor(d, POLICY, (Needs){2}, 0);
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
    return n == 2 ? actions[1] : (Action){.kind = (ActionKind)-1};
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
        step(d, (Event){EVENT_HEARTBEAT, .actor = dispatch_add_actor(d, (Role)i, needs[i], 0)});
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

/* A seeded world that loses, delays and repeats messages, and in which spare generators crash. Its
 * actors are on the CPU or on two GPUs that have too little room for them all. */
enum { ACTORS = 7, REQUESTS = 40, IN_FLIGHT = 4096, ROOM = 10, NOTHING = -2 };

typedef struct {
    Role role;
    Needs needs;
    bool crashed, lost;
    bool awake, falling_asleep; /* In truth, whatever dispatch believes. */
    Inbox inbox;
    int work_left;
    uint64_t progress;
    int64_t assigned; /* The request that dispatch believes it has, or NOTHING. */
} FakeActor;

typedef struct {
    int arrival;
    bool to_actor;
    Event event; /* For an actor: its number, the ticket and the request's id. */
} Packet;

typedef struct {
    uint64_t seed, counter;
    int now;
    Dispatch *dispatch;
    FakeActor actors[ACTORS];
    Packet packets[IN_FLIGHT];
    int n_packets, n_submitted, n_completed, n_sleeps;
    Role roles[REQUESTS];
    bool light[REQUESTS], sent[REQUESTS];
    int served[REQUESTS], completed[REQUESTS];
    int64_t last_served[N_ROLES];
} World;

static int below(World *w, int limit)
{
    return (int)(random_bits(w->seed, w->counter++) % (uint64_t)limit);
}

static void transmit(World *w, bool to_actor, Event event)
{
    int fate = below(w, 10);
    for (int copy = 0; copy < (fate < 2 ? 0 : fate < 4 ? 2 : 1); copy++) {
        assert_true(w->n_packets < IN_FLIGHT);
        int delay = 1 + below(w, below(w, 8) ? 2 : 25);
        w->packets[w->n_packets++] = (Packet){w->now + delay, to_actor, event};
    }
}

static void check_turns(const World *w)
{
    int cores = 0, computing[2] = {0};
    size_t room[2] = {0};
    for (const FakeActor *a = w->actors; a < w->actors + ACTORS; a++) {
        bool works = a->assigned >= 0 && !w->light[a->assigned];
        cores += works ? a->needs.cores : 0;
        computing[a->needs.gpu] += a->needs.on_gpu && (works || a->assigned == SLEEP_REQUEST);
        room[a->needs.gpu] += a->awake && !a->crashed ? a->needs.room : 0;
    }
    assert_true(cores <= LIMITS.cores);
    for (int gpu = 0; gpu < 2; gpu++)
        assert_true(computing[gpu] <= 1 && room[gpu] <= ROOM);
}

/* An actor of its GPU has work. */
static void check_sleep(World *w, const FakeActor *sleeper)
{
    bool needed = false;
    for (int i = 0; i < w->n_submitted; i++) {
        for (const FakeActor *a = w->actors; a < w->actors + ACTORS && !w->completed[i]; a++)
            needed |= a->role == w->roles[i] && a->needs.room && a->needs.gpu == sleeper->needs.gpu;
    }
    assert_true(needed && sleeper->needs.room && (sleeper->awake || sleeper->crashed));
    w->n_sleeps++;
}

static void tell_scheduler(World *w, Event event)
{
    const Action *actions;
    event.time = w->now;
    int n = dispatch_handle(w->dispatch, &event, &actions);
    for (const Action *action = actions; action < actions + n; action++) {
        FakeActor *actor = &w->actors[action->actor];
        assert_false(actor->lost);
        if (action->kind == ACTION_SEND) {
            assert_true(actor->assigned == NOTHING || actor->assigned == action->request);
            if (action->request != SLEEP_REQUEST) {
                assert_int_equal(actor->role, w->roles[action->request]);
                w->sent[action->request] = true;
            } else if (actor->assigned == NOTHING) {
                check_sleep(w, actor);
            }
            transmit(w, true,
                     (Event){.actor = action->actor,
                             .inbox = {action->ticket},
                             .request.id = action->request});
        } else if (action->kind == ACTION_COMPLETE && action->request == SLEEP_REQUEST) {
            assert_false(actor->awake);
        } else if (action->kind == ACTION_COMPLETE) {
            assert_true(w->served[action->request] > 0);
            assert_int_equal(w->completed[action->request]++, 0);
            w->n_completed++;
        } else {
            assert_true(actor->crashed);
            actor->lost = true;
        }
        actor->assigned = action->kind == ACTION_SEND ? action->request : NOTHING;
        check_turns(w);
    }
}

static void send_from(World *w, int index, EventKind kind)
{
    const FakeActor *a = &w->actors[index];
    transmit(w, false, (Event){kind, .actor = index, .inbox = a->inbox, .progress = a->progress});
}

static void tell_actor(World *w, Event event)
{
    FakeActor *a = &w->actors[event.actor];
    InboxVerdict verdict = a->crashed ? INBOX_IGNORE : inbox_receive(&a->inbox, event.inbox.ticket);
    if (verdict == INBOX_REPEAT_REPLY)
        send_from(w, event.actor, EVENT_REPLY);
    if (verdict != INBOX_SERVE)
        return;
    assert_int_equal(a->work_left, 0);
    a->work_left = 1 + below(w, 6);
    a->awake = true;
    check_turns(w);
    a->falling_asleep = event.request.id == SLEEP_REQUEST;
    if (a->falling_asleep)
        return;
    w->served[event.request.id]++;
    /* A role with one actor, such as a trainer, serves each request once and in order. */
    assert_true(a->role == GENERATOR || event.request.id > w->last_served[a->role]);
    w->last_served[a->role] = event.request.id;
}

static void pass_one_second(World *w)
{
    w->now++;
    for (int i = 0; i < w->n_packets; i++) {
        if (w->packets[i].arrival <= w->now) {
            Packet packet = w->packets[i];
            w->packets[i--] = w->packets[--w->n_packets];
            (packet.to_actor ? tell_actor : tell_scheduler)(w, packet.event);
        }
    }
    for (int i = 0; i < ACTORS; i++) {
        FakeActor *a = &w->actors[i];
        if (i > GENERATOR && !a->crashed && below(w, 100) == 0) {
            a->crashed = true;
            if (below(w, 2))
                tell_scheduler(w, (Event){EVENT_EXIT, .actor = i});
        }
        if (a->crashed)
            continue;
        a->progress += a->work_left > 0;
        if (a->work_left > 0 && --a->work_left == 0) {
            a->awake = !a->falling_asleep;
            a->inbox.answered = true;
            send_from(w, i, EVENT_REPLY);
        }
        send_from(w, i, EVENT_HEARTBEAT);
    }
    tell_scheduler(w, (Event){EVENT_TICK});
}

static Needs draw_needs(World *w)
{
    if (below(w, 4) < (int)(w->seed % 5))
        return (Needs){below(w, 3)};
    int gpu = below(w, 2), room = below(w, ROOM + 1), moved = below(w, 5);
    return (Needs){0, true, gpu, (size_t)room, (size_t)moved, ROOM};
}

static void submit_some(World *w)
{
    int count = below(w, 3) ? 0 : 1 + below(w, 3);
    for (int end = MIN(REQUESTS, w->n_submitted + count); w->n_submitted < end;) {
        int id = w->n_submitted++, role = below(w, 8);
        w->roles[id] = (Role)MIN(role, GENERATOR);
        w->light[id] = below(w, 5) == 0;
        tell_scheduler(w, (Event){EVENT_SUBMIT,
                                  0,
                                  {id, w->roles[id], ANY_ACTOR, w->light[id]},
                                  .more_follow = id + 1 < end});
    }
}

static void every_request_completes_once(void **state UNUSED)
{
    int reissued = 0, sleeps = 0;
    for (uint64_t seed = 0; seed < 300; seed++) {
        World *w = NEW(World, 1);
        w->seed = seed;
        w->dispatch = dispatch_create(LIMITS);
        for (int i = 0; i < ACTORS; i++) {
            w->actors[i] = (FakeActor){(Role)MIN(i, GENERATOR), draw_needs(w), .assigned = NOTHING};
            w->last_served[w->actors[i].role] = -1;
            dispatch_add_actor(w->dispatch, w->actors[i].role, w->actors[i].needs, 0);
        }
        for (; w->n_completed < REQUESTS; pass_one_second(w)) {
            assert_true(w->now < 3000);
            submit_some(w);
        }
        for (int i = 0; i < REQUESTS; i++)
            reissued += w->served[i] > 1;
        sleeps += w->n_sleeps;
        dispatch_destroy(w->dispatch);
        free(w);
    }
    assert_true(reissued > 0 && sleeps > 100);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_silent_actor_is_lost),
        cmocka_unit_test(a_slow_actor_is_left_alone_until_it_stalls),
        cmocka_unit_test(only_actors_of_one_gpu_take_turns),
        cmocka_unit_test(who_is_awake_goes_first_and_the_cheapest_sleeps),
        cmocka_unit_test(every_request_completes_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
