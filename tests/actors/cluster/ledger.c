#include "tests/actors/cluster/ledger.h"

#include "base/memory.h"
#include "tests/unit.h"

void ledger_fail(const Ledger *l, const char *promise, const char *file, int line)
{
    fail_msg("seed %d, %s:%d: %s", (int)l->seed, file, line, promise);
}

static int gpu_of(const Needs *rank)
{
    return rank->on_gpu ? rank->node * N_GPUS + rank->gpu : -1;
}

void ledger_add_actor(Ledger *l, int number, Role role, const Needs *ranks, int n_ranks,
                      double time)
{
    expect(l, number < MAX_ACTORS && !l->actors[number].live);
    l->actors[number] =
        (Account){.live = true, .ready = !ranks[0].prepares, .role = role, .heard = time};
    for (int i = 0; i < n_ranks; i++) {
        l->actors[number].ranks[i] = ranks[i];
        if (ranks[i].on_gpu)
            l->shared_room[gpu_of(&ranks[i])] = ranks[i].shared_room;
    }
}

size_t account_room(const Account *a, int gpu)
{
    size_t room = 0;
    for (int i = 0; i < MOST_RANKS; i++)
        room += gpu_of(&a->ranks[i]) == gpu ? a->ranks[i].room : 0;
    return room;
}

static bool is_on(const Account *a, int gpu)
{
    for (int i = 0; i < MOST_RANKS; i++)
        if (gpu_of(&a->ranks[i]) == gpu)
            return true;
    return false;
}

static int cores_on(const Account *a, int node)
{
    int cores = 0;
    for (int i = 0; i < MOST_RANKS; i++)
        cores += a->ranks[i].node == node ? a->ranks[i].cores : 0;
    return cores;
}

static void count_queued(Ledger *l, const Entry *entry, int change)
{
    if (entry->fate == QUEUED && entry->request.actor == ANY_ACTOR)
        l->n_unpinned[entry->request.role] += change;
    else if (entry->fate == QUEUED)
        l->actors[entry->request.actor].n_pinned += change;
}

static void set_fate(Ledger *l, Entry *entry, Fate fate)
{
    expect(l, entry->fate <= IN_FLIGHT);
    count_queued(l, entry, -1);
    entry->fate = fate;
    count_queued(l, entry, 1);
    if (fate > IN_FLIGHT)
        l->by_id[entry->request.id] = NULL;
}

static bool is_cancelled(const Account *a)
{
    return a->busy && a->entry && a->entry->fate == CANCELLED;
}

static bool may_serve(const Ledger *l, const Account *a, const Request *request)
{
    return request->actor == ANY_ACTOR ? a->ready && a->role == request->role
                                       : a == &l->actors[request->actor];
}

static bool has_work(const Ledger *l, const Account *a)
{
    return a->n_pinned || (a->ready && l->n_unpinned[a->role]);
}

static bool computes(const Account *a)
{
    return a->busy && a->entry && !a->entry->request.light;
}

/* One that is too large for the room may still have it to itself. */
static bool fits_on(const Ledger *l, const Account *a, int gpu)
{
    size_t others = 0;
    for (const Account *b = l->actors; b < l->actors + MAX_ACTORS; b++)
        others += b != a && b->awake ? account_room(b, gpu) : 0;
    return !others || others + account_room(a, gpu) <= l->shared_room[gpu];
}

static bool fits(const Ledger *l, const Account *a)
{
    for (int i = 0; i < MOST_RANKS; i++)
        if (a->ranks[i].on_gpu && !fits_on(l, a, gpu_of(&a->ranks[i])))
            return false;
    return true;
}

static void check_turns(const Ledger *l, const Needs *rank)
{
    int cores = 0, using_cores = 0, using_gpu = 0;
    for (const Account *b = l->actors; b < l->actors + MAX_ACTORS; b++) {
        int taken = computes(b) ? cores_on(b, rank->node) : 0;
        cores += taken;
        using_cores += taken > 0;
        using_gpu +=
            rank->on_gpu && (computes(b) || (b->busy && !b->entry)) && is_on(b, gpu_of(rank));
    }
    expect(l, cores <= l->limits.cores || using_cores == 1);
    expect(l, using_gpu <= 1);
}

static void check_sleep(const Ledger *l, const Account *a)
{
    bool room_is_wanted = false;
    for (int gpu = 0; gpu < N_NODES * N_GPUS; gpu++)
        for (const Account *b = l->actors; b < l->actors + MAX_ACTORS && account_room(a, gpu); b++)
            room_is_wanted |=
                b != a && !b->busy && is_on(b, gpu) && has_work(l, b) && !fits_on(l, b, gpu);
    expect(l, room_is_wanted && a->awake);
}

static void start_entry(Ledger *l, const Account *a, Entry *entry)
{
    expect(l, entry && entry->fate == QUEUED);
    expect(l, may_serve(l, a, &entry->request));
    expect(l, fits(l, a));
    for (const Entry *older = l->entries; older < entry; older++)
        expect(l, older->fate != QUEUED || !may_serve(l, a, &older->request));
    set_fate(l, entry, IN_FLIGHT);
}

static int64_t id_served(const Account *a)
{
    return a->entry ? a->entry->request.id : SLEEP_REQUEST;
}

static void note_send(Ledger *l, Account *a, const Event *event, const Action *action)
{
    if (a->busy) {
        expect(l, action->ticket == a->ticket && action->request == id_served(a));
        expect(l, !is_cancelled(a) && event->time - a->sent >= l->limits.resend_interval);
        a->sent = event->time;
        return;
    }
    expect(l, a->joined && !a->draining && !event->more_follow);
    expect(l, action->ticket > l->last_ticket && action->request >= SLEEP_REQUEST);
    a->entry = action->request == SLEEP_REQUEST ? NULL : l->by_id[action->request];
    if (action->request == SLEEP_REQUEST)
        check_sleep(l, a);
    else
        start_entry(l, a, a->entry);
    a->busy = a->awake = true;
    a->received = false;
    a->ticket = l->last_ticket = action->ticket;
    a->sent = a->progressed = event->time;
    for (int i = 0; i < MOST_RANKS; i++)
        if (a->ranks[i].cores || a->ranks[i].on_gpu)
            check_turns(l, &a->ranks[i]);
}

static bool answers(const Event *event, const Account *a)
{
    return event->kind == EVENT_REPLY && a->busy && event->inbox.ticket == a->ticket;
}

static void note_complete(Ledger *l, Account *a, const Event *event, const Action *action)
{
    expect(l, event->actor == action->actor && answers(event, a));
    expect(l, action->request == id_served(a));
    if (a->entry)
        set_fate(l, a->entry, COMPLETED);
    a->awake = a->entry != NULL;
    a->busy = false;
}

static bool is_silent(const Ledger *l, const Account *a, double time)
{
    return time - a->heard > l->limits.heartbeat_timeout;
}

static bool is_stalled(const Ledger *l, const Account *a, double time)
{
    return a->busy && time - a->progressed > l->limits.stall_timeout;
}

static void note_gone(Ledger *l, Account *a, const Event *event, const Action *action)
{
    if (action->kind == ACTION_RELEASE)
        expect(l, a->draining && !a->busy);
    else if (action->cause == LOST_EXITED)
        expect(l, event->kind == EVENT_EXIT && event->actor == action->actor);
    else
        expect(l, (action->cause == LOST_SILENT ? is_silent : is_stalled)(l, a, event->time));
    bool goes_back =
        a->busy && a->entry && a->entry->fate == IN_FLIGHT && a->entry->request.actor == ANY_ACTOR;
    expect(l, action->request == (goes_back ? a->entry->request.id : NO_REQUEST));
    if (goes_back)
        set_fate(l, a->entry, QUEUED);
    for (Entry *entry = l->entries; entry < l->entries + l->n_entries; entry++)
        if (entry->fate <= IN_FLIGHT && entry->request.actor == action->actor)
            set_fate(l, entry, DROPPED);
    *a = (Account){0};
}

static void note_heartbeat(const Ledger *l, Account *a, const Event *event)
{
    a->joined = true;
    if (event->progress > a->progress) {
        a->progress = event->progress;
        a->progressed = event->time;
    }
    bool is_current = event->inbox.ticket == a->ticket;
    a->received |= is_current;
    bool never_got_it = !a->received && event->time - a->sent >= l->limits.resend_interval;
    if (is_cancelled(a) && (never_got_it || (is_current && event->inbox.answered)))
        a->busy = false;
}

static void note_event(Ledger *l, const Event *event)
{
    Account *a = &l->actors[event->actor];
    Entry **by_id = &l->by_id[event->request.id];
    if (event->kind == EVENT_SUBMIT) {
        expect(l, l->n_entries < MAX_REQUESTS && !*by_id);
        *by_id = &l->entries[l->n_entries++];
        **by_id = (Entry){event->request, QUEUED};
        count_queued(l, *by_id, 1);
    }
    if (event->kind == EVENT_CANCEL && *by_id)
        set_fate(l, *by_id, CANCELLED);
    if (event->kind == EVENT_HEARTBEAT)
        note_heartbeat(l, a, event);
    if (event->kind == EVENT_HEARTBEAT || event->kind == EVENT_REPLY)
        a->heard = event->time;
    if (answers(event, a) && is_cancelled(a))
        a->busy = false;
    a->ready |= event->kind == EVENT_READY;
    a->draining |= event->kind == EVENT_DRAIN;
}

/* What should have been done by now has been. */
static void check_nothing_is_due(const Ledger *l, const Dispatch *dispatch, const Event *event)
{
    int queued[N_ROLES];
    memcpy(queued, l->n_unpinned, sizeof queued);
    bool anyone_works = false, anyone_waits = false;
    for (const Account *a = l->actors; a < l->actors + MAX_ACTORS; a++) {
        if (!a->live)
            continue;
        queued[a->role] += a->n_pinned;
        expect(l, !a->draining || a->busy);
        if (event->kind == EVENT_TICK)
            expect(l, !is_silent(l, a, event->time) && !is_stalled(l, a, event->time));
        bool waits = !event->more_follow && a->joined && !a->busy && has_work(l, a);
        bool shares = false;
        for (int i = 0; i < MOST_RANKS && !shares; i++)
            shares = a->ranks[i].cores || a->ranks[i].on_gpu;
        expect(l, !waits || shares);
        anyone_waits |= waits;
        anyone_works |= a->busy && shares;
    }
    expect(l, anyone_works || !anyone_waits);
    expect(l, !answers(event, &l->actors[event->actor]));
    expect(l, event->kind != EVENT_EXIT || !l->actors[event->actor].live);
    for (int role = 0; role < N_ROLES; role++)
        expect(l, dispatch_queued(dispatch, (Role)role) == queued[role]);
}

int ledger_handle(Ledger *l, Dispatch *dispatch, const Event *event, const Action **actions)
{
    note_event(l, event);
    int n = dispatch_handle(dispatch, event, actions);
    for (int i = 0; i < n; i++) {
        const Action *action = &(*actions)[i];
        Account *a = &l->actors[action->actor];
        expect(l, a->live);
        if (action->kind == ACTION_SEND)
            note_send(l, a, event, action);
        else if (action->kind == ACTION_COMPLETE)
            note_complete(l, a, event, action);
        else
            note_gone(l, a, event, action);
    }
    check_nothing_is_due(l, dispatch, event);
    return n;
}
