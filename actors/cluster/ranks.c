/* Makes one actor of several ranks: what all must say before dispatch hears it, and whom to blame
 * when they part ways. */
#include <math.h>
#include <search.h>
#include <stdlib.h>

#include "actors/cluster/state.h"

/* How long a failure that may have followed from another waits for news of that one. */
static const double NEWS_SECONDS = 1.5, MISSED_BEATS_SECONDS = 1;

static int by_peer(const void *a, const void *b)
{
    PeerId first = *(const PeerId *)a, second = *(const PeerId *)b;
    return (first > second) - (first < second);
}

Rank *rank_find(const Cluster *c, PeerId peer)
{
    Rank **found = tfind(&peer, &c->by_peer, by_peer);
    return found ? *found : NULL;
}

void rank_arrive(Cluster *c, Rank *rank, PeerId peer, const Hello *hello)
{
    *rank = (Rank){peer, rank->member, .pid = hello->pid, .heard = c->time};
    for (size_t i = 0; i < MIN(hello->host.length, sizeof rank->host.text - 1); i++) {
        char letter = hello->host.data[i];
        rank->host.text[i] = (char)(letter > ' ' && letter <= '~' ? letter : '?');
    }
    if (!tsearch(rank, &c->by_peer, by_peer))
        out_of_memory(1, sizeof *rank);
    rank->member->n_arrived++;
    c->unsettled = true;
}

static void forget_replies(Member *m)
{
    for (Rank *rank = m->ranks; rank < m->ranks + m->n_ranks; rank++) {
        message_free(&rank->reply);
        rank->answered = false;
    }
    m->n_answered = 0;
    m->has_failed_rank = false;
}

void ranks_release(Cluster *c, Member *m)
{
    forget_replies(m);
    for (Rank *rank = m->ranks; rank < m->ranks + m->n_ranks; rank++)
        if (rank->peer)
            tdelete(rank, &c->by_peer, by_peer);
    free(m->ranks);
}

void ranks_tell(Cluster *c, const Member *m, const Message *message)
{
    for (const Rank *rank = m->ranks; rank < m->ranks + m->n_ranks; rank++)
        if (rank->peer)
            send_to(c, rank->peer, message);
}

const Rank *rank_longest_silent(const Member *m)
{
    const Rank *found = NULL;
    for (const Rank *rank = m->ranks; rank < m->ranks + m->n_ranks; rank++)
        if (rank->peer && (!found || rank->heard < found->heard))
            found = rank;
    return found ? found : m->ranks;
}

/* The others went on until they had to wait for it. */
const Rank *rank_first_stalled(const Member *m)
{
    const Rank *found = NULL;
    for (const Rank *rank = m->ranks; rank < m->ranks + m->n_ranks; rank++)
        if (!rank->answered && (!found || rank->progressed < found->progressed))
            found = rank;
    return found ? found : m->ranks;
}

static const Rank *first_missing(const Member *m)
{
    for (const Rank *rank = m->ranks; rank < m->ranks + m->n_ranks; rank++)
        if (!rank->peer)
            return rank;
    return NULL;
}

/* A request that was withdrawn on its way is not sent again. */
static const Rank *first_left_behind(const Member *m)
{
    for (const Rank *rank = m->ranks; rank < m->ranks + m->n_ranks; rank++)
        if (rank->inbox.ticket != m->ticket)
            return rank;
    return NULL;
}

bool ranks_begin_request(Cluster *c, Member *m)
{
    const Rank *behind = m->n_ranks > 1 ? first_left_behind(m) : NULL;
    if (behind)
        member_give_up(c, behind, "it missed a request that the other ranks may have served");
    forget_replies(m);
    return !behind;
}

Status ranks_send_request(Cluster *c, Member *m, Message request, Error *err)
{
    for (int i = 0; i < m->n_ranks; i++) {
        if (m->ranks[i].answered)
            continue;
        if (m->job && m->job == m->load)
            member_address_load(c, m, i, &request);
        TRY(transport_send(c->transport, m->ranks[i].peer, &request, err));
    }
    return OK;
}

bool ranks_take_heartbeat(Cluster *c, Rank *rank, const Message *heartbeat, Event *out)
{
    Member *m = rank->member;
    rank->heard = c->time;
    rank->inbox = (Inbox){heartbeat->ticket, heartbeat->answered};
    if (heartbeat->progress > rank->progress) {
        rank->progress = heartbeat->progress;
        rank->progressed = c->time;
    }
    m->n_beating += !rank->is_beating;
    rank->is_beating = true;
    if (m->n_beating < m->n_arrived)
        return false;
    m->n_beating = 0;
    *out = (Event){.kind = EVENT_HEARTBEAT, .actor = m->number, .inbox = rank->inbox};
    for (Rank *each = m->ranks; each < m->ranks + m->n_ranks; each++) {
        each->is_beating = false;
        out->progress += each->progress;
        out->inbox.ticket = MIN(out->inbox.ticket, each->inbox.ticket);
        out->inbox.answered &= each->inbox.answered;
    }
    return true;
}

static Rank *first_failed(const Member *m, bool out_of_step)
{
    for (Rank *rank = m->ranks; rank < m->ranks + m->n_ranks; rank++)
        if (rank->reply.status && rank->reply.out_of_step == out_of_step)
            return rank;
    return NULL;
}

static bool is_loading(const Member *m)
{
    return m->job && m->job == m->load;
}

/* Ends the request with this rank's reply. */
static void conclude(Member *m, Rank *rank, Message *out)
{
    *out = rank->reply;
    rank->reply = (Message){0};
    for (const Rank *other = m->ranks; other < m->ranks + m->n_ranks; other++)
        out->flops += other->reply.flops;
    if (out->status && rank != m->ranks && !starts_with(out->error.data, "rank ")) {
        Text named = {0};
        text_appendf(&named, "rank %d: %s", rank_number(rank), out->error.data);
        text_free(&out->error);
        out->error = named;
    }
    forget_replies(m);
}

bool ranks_take_reply(Cluster *c, Rank *rank, Message *reply, Message *out)
{
    Member *m = rank->member;
    rank->heard = c->time;
    if (!m->busy || reply->ticket != m->ticket || rank->answered)
        return false;
    if (reply->unreachable) {
        member_give_up(c, rank, reply->error.data);
        return false;
    }
    if (reply->status && !reply->error.length)
        text_appendf(&reply->error, "no reason given");
    rank->reply = *reply;
    *reply = (Message){0};
    rank->inbox = (Inbox){m->ticket, true};
    rank->answered = true;
    if (rank->reply.status && !m->has_failed_rank)
        m->doubted_at = c->time;
    m->has_failed_rank |= rank->reply.status != OK;
    if (is_loading(m) && rank->reply.status && !rank->reply.out_of_step) {
        conclude(m, rank, out);
        return true;
    }
    if (++m->n_answered < m->n_ranks)
        return false;
    /* An error that all share has left them in step. */
    bool agree = !first_failed(m, true);
    for (int i = 1; i < m->n_ranks; i++)
        agree &= m->ranks[i].reply.status == m->ranks[0].reply.status;
    if (agree)
        conclude(m, m->ranks, out);
    else if (first_failed(m, false))
        member_give_up(c, first_failed(m, false), first_failed(m, false)->reply.error.data);
    return agree;
}

/* The others may yet fail in the same way, as long as they are not waiting for this one. */
static void judge_lone_failure(Cluster *c, const Member *m, const Rank *failed)
{
    double latest = m->doubted_at;
    for (const Rank *rank = m->ranks; rank < m->ranks + m->n_ranks; rank++)
        latest = fmax(latest, rank->progressed);
    if (first_failed(m, true) || c->time - latest > cluster_config(c)->cluster.heartbeat_timeout)
        member_give_up(c, failed, failed->reply.error.data);
}

bool ranks_judge_failure(Cluster *c, Member *m, Message *out)
{
    Rank *alone = first_failed(m, false), *cut_off = first_failed(m, true);
    if (alone)
        judge_lone_failure(c, m, alone);
    if (alone || !cut_off || c->time - m->doubted_at < NEWS_SECONDS)
        return false;
    const Rank *silent = rank_longest_silent(m);
    if (c->time - silent->heard > MISSED_BEATS_SECONDS && silent != cut_off) {
        member_blame(c, silent,
                     string_format("fell silent, and rank %d failed: %s", rank_number(cut_off),
                                   cut_off->reply.error.data));
    } else if (is_loading(m)) {
        conclude(m, cut_off, out);
        return true;
    } else {
        member_give_up(c, cut_off, cut_off->reply.error.data);
    }
    return false;
}

void ranks_watch_crew(Cluster *c, Member *m, Crew *crew)
{
    int ended = crew_first_ended(crew);
    if (ended < 0)
        return;
    char *end = describe_end(crew->children[ended].wait_status);
    if (crew->starter == START_DIRECTLY) {
        member_blame(c, &m->ranks[ended], end);
        return;
    }
    if (m->orphaned_at == 0)
        m->orphaned_at = c->time;
    if (c->time - m->orphaned_at > NEWS_SECONDS) {
        m->blames_starter = !m->failure;
        member_blame(
            c, first_missing(m) ? first_missing(m) : rank_longest_silent(m),
            string_format("ended with its %s, which %s", starter_name(crew->starter), end));
    }
    free(end);
}

/* A starter may take long over many nodes, and the user longer. */
void ranks_await_arrival(Cluster *c, Member *m)
{
    const Config *config = cluster_config(c);
    double patience = fmax(config->cluster.stall_timeout, config->cluster.heartbeat_timeout);
    if (m->starter == START_DIRECTLY && m->n_arrived == 0)
        return; /* Its silence counts as any other. */
    if (c->time - m->added_at > patience) {
        m->blames_starter = m->starter != START_DIRECTLY;
        member_blame(c, first_missing(m),
                     string_format("did not start within %g s (cluster.stall_timeout)", patience));
    } else if (m->n_arrived == 0) {
        queue_event(c, (Event){.kind = EVENT_HEARTBEAT, .actor = m->number});
    }
}
