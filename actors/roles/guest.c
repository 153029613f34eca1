#include "actors/roles/guest.h"

#include <stdlib.h>
#include <string.h>

#include "actors/roles/frozen_base.h"
#include "actors/roles/guest_files.h"
#include "engines/store/locate.h"

/* A Hub name that is the run's own means the run's revision too. */
static Status locate_own(Actor *actor, const ModelSource *source, bool needs_weights, Path *own,
                         Error *err)
{
    const char *name = actor->guest->model;
    bool is_pinned = string_is(name, source->name) && !is_folder(name);
    bool reads_weights = needs_weights && source->init == INIT_PRETRAINED;
    actor->line->reads_files = true;
    Status status = model_locate(name, is_pinned ? source->revision : NULL,
                                 reads_weights ? NEED_WEIGHTS : NEED_CONFIG, own, err);
    actor->line->reads_files = false;
    return status;
}

static Status provide(Actor *actor, Provision p, const char *key, int source, Path *folder,
                      Error *err)
{
    Role owner = actor->role == GENERATOR ? POLICY : actor->role;
    char place[64];
    int length = snprintf(place, sizeof place, "%s.%s", role_name(owner), key);
    if (owner == REWARD)
        snprintf(place + length, sizeof place - (size_t)length, ".%d", source);
    p.place = place;
    Status status = provide_folder(&p, folder, err);
    actor->unreachable = p.cut_off;
    return status;
}

static Status get_files(Actor *actor, ModelSource *source, const json_t *catalogue,
                        Message *request, Error *err)
{
    Provision p = {actor->line, catalogue, .needs_weights = true};
    Path folder, own;
    if (source->adapter) {
        TRY(provide(actor, p, "lora.adapter", request->source, &folder, err));
        free(source->adapter);
        source->adapter = string_copy(folder.text);
    }
    p.needs_weights = actor->role != GENERATOR || actor->purpose == FOR_EVALUATION ||
                      role_has_adapter(&actor->config, GENERATOR);
    if (actor->guest->model && request->type == MESSAGE_LOAD) {
        TRY(locate_own(actor, source, p.needs_weights, &own, err));
        p.own = own.text;
    }
    TRY(provide(actor, p, "model", request->source, &folder, err));
    text_free(&request->folder);
    request->folder = text_from(folder.text, strlen(folder.text));
    return OK;
}

Status guest_adapt_load(Actor *actor, Message *request, Error *err)
{
    Config *config = &actor->config;
    const ModelSource *source = role_model(config, actor->role);
    if (actor->role == REWARD && request->type == MESSAGE_LOAD_FURTHER) {
        if (request->source >= reward_count(&config->reward))
            return bad_input(err, "the run's reward has no source %d", request->source);
        source = &reward_source(&config->reward, request->source)->model;
    }
    if (!source->name && actor->guest->model)
        return bad_input(err, "the run's %s has no model; leave `model` out",
                         role_name(actor->role));
    if (!source->name)
        return OK;
    if (request->type == MESSAGE_LOAD) {
        TRY(guest_settings_apply(actor->guest, actor->role, config, err));
        actor->fetches = actor->line->remote;
    }
    json_t *catalogue = json_loadb(request->text.data, request->text.length, 0, NULL);
    Status status = get_files(actor, (ModelSource *)source, catalogue, request, err);
    json_decref(catalogue);
    return status;
}
