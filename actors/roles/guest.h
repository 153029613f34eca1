/* How an actor that was started by hand loads: the run's request is about another host. */
#pragma once

#include "actors/roles/actor.h"

/* Settles actor->config for this host, gets the model's files, and has the request name them. For
 * MESSAGE_LOAD, once its config is read, and MESSAGE_LOAD_FURTHER. */
Status guest_adapt_load(Actor *actor, Message *request, Error *err);
