/* Seeded schedules of work and faults. After a stormy spell the faults stop, and all that was
 * submitted must finish, though some roles are kept busy with newer requests all the while. */
#include "base/memory.h"
#include "tests/actors/cluster/world.h"
#include "tests/unit.h"

enum { SCHEDULES = 3000, STORM_SECONDS = 80, LAST_SECOND = 1500, STREAM_DEPTH = 3 };

static Needs draw_needs(World *w)
{
    Needs needs = {.prepares = world_draw(w, 2)};
    if (world_draw(w, 4) < (int)(w->ledger.seed % 5)) {
        needs.cores = world_draw(w, 5);
        return needs;
    }
    needs.on_gpu = true;
    needs.cores = world_draw(w, 4) ? 0 : world_draw(w, 3);
    needs.gpu = w->ledger.seed % 3 ? world_draw(w, N_GPUS) : 0;
    needs.room = (size_t)world_draw(w, 4) * MAX_ROOM / 4;
    needs.moved = (size_t)world_draw(w, 5);
    needs.shared_room = MAX_ROOM - (size_t)world_draw(w, MAX_ROOM / 2);
    return needs;
}

/* In half the schedules, actors have ranks on neighbouring GPUs of two nodes. */
static void add_actor(World *w, Role role)
{
    bool sharded = w->ledger.seed / 4 % 2;
    int n = sharded ? 1 + world_draw(w, MOST_RANKS) : 1, first = world_draw(w, N_NODES * N_GPUS);
    Needs ranks[MOST_RANKS];
    for (int i = 0; i < n; i++) {
        ranks[i] = draw_needs(w);
        if (sharded) {
            ranks[i].node = (first + i) / N_GPUS % N_NODES;
            ranks[i].gpu = (first + i) % N_GPUS;
        }
    }
    world_add_actor(w, role, ranks, n);
}

/* Of any role, for N_ROLES. */
static int count_actors(const World *w, Role role)
{
    int count = 0;
    for (const Account *a = w->ledger.actors; a < w->ledger.actors + MAX_ACTORS; a++)
        count += a->live && (a->role == role || role == N_ROLES);
    return count;
}

static void join_replica(World *w)
{
    const Role roles[] = {GENERATOR, GENERATOR, REFERENCE, REWARD};
    if (count_actors(w, N_ROLES) < MAX_ACTORS - N_ROLES)
        add_actor(w, roles[world_draw(w, LENGTH(roles))]);
}

static void restart_roles(World *w)
{
    for (int role = 0; role < N_ROLES; role++)
        if (!count_actors(w, (Role)role) && world_draw(w, 2))
            add_actor(w, (Role)role);
}

typedef enum { EXIT, CRASH, HANG, STOP, PARTITION, HICCUP, DRAIN, N_FAULTS } Fault;

static void disturb(World *w, int number, Fault fault)
{
    FakeActor *a = &w->actors[number];
    int long_while = w->now + world_draw(w, 2 * (int)w->ledger.limits.heartbeat_timeout);
    a->at_fault |= fault < HICCUP;
    a->hung |= fault == HANG;
    if (fault == CRASH || fault == STOP)
        a->stopped_until = MAX(a->stopped_until, fault == CRASH ? FOR_EVER : long_while);
    else if (fault == HICCUP)
        a->stopped_until = MAX(a->stopped_until, w->now + 3);
    else if (fault == PARTITION)
        a->cut_off_until = long_while;
    else if (fault != HANG)
        world_tell_dispatch(w, (Event){fault == EXIT ? EVENT_EXIT : EVENT_DRAIN, .actor = number,
                                       .more_follow = world_draw(w, 2)});
}

static void submit_some(World *w)
{
    for (int left = 1 + world_draw(w, 3); left > 0; left--) {
        int number = world_draw(w, MAX_ACTORS), role = world_draw(w, N_ROLES + 2);
        const Account *owner = &w->ledger.actors[number];
        bool pinned = owner->ready && world_draw(w, 3) == 0;
        Request request = {.role = pinned ? owner->role : (Role)MIN(role, GENERATOR),
                           .actor = pinned ? number : ANY_ACTOR,
                           .light = world_draw(w, 5) == 0};
        world_submit(w, request, left > 1);
    }
}

/* One that an actor has, or any id, which may be free. Without its load an actor is never ready. */
static void cancel_one(World *w)
{
    const Account *server = &w->ledger.actors[world_draw(w, MAX_ACTORS)];
    int64_t id = server->busy && server->entry ? server->entry->request.id : world_draw(w, 20);
    const Entry *entry = w->ledger.by_id[id];
    if (entry && entry->request.actor != ANY_ACTOR && w->actors[entry->request.actor].load == entry)
        return;
    world_tell_dispatch(w,
                        (Event){EVENT_CANCEL, .request.id = id, .more_follow = world_draw(w, 2)});
}

static void storm_one_second(World *w)
{
    int victim = world_draw(w, 4 * MAX_ACTORS);
    if (victim < MAX_ACTORS && w->actors[victim].life && world_draw(w, 2))
        disturb(w, victim, (Fault)world_draw(w, N_FAULTS));
    if (world_draw(w, 20) == 0)
        join_replica(w);
    if (world_draw(w, 4) == 0)
        submit_some(w);
    if (world_draw(w, 4) == 0)
        cancel_one(w);
}

/* `streams` has a bit for each role that never runs out of work, and one for light work. */
static void keep_submitting(World *w, int streams)
{
    for (int role = 0; role < N_ROLES; role++) {
        Request request = {.role = (Role)role, .actor = ANY_ACTOR};
        request.light = streams >> N_ROLES && role % 2;
        while (streams >> role & 1 && w->ledger.n_unpinned[role] < STREAM_DEPTH)
            world_submit(w, request, false);
    }
}

static void finish_all_submitted(World *w, int streams)
{
    const Entry *end = w->ledger.entries + w->ledger.n_entries;
    for (const Entry *entry = w->ledger.entries; entry < end; entry++) {
        while (entry->fate <= IN_FLIGHT) {
            expect(&w->ledger, w->now < LAST_SECOND);
            restart_roles(w);
            keep_submitting(w, streams);
            world_pass_second(w);
        }
    }
}

static void run_schedule(uint64_t seed, Tally *tally)
{
    DispatchLimits limits = {.cores = 1 + (int)(seed % 4),
                             .heartbeat_timeout = 25,
                             .stall_timeout = 60,
                             .resend_interval = 2};
    World *w = world_create(seed, limits, tally);
    for (int n = world_draw(w, 4); n > 0; n--)
        join_replica(w);
    while (w->now < STORM_SECONDS) {
        restart_roles(w);
        storm_one_second(w);
        world_pass_second(w);
    }
    w->calm = true;
    finish_all_submitted(w, world_draw(w, 2 << N_ROLES));
    world_destroy(w);
}

static void every_schedule_keeps_every_promise(void **state UNUSED)
{
    Tally t = {0};
    for (uint64_t seed = 0; seed < SCHEDULES; seed++)
        run_schedule(seed, &t);
    const struct {
        const char *name;
        int count;
    } reached[] = {
        {"events", t.events},
        {"requests completed", t.completed},
        {"sent again", t.resent},
        {"reissued", t.reissued},
        {"sleeps", t.sleeps},
        {"actors released", t.released},
        {"exited", t.lost[LOST_EXITED]},
        {"silent", t.lost[LOST_SILENT]},
        {"stalled", t.lost[LOST_STALLED]},
        {"requests served though cancelled", t.served_after_cancel},
        {"served behind one taken for lost", t.served_behind_another},
        {"ids reused while in flight", t.ids_reused_in_flight},
    };
    for (size_t i = 0; i < LENGTH(reached); i++) {
        print_message("%9d %s\n", reached[i].count, reached[i].name);
        assert_true(reached[i].count >= 20);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_schedule_keeps_every_promise)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
