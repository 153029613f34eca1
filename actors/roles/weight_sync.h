/* The weights' way from the policy to the generators. With LoRA only the adapter travels. */
#pragma once

#include "actors/roles/actor.h"

typedef enum {
    SYNC_NONE,   /* There is no generator, or it reads its own weights. */
    SYNC_MAPPED, /* One device and type: the generator computes from the published copy. */
    SYNC_COPIED, /* One type, but maybe two devices: it copies into its own weights. */
    SYNC_HOST,   /* Any other mix, or sharded weights: by the hosts' memory, in parts. */
} SyncRoute;

SyncRoute sync_route(const Config *config, Purpose purpose); /* With its placements settled. */
int sync_slots(const Config *config);                        /* The versions that are kept. */
size_t sync_published_bytes(const Actor *policy);            /* Of one, in this rank. */
bool sync_borrows(const Actor *generator); /* Whether it has no weights of its own. */
/* Whether the policy's own weights are the published ones: no generator reads an old
 * version, so they need no copy. sync_share gives it their memory. */
bool sync_is_in_place(const Config *config, Purpose purpose);

Status sync_share(Actor *policy, Error *err);
/* Describes a version that is still kept. Any other must be the current one, and replaces the
 * oldest, which no request may name any more. */
Status sync_publish_request(Actor *policy, const Message *request, PublishedWeights *out,
                            Error *err);
/* Costs nothing if the generator holds these weights already. Its ranks fail together. */
Status sync_adopt(Actor *generator, const PublishedWeights *weights, int64_t version, Error *err);
void sync_detach(Actor *actor); /* Accepts one that shares nothing. */
