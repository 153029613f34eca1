/* The reward may have several models. Its actor holds the first as any actor does, and each further
 * one as an Actor of its own on the same device. */
#pragma once

#include "actors/roles/actor.h"

/* A view in which that source is the whole reward. It borrows the config's strings. */
Config config_for_reward_source(const Config *config, int source);
/* Reserves the source's model beside the actor's own. It stays until actor_unreserve. */
Status reward_reserve_further(Actor *actor, int source, const char *folder, int max_length,
                              Error *err);
