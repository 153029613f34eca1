/* How the ranks of an actor find each other. Rank 0 makes an id, and the scheduler hands it round.
 */
#pragma once

#include "actors/roles/actor.h"

Status convene_find(const Collectives **out, bool on_gpu, Error *err);
Status convene_make_id(const Message *request, Message *reply, Error *err);
/* With the actor's device open. Does nothing if it has one rank. */
Status convene_join(Actor *actor, const Message *load, Error *err);
