/* An actor owns one model and answers requests. It knows no algorithm and no sockets. */
#pragma once

#include <dirent.h>

#include "actors/roles/guest_settings.h"
#include "actors/roles/line.h"
#include "actors/roles/role.h"
#include "engines/generate/generator.h"
#include "engines/train/optimizer.h"
#include "engines/train/runner.h"
#include "protocol/message.h"

typedef struct Published Published;

/* Each role makes the parts that it needs when it loads. */
typedef struct Actor {
    Role role;
    Purpose purpose;
    bool configured, loaded, asleep;
    bool unreachable; /* The request under way failed to get another process's weights. */
    bool out_of_step; /* With the other ranks, for good. */
    Config config;
    Placement placement; /* This rank's own. */
    char *folder;        /* Where the model came from. */
    DIR *source; /* A trainer holds that folder open, so that it can save even if the folder moves.
                  */
    int64_t version;

    Device *device;
    Mesh *mesh; /* NULL unless it is one of several ranks. */
    Model *model;
    Tokenizer *tokenizer;
    Runner *runner;
    Optimizer *optimizer;
    Generator *generator;
    Published *published; /* The policy writes it; the generator reads it. */
    bool fetches;         /* The generator is on another host, and gets it over the wire. */
    BaseUse base_use;
    SharedMemory base;     /* Unless it is the actor's own. */
    struct Actor *further; /* The reward's other models; see reward_models.h. */
    int reward_source;     /* That this model scores for. */
    int label;             /* The reward model's output that is the score. */
    int max_length;        /* Of the reward model's input. */

    Line *line;                 /* To the scheduler, while a request is under way. May be NULL. */
    const GuestSettings *guest; /* NULL unless it was started by hand, beyond the plan. */
} Actor;

/* Results for a batch go into request->batch, and reply->parts names them. */
typedef Status (*Handler)(Actor *actor, Message *request, Message *reply, Error *err);
typedef Handler Handlers[N_MESSAGE_TYPES];

extern const Handlers policy_handlers, critic_handlers, reference_handlers, reward_handlers,
    generator_handlers;

/* Always fills *reply, with the error if there is one. Takes the request's batch. */
void actor_handle(Actor *actor, Message *request, Message *reply);
void actor_release(Actor *actor);

static inline const Mesh *actor_mesh(const Actor *actor)
{
    return actor->mesh ? actor->mesh : &MESH_ALONE;
}

/* Shared by the roles. */
GeneratorLimits generator_limits(const Config *config, int max_length);
/* Makes the model and the role's engines on actor->device, and reads no weights. */
Status actor_reserve(Actor *actor, const char *folder, int max_length, int unit_samples,
                     Error *err);
void actor_unreserve(Actor *actor); /* Even after a failure. */
/* Opens the device, reserves, and checks the result against the plan. */
Status actor_take_memory(Actor *actor, const Message *load, Error *err);
Status actor_check_plan(const Actor *actor, const Message *load, Error *err);
Status actor_fill_model(Actor *actor, Error *err);
/* Between shared memory and its name in a message. */
void shared_address_write(const SharedMemory *memory, PublishedWeights *out);
bool shared_address_read(const PublishedWeights *weights, SharedAddress *out);
Status actor_check_version(const Actor *actor, const Message *request, Error *err);
Status actor_read_out(Actor *actor, Message *request, Message *reply, Error *err);
