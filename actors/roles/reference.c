/* The reference: a frozen language model that gives log-probabilities. */
#include "actors/roles/actor.h"

static Status load(Actor *actor, Message *request, Message *reply UNUSED, Error *err)
{
    TRY(actor_take_memory(actor, request, err));
    return actor_fill_model(actor, err);
}

const Handlers reference_handlers = {[MESSAGE_LOAD] = load, [MESSAGE_READ_OUT] = actor_read_out};
