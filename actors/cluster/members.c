/* An actor's entry in the books, and how it gets its model. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "actors/cluster/state.h"
#include "base/log.h"

Member *member_add(Cluster *c, Member member, Needs *ranks)
{
    Member *m = COPY(&member, 1);
    m->ranks = NEW(Rank, m->n_ranks);
    for (int i = 0; i < m->n_ranks; i++) {
        m->ranks[i].member = m;
        ranks[i].prepares = true;
    }
    m->added_at = c->time;
    m->number = dispatch_add_ranks(c->dispatch, m->role, ranks, m->n_ranks, c->time);
    m->lane = c->n_lanes++;
    trace_add_lane(c->trace, m->lane, m->role);
    c->n_numbers = MAX(c->n_numbers, m->number + 1);
    RESERVE(c->members, c->members_capacity, (size_t)c->n_numbers);
    c->members[m->number] = m;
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
    ranks_release(c, m);
    c->members[m->number] = NULL;
    c->troops[m->role].n_members--;
    c->n_guests -= m->replica == GUEST;
    c->unsettled = true;
    forget_load(m);
    published_free(&m->lent);
    text_free(&m->world_id);
    free(m->failure);
    free(m);
}

char *rank_name(const Rank *rank)
{
    const Member *m = rank->member;
    Text name = {0};
    text_appendf(&name, "the %s", role_name(m->role));
    if (m->replica == GUEST || peer_is_remote(rank->peer))
        text_appendf(&name, " on %s", rank->host.text);
    text_appendf(&name, " (");
    if (m->replica > 0)
        text_appendf(&name, "replica %d, ", m->replica);
    text_appendf(&name, "rank %d", rank_number(rank));
    if (rank->pid)
        text_appendf(&name, ", process %d", rank->pid);
    text_appendf(&name, ")");
    return name.data;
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
static void load_in_seat(Cluster *c, Member *m)
{
    Seat seat = plan_seat(&c->plan, m->role, m->replica, 0);
    const Troop *lenders = &c->troops[seat.lender];
    const Member *lender = lenders->n_posts ? lenders->posts[0].member : NULL;
    bool borrows = seat.base_use == BASE_BORROWED;
    if (borrows && (!lender || !lender->ready || lender->dismissed))
        return;
    Message request = load_request(c, m, &seat.config);
    request.base_use = seat.base_use;
    if (m->n_ranks > 1)
        request.world_id = text_from(m->world_id.data, m->world_id.length);
    Path directory;
    if (member_is_by_hand(m) && getcwd(directory.text, sizeof directory.text))
        request.directory = text_of(directory.text);
    if (borrows) {
        request.weights = published_copy(&lender->lent);
        m->lender = lender;
    }
    submit_load(c, m, request);
}

void member_load_next(Cluster *c, Member *m)
{
    /* Until the run has chosen the checkpoint to go back to. */
    bool is_early = c->rolling_back && role_trains(m->role, c->plan.purpose);
    if (m->ready || m->load || m->dismissed || m->draining || m->n_arrived < m->n_ranks || is_early)
        return;
    if (m->replica == GUEST) {
        Message request = load_request(c, m, cluster_config(c));
        request.text = text_taking(json_dumps(c->catalogue, JSON_COMPACT));
        submit_load(c, m, request);
    } else if (m->n_ranks > 1 && !m->world_id.length) {
        submit_load(c, m, (Message){MESSAGE_CONVENE, .on_gpu = role_is_on_gpus(&c->plan, m->role)});
    } else {
        load_in_seat(c, m);
    }
}

void member_address_load(const Cluster *c, const Member *m, int rank, Message *request)
{
    if (m->replica == GUEST)
        return;
    request->rank = rank;
    request->patience = cluster_config(c)->cluster.heartbeat_timeout;
    request->planned_bytes = (int64_t)plan_seat(&c->plan, m->role, m->replica, rank).tensor_bytes;
    request->local_rank = request->local_ranks = 0;
    for (int i = 0; i < m->n_ranks; i++) {
        bool is_near = string_is(m->ranks[i].host.text, m->ranks[rank].host.text);
        request->local_rank += is_near && i < rank;
        request->local_ranks += is_near;
    }
}

void member_take_load(Cluster *c, Member *m, const Message *reply)
{
    bool has_convened = m->load->request.type == MESSAGE_CONVENE;
    forget_load(m);
    if (reply->status) {
        member_fail_load(c, m, reply);
        return;
    }
    if (has_convened)
        m->world_id = text_from(reply->world_id.data, reply->world_id.length);
    else if (!m->n_loaded++)
        m->lent = published_copy(&reply->weights);
    if (has_convened || (m->role == REWARD && m->n_loaded < c->plan.inputs->n_reward_models)) {
        member_load_next(c, m);
        return;
    }
    m->ready = c->unsettled = true;
    queue_event(c, (Event){.kind = EVENT_READY, .actor = m->number});
    if (!member_is_by_hand(m))
        return;
    char *name = rank_name(m->ranks);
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

void member_blame(Cluster *c, const Rank *culprit, char *deed)
{
    Member *m = culprit->member;
    if (m->failure) {
        free(deed);
    } else {
        m->failure = deed;
        m->culprit = culprit;
    }
    queue_event(c, (Event){.kind = EVENT_EXIT, .actor = m->number});
}

void member_give_up(Cluster *c, const Rank *culprit, const char *error)
{
    member_blame(c, culprit, string_format("failed: %s", error ? error : "no reason given"));
}
