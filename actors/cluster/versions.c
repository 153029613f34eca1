/* Where the published versions of the policy lie, and their way to other hosts. */
#include <stdlib.h>

#include "actors/cluster/state.h"
#include "actors/roles/shelf.h"
#include "actors/roles/weight_sync.h"

static int slot_of(const Cluster *c, int64_t version)
{
    for (int i = 0; i < (int)LENGTH(c->published); i++)
        if (c->published[i].weights.bytes && c->published[i].version == version)
            return i;
    return -1;
}

const PublishedWeights *versions_find(const Cluster *c, int64_t version)
{
    int slot = slot_of(c, version);
    return slot < 0 ? NULL : &c->published[slot].weights;
}

void versions_take(Cluster *c, const Job *job, const Message *reply)
{
    int slot = slot_of(c, job->request.version);
    c->is_copying &= job != &c->copying;
    if (reply->status || (slot < 0 && job == &c->copying))
        return;
    if (slot < 0) { /* The oldest goes, as in the policy. */
        slot = c->next_slot;
        c->next_slot = (slot + 1) % sync_slots(cluster_config(c));
    }
    published_free(&c->published[slot].weights);
    c->published[slot] = (KeptVersion){job->request.version, published_copy(&reply->weights)};
}

void versions_forget(Cluster *c)
{
    for (size_t i = 0; i < LENGTH(c->published); i++)
        published_free(&c->published[i].weights);
    if (c->is_copying)
        queue_event(c, (Event){.kind = EVENT_CANCEL, .request.id = job_id(&c->copying)});
    c->is_copying = false;
    c->next_slot = 0;
}

/* A version that was published on a GPU before the guest came has no copy on the host. The guest
 * asks again while the policy makes one. */
static void ask_for_host_copy(Cluster *c, int64_t version)
{
    if (c->is_copying)
        return;
    c->is_copying = true;
    c->copying = (Job){POLICY, {.type = MESSAGE_PUBLISH, .version = version, .to_host = true}};
    queue_job(c, &c->copying, ANY_ACTOR);
}

/* False if the answer comes later. */
static bool read_weights(Cluster *c, PeerId asker, const Message *fetch, Message *piece)
{
    const PublishedWeights *weights = versions_find(c, fetch->version);
    const Member *policy = weights ? c->troops[POLICY].posts[0].member : NULL;
    WeightPart part;
    if (!policy || fetch->piece.part >= policy->n_ranks ||
        !published_part(weights, fetch->piece.part, &part)) {
        *piece = (Message){.type = MESSAGE_PIECE,
                           .version = fetch->version,
                           .piece.part = fetch->piece.part,
                           .status = FAILED};
        text_appendf(&piece->error, "version %lld of the weights is no longer kept",
                     (long long)fetch->version);
        return true;
    }
    PeerId holder = policy->ranks[fetch->piece.part].peer;
    if (!part.bytes) {
        ask_for_host_copy(c, fetch->version);
        return false;
    }
    if (peer_is_remote(holder)) {
        Message relayed = {.type = MESSAGE_FETCH,
                           .version = fetch->version,
                           .piece = fetch->piece,
                           .weights = *weights};
        relayed.piece.asker = asker;
        send_to(c, holder, &relayed);
        return false;
    }
    *piece = shelf_read_weights(weights, fetch);
    return true;
}

void answer_fetch(Cluster *c, PeerId asker, const Message *fetch)
{
    Message piece;
    if (fetch->piece.name.length)
        piece = shelf_read_file(c->catalogue, fetch);
    else if (!read_weights(c, asker, fetch, &piece))
        return;
    send_to(c, asker, &piece);
    message_free(&piece);
}

void relay_piece(Cluster *c, const Rank *holder, const Message *piece)
{
    if (holder->member->role == POLICY && rank_find(c, piece->piece.asker))
        send_to(c, piece->piece.asker, piece);
}

static bool fetches(const Member *m)
{
    return m->replica == GUEST && peer_is_remote(m->ranks->peer);
}

bool versions_may_be_fetched(const Cluster *c)
{
    for (int i = 0; i < c->n_numbers && c->n_guests; i++)
        if (c->members[i] && c->members[i]->role == GENERATOR && fetches(c->members[i]))
            return true;
    return cluster_config(c)->cluster.launcher != LAUNCHER_LOCAL;
}

bool versions_are_mapped_from_gpu(const Cluster *c, const Member *m)
{
    const Config *config = cluster_config(c);
    SyncRoute route = sync_route(config, c->plan.purpose);
    return m->role == GENERATOR && !fetches(m) && (route == SYNC_MAPPED || route == SYNC_COPIED) &&
           config->generator.placement.device == DEVICE_CUDA;
}
