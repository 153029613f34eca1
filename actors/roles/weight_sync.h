/* The weights' way from the policy to the generator. With LoRA only the adapter travels. */
#pragma once

#include "actors/roles/actor.h"

typedef enum {
    SYNC_NONE,   /* There is no generator, or it reads its own weights. */
    SYNC_MAPPED, /* One device and type: the generator computes from the published copy. */
    SYNC_COPIED, /* Two GPUs and one type: it copies that into weights of its own. */
    SYNC_HOST,   /* Any other mix: plain fp32 in the host's shared memory. */
} SyncRoute;

SyncRoute sync_route(const Config *config, Purpose purpose); /* With its placements settled. */
size_t sync_published_bytes(const Actor *actor);             /* Of the policy or the generator. */

/* The policy's two. Publishing replaces the version before, which no request may name any more. */
Status sync_share(Actor *policy, Error *err);
Status sync_publish(Actor *policy, PublishedWeights *out, Error *err);
Status sync_adopt(Actor *generator, const PublishedWeights *weights, int64_t version, Error *err);
void sync_detach(Actor *actor); /* Accepts one that shares nothing. */
