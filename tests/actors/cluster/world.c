#include "tests/actors/cluster/world.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/random.h"

World *world_create(uint64_t seed, DispatchLimits limits, Tally *tally)
{
    World *w = NEW(World, 1);
    w->ledger = (Ledger){.seed = seed, .limits = limits};
    w->ledger.entries = alloc_resized(NULL, MAX_REQUESTS, sizeof(Entry));
    w->arriving = alloc_resized(NULL, MAX_DELAY + 1, sizeof *w->arriving);
    w->dispatch = dispatch_create(limits);
    w->tally = tally;
    return w;
}

void world_destroy(World *w)
{
    dispatch_destroy(w->dispatch);
    free(w->ledger.entries);
    free(w->arriving);
    free(w);
}

int world_draw(World *w, int limit)
{
    return (int)(random_bits(w->ledger.seed, w->draws++) % (uint64_t)limit);
}

static void transmit(World *w, bool to_actor, Event event, Work work)
{
    const FakeActor *a = &w->actors[event.actor];
    int luck = w->calm ? 9 : world_draw(w, 10);
    int copies = luck < 2 || w->now < a->cut_off_until ? 0 : luck < 4 ? 2 : 1;
    for (int i = 0; i < copies; i++) {
        int delay = w->calm ? 1 : 1 + world_draw(w, world_draw(w, 6) ? 2 : MAX_DELAY);
        int slot = (w->now + delay) % (MAX_DELAY + 1);
        expect(&w->ledger, w->n_arriving[slot] < MAX_PACKETS);
        w->arriving[slot][w->n_arriving[slot]++] = (Packet){a->life, to_actor, event, work};
    }
}

static void carry_out(World *w, const Action *action, const Packet *cause, int64_t last_ticket)
{
    FakeActor *a = &w->actors[action->actor];
    if (action->kind == ACTION_SEND) {
        Work work = {action->ticket, w->ledger.actors[action->actor].entry};
        transmit(w, true, (Event){.actor = action->actor}, work);
        w->tally->resent += action->ticket <= last_ticket;
    } else if (action->kind == ACTION_COMPLETE && action->request == SLEEP_REQUEST) {
        expect(&w->ledger, !a->awake);
        w->tally->sleeps++;
    } else if (action->kind == ACTION_COMPLETE) {
        /* The reply is to this request, and not to an earlier one with its id. */
        const Entry *answered = cause->work.entry;
        expect(&w->ledger,
               answered && answered->fate == COMPLETED && answered->request.id == action->request);
        w->tally->completed++;
    } else {
        expect(&w->ledger, action->kind == ACTION_RELEASE || a->at_fault);
        w->tally->released += action->kind == ACTION_RELEASE;
        w->tally->lost[action->cause] += action->kind == ACTION_LOSE;
        w->tally->reissued += action->request != NO_REQUEST;
        *a = (FakeActor){0};
    }
}

static void reach_dispatch(World *w, Packet packet)
{
    const Action *actions;
    int64_t last_ticket = w->ledger.last_ticket;
    packet.event.time = w->now;
    int n = ledger_handle(&w->ledger, w->dispatch, &packet.event, &actions);
    for (int i = 0; i < n; i++)
        carry_out(w, &actions[i], &packet, last_ticket);
    w->tally->events++;
}

void world_tell_dispatch(World *w, Event event)
{
    reach_dispatch(w, (Packet){.event = event});
}

const Entry *world_submit(World *w, Request request, bool more_follow)
{
    Ledger *l = &w->ledger;
    for (request.id = 0; l->by_id[request.id]; request.id++)
        expect(l, request.id + 1 < MAX_IDS);
    for (const Account *a = l->actors; a < l->actors + MAX_ACTORS; a++)
        w->tally->ids_reused_in_flight += a->busy && a->entry && a->entry->request.id == request.id;
    world_tell_dispatch(w, (Event){EVENT_SUBMIT, .request = request, .more_follow = more_follow});
    return &l->entries[l->n_entries - 1];
}

void world_add_actor(World *w, Role role, const Needs *ranks, int n_ranks)
{
    int number = dispatch_add_ranks(w->dispatch, role, ranks, n_ranks, w->now);
    ledger_add_actor(&w->ledger, number, role, ranks, n_ranks, w->now);
    w->actors[number] = (FakeActor){.life = ++w->lives};
    if (ranks[0].prepares)
        w->actors[number].load =
            world_submit(w, (Request){.role = role, .actor = number, .light = true}, false);
}

static void send_reply(World *w, int number)
{
    Work done = w->actors[number].done;
    transmit(w, false, (Event){EVENT_REPLY, .actor = number, .inbox = {done.ticket}}, done);
}

static void reach_actor(World *w, const Packet *packet)
{
    FakeActor *a = &w->actors[packet->event.actor];
    if (w->now < a->stopped_until)
        return;
    InboxVerdict verdict = inbox_receive(&a->inbox, packet->work.ticket);
    if (verdict == INBOX_REPEAT_REPLY)
        send_reply(w, packet->event.actor);
    if (verdict != INBOX_SERVE)
        return;
    /* Only a cancelled request, which dispatch took for lost, can be in the way. */
    for (int i = 0; i < a->n_backlog; i++)
        expect(&w->ledger, a->backlog[i].entry && a->backlog[i].entry->fate == CANCELLED);
    expect(&w->ledger, a->n_backlog < MAX_BACKLOG);
    w->tally->served_behind_another += a->n_backlog > 0;
    a->backlog[a->n_backlog++] = packet->work;
}

static void check_room(const World *w, int gpu)
{
    size_t held = 0;
    for (int i = 0; i < MAX_ACTORS; i++)
        held += w->actors[i].awake ? account_room(&w->ledger.actors[i], gpu) : 0;
    expect(&w->ledger, held <= MAX_ROOM);
}

static void begin_work(World *w, FakeActor *a, const Account *account)
{
    const Entry *entry = a->backlog[0].entry;
    expect(&w->ledger, a->backlog[0].ticket > a->last_ticket);
    a->last_ticket = a->backlog[0].ticket;
    /* A few outlast the stall timeout, making progress all along. */
    bool is_long = !w->calm && world_draw(w, 200) == 0;
    a->seconds_left = is_long ? (int)w->ledger.limits.stall_timeout + 5 : 1 + world_draw(w, 4);
    if (!entry)
        return;
    a->awake = true;
    for (int gpu = 0; gpu < N_NODES * N_GPUS; gpu++)
        if (account_room(account, gpu))
            check_room(w, gpu);
    w->tally->served_after_cancel += entry->fate == CANCELLED;
    if ((account->role == POLICY || account->role == CRITIC) && entry != a->load) {
        expect(&w->ledger, !a->last_served || entry > a->last_served);
        a->last_served = entry;
    }
}

static void work_one_second(World *w, int number)
{
    FakeActor *a = &w->actors[number];
    if (!a->seconds_left)
        begin_work(w, a, &w->ledger.actors[number]);
    a->progress++;
    if (--a->seconds_left)
        return;
    a->done = a->backlog[0];
    memmove(a->backlog, a->backlog + 1, (size_t)--a->n_backlog * sizeof *a->backlog);
    a->awake = a->done.entry != NULL;
    a->inbox.answered = a->done.ticket == a->inbox.ticket;
    send_reply(w, number);
}

static void run_actor(World *w, int number)
{
    FakeActor *a = &w->actors[number];
    if (a->n_backlog && !a->hung)
        work_one_second(w, number);
    Event heartbeat = {EVENT_HEARTBEAT, .actor = number, .inbox = a->inbox,
                       .progress = a->progress};
    transmit(w, false, heartbeat, (Work){0});
    if (a->load && a->load->fate == COMPLETED && world_draw(w, 8) == 0) /* And again, later. */
        world_tell_dispatch(w, (Event){EVENT_READY, .actor = number});
}

void world_pass_second(World *w)
{
    int slot = ++w->now % (MAX_DELAY + 1);
    for (int i = 0; i < w->n_arriving[slot]; i++) {
        Packet *packet = &w->arriving[slot][i];
        packet->event.more_follow = world_draw(w, 8) == 0;
        if (packet->life != w->actors[packet->event.actor].life)
            continue;
        if (packet->to_actor)
            reach_actor(w, packet);
        else
            reach_dispatch(w, *packet);
    }
    w->n_arriving[slot] = 0;
    for (int i = 0; i < MAX_ACTORS; i++)
        if (w->actors[i].life && w->now >= w->actors[i].stopped_until)
            run_actor(w, i);
    world_tell_dispatch(w, (Event){EVENT_TICK});
}
