/* Where the published versions of the policy lie, and their way to other hosts. */
#include <stdlib.h>

#include "actors/cluster/shelf.h"
#include "actors/cluster/state.h"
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

void answer_fetch(Cluster *c, PeerId asker, const Message *fetch)
{
    const PublishedWeights *weights = versions_find(c, fetch->version);
    Message piece = {.type = MESSAGE_PIECE, .version = fetch->version};
    if (fetch->piece.name.length) {
        piece = shelf_read_file(c->catalogue, fetch);
    } else if (!weights) {
        piece.status = FAILED;
        text_appendf(&piece.error, "version %lld of the weights is no longer kept",
                     (long long)fetch->version);
    } else if (weights->host_file.length) {
        piece = shelf_read_weights(weights, fetch);
    } else {
        ask_for_host_copy(c, fetch->version);
        return;
    }
    send_to(c, asker, &piece);
    message_free(&piece);
}
