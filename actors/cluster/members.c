/* How an actor enters the run and gets its model. */
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "actors/cluster/state.h"
#include "base/log.h"

enum { MAX_GUESTS = 4096 };

static int by_peer(const void *a, const void *b)
{
    PeerId first = *(const PeerId *)a, second = *(const PeerId *)b;
    return (first > second) - (first < second);
}

Member *member_find(const Cluster *c, PeerId peer)
{
    Member **found = tfind(&peer, &c->by_peer, by_peer);
    return found ? *found : NULL;
}

Member *member_add(Cluster *c, Member member, Needs needs)
{
    Member *m = COPY(&member, 1);
    needs.prepares = true;
    m->number = dispatch_add_actor(c->dispatch, m->role, needs, c->time);
    m->lane = c->n_lanes++;
    trace_add_lane(c->trace, m->lane, m->role);
    c->n_numbers = MAX(c->n_numbers, m->number + 1);
    RESERVE(c->members, c->members_capacity, (size_t)c->n_numbers);
    c->members[m->number] = m;
    if (!tsearch(m, &c->by_peer, by_peer))
        out_of_memory(1, sizeof *m);
    c->troops[m->role].n_members++;
    c->n_guests += m->replica == GUEST;
    return m;
}

static void forget_load(Member *m)
{
    if (m->load)
        message_free(&m->load->request);
    free(m->load);
    m->load = NULL;
}

void member_remove(Cluster *c, Member *m)
{
    tdelete(m, &c->by_peer, by_peer);
    c->members[m->number] = NULL;
    c->troops[m->role].n_members--;
    c->n_guests -= m->replica == GUEST;
    c->unsettled = true;
    forget_load(m);
    published_free(&m->lent);
    free(m->failure);
    free(m);
}

char *member_name(const Member *m)
{
    if (m->replica == GUEST)
        return string_format("the %s on %s (rank 0, process %d)", role_name(m->role), m->host.text,
                             m->pid);
    if (m->replica == 0)
        return string_format("the %s (rank 0, process %d)", role_name(m->role), m->pid);
    return string_format("the %s (replica %d, rank 0, process %d)", role_name(m->role), m->replica,
                         m->pid);
}

static Text text_of(const char *string)
{
    return text_from(string, strlen(string));
}

static Text text_taking(char *string)
{
    Text text = text_of(string);
    free(string);
    return text;
}

static Message load_request(const Cluster *c, const Member *m, const Config *config)
{
    const ActorPlan *planned = &c->plan.actors[m->role];
    const RunInputs *inputs = c->plan.inputs;
    Message request = {.type = m->n_loaded ? MESSAGE_LOAD_FURTHER : MESSAGE_LOAD,
                       .config = text_taking(config_dump(config)),
                       .max_length = planned->max_length,
                       .unit_samples = planned->unit_samples,
                       .backward = c->plan.purpose == FOR_TRAINING};
    if (m->role == REWARD && planned->has_model) {
        const RewardModel *model = &inputs->reward_models[m->n_loaded];
        request.source = model->source;
        request.folder = text_of(model->folder.text);
        request.by_text = model->by_text;
        request.max_length = model->max_length;
    } else {
        request.folder = text_of(inputs->folders[m->role].text);
    }
    if (c->start.is_saved[m->role]) {
        request.checkpoint = text_of(c->start.checkpoint.text);
        request.version = c->start.versions[m->role];
    }
    return request;
}

static void submit_load(Cluster *c, Member *m, Message request)
{
    m->load = NEW(Job, 1);
    *m->load = (Job){m->role, request};
    queue_job(c, m->load, m->number);
}

/* One that maps another's base waits until that is there. */
void member_load_next(Cluster *c, Member *m)
{
    if (m->ready || m->load || m->dismissed || m->draining)
        return;
    if (m->replica == GUEST) {
        Message request = load_request(c, m, cluster_config(c));
        request.text = text_taking(json_dumps(c->catalogue, JSON_COMPACT));
        submit_load(c, m, request);
        return;
    }
    Seat seat = plan_seat(&c->plan, m->role, m->replica, 0);
    const Troop *lenders = &c->troops[seat.lender];
    const Member *lender = lenders->n_posts ? lenders->posts[0].member : NULL;
    bool borrows = seat.base_use == BASE_BORROWED;
    if (borrows && (!lender || !lender->ready || lender->dismissed))
        return;
    Message request = load_request(c, m, &seat.config);
    request.base_use = seat.base_use;
    request.planned_bytes = (int64_t)seat.tensor_bytes;
    if (borrows) {
        request.weights = published_copy(&lender->lent);
        m->lender = lender;
    }
    submit_load(c, m, request);
}

void member_take_load(Cluster *c, Member *m, const Message *reply)
{
    forget_load(m);
    if (reply->status) {
        member_fail_load(c, m, reply);
        return;
    }
    if (!m->n_loaded++)
        m->lent = published_copy(&reply->weights);
    if (m->role == REWARD && m->n_loaded < c->plan.inputs->n_reward_models) {
        member_load_next(c, m);
        return;
    }
    m->ready = c->unsettled = true;
    queue_event(c, (Event){.kind = EVENT_READY, .actor = m->number});
    if (m->replica != GUEST)
        return;
    char *name = member_name(m);
    log_info("%s has joined", name);
    free(name);
}

void member_drain(Cluster *c, Member *m)
{
    if (!m->draining)
        queue_event(c, (Event){.kind = EVENT_DRAIN, .actor = m->number});
    m->draining = true;
}

void member_dismiss(Cluster *c, Member *m)
{
    m->dismissed = true;
    queue_event(c, (Event){.kind = EVENT_EXIT, .actor = m->number});
}

void member_give_up(Cluster *c, Member *m, const char *reason)
{
    if (!m->failure)
        m->failure = string_format("failed: %s", reason ? reason : "no reason given");
    queue_event(c, (Event){.kind = EVENT_EXIT, .actor = m->number});
}

static Status check_guest(const Cluster *c, const Hello *hello, Error *err)
{
    if (!string_is(hello->program_version.data, TROUPE_VERSION))
        return bad_input(err, "the run is served by troupe %s; join it with the same version",
                         TROUPE_VERSION);
    if (!c->folder || hello->role == POLICY || hello->role == CRITIC)
        return bad_input(err, "the run starts its %s itself", role_name(hello->role));
    if (!c->plan.actors[hello->role].runs)
        return bad_input(err, "the run has no use for a %s", role_name(hello->role));
    if (c->n_guests >= MAX_GUESTS)
        return bad_input(err, "the run has %d guests, and takes no more", MAX_GUESTS);
    return OK;
}

/* One on this host takes turns for its cores, as the run's own actors do. */
static Needs guest_needs(const Cluster *c, PeerId peer, const Hello *hello)
{
    if (peer_is_remote(peer) || !c->plan.actors[hello->role].has_model ||
        role_placement(cluster_config(c), hello->role)->device != DEVICE_CPU)
        return (Needs){0};
    return (Needs){.cores = hello->threads ? hello->threads : available_cores()};
}

static void admit(Cluster *c, PeerId peer, const Hello *hello)
{
    Member guest = {peer, hello->role, .replica = GUEST, .pid = hello->pid, .heard = true};
    for (size_t i = 0; i < MIN(hello->host.length, sizeof guest.host.text - 1); i++) {
        char letter = hello->host.data[i];
        guest.host.text[i] = (char)(letter > ' ' && letter <= '~' ? letter : '?');
    }
    Member *m = member_add(c, guest, guest_needs(c, peer, hello));
    queue_event(c, (Event){.kind = EVENT_HEARTBEAT, .actor = m->number});
    member_load_next(c, m);
}

void greet_stranger(Cluster *c, PeerId peer, const Message *heartbeat)
{
    Error err;
    if (peer == (PeerId)heartbeat->hello.pid) /* The last words of a child. */
        return;
    if (heartbeat->leaving || heartbeat->ticket) {
        send_to(c, peer, &(Message){.type = heartbeat->leaving ? MESSAGE_STOP : MESSAGE_REJOIN});
    } else if (check_guest(c, &heartbeat->hello, &err)) {
        Message stop = {.type = MESSAGE_STOP, .status = BAD_INPUT, .error = text_of(err.message)};
        send_to(c, peer, &stop);
        message_free(&stop);
    } else {
        admit(c, peer, &heartbeat->hello);
    }
}
