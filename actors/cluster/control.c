/* What `troupe status`, `scale`, `stop` and `listen` ask of a live run. */
#include <stdlib.h>

#include "actors/cluster/state.h"
#include "actors/roles/address.h"
#include "base/log.h"
#include "base/signals.h"

Status publish_address(const Cluster *c, Error *err)
{
    return address_write(c->folder, (RunAddress){c->local_address, c->address, c->key_file}, err);
}

Status listen_on(Cluster *c, const char *address, Error *err)
{
    if (c->address && !string_is(address, c->asked_address) && !string_is(address, c->address))
        return bad_input(err, "the run already listens on %s", c->address);
    if (c->address)
        return OK;
    Path default_key = path_join(c->folder, "cluster.key");
    const char *key = cluster_config(c)->cluster.key_file;
    key = key ? key : default_key.text;
    TRY(transport_listen(c->transport, address, key, &c->address, err));
    c->asked_address = string_copy(address);
    c->key_file = realpath(key, NULL);
    log_info("listening on %s, for actors that have the key %s", c->address, key);
    return OK;
}

static Status scale(Cluster *c, const json_t *command, Error *err)
{
    const json_t *count = json_object_get(command, "replicas");
    json_int_t replicas = json_integer_value(count);
    Role role = role_named(json_member_string(command, "role"));
    if (role == N_ROLES || !json_is_integer(count) || replicas < 0 || replicas > MAX_REPLICAS)
        return bad_input(err, "name a role and from 0 to %d replicas", MAX_REPLICAS);
    if (replicas == plan_replicas(&c->plan, role))
        return OK;
    TRY(plan_rescale(&c->plan, role, (int)replicas, err));
    log_info("scaling to %s=%d", role_name(role), (int)replicas);
    supervise(c);
    return OK;
}

static Status obey(Cluster *c, const json_t *command, Error *err)
{
    const char *name = json_member_string(command, "command");
    const char *address = json_member_string(command, "address");
    if (string_is(name, "scale"))
        return scale(c, command, err);
    if (string_is(name, "listen") && address) {
        TRY(listen_on(c, address, err));
        return publish_address(c, err);
    }
    if (string_is(name, "stop") && !stop_requested()) {
        log_info("stopping after this step, as `troupe stop` asked");
        request_stop();
    }
    return string_is(name, "status") || string_is(name, "stop")
               ? OK
               : bad_input(err, "troupe %s does not know this command", TROUPE_VERSION);
}

void answer_command(Cluster *c, PeerId peer, const Message *command)
{
    if (!c->folder)
        return;
    Error err;
    json_t *parsed = json_loadb(command->text.data, command->text.length, 0, NULL);
    Message reply = {
        .type = MESSAGE_REPLY, .ticket = command->ticket, .status = obey(c, parsed, &err)};
    json_t *status = reply.status ? NULL : describe_cluster(c);
    char *text = json_dumps(status, JSON_COMPACT | JSON_REAL_PRECISION(3));
    if (reply.status)
        text_appendf(&reply.error, "%s", err.message);
    else if (text)
        text_appendf(&reply.text, "%s", text);
    send_to(c, peer, &reply);
    message_free(&reply);
    free(text);
    json_decref(status);
    json_decref(parsed);
}
