/* The live view of a run. */
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

#include "actors/cluster/state.h"
#include "base/signals.h"

static const double MEMORY_SECONDS = 60;

void measure_load(Cluster *c, double seconds)
{
    int busy[N_ROLES] = {0};
    for (int i = 0; i < c->n_numbers; i++)
        if (c->members[i] && c->members[i]->ready)
            busy[c->members[i]->role] += c->members[i]->busy;
    if (c->loading)
        return;
    double kept = exp(-seconds / MEMORY_SECONDS);
    c->watched = c->watched * kept + seconds;
    for (Role role = 0; role < N_ROLES; role++) {
        Troop *troop = &c->troops[role];
        troop->busy = troop->busy * kept + seconds * busy[role] / MAX(troop->n_members, 1);
        troop->needed = troop->needed * kept + (busy[role] || troop->unserved_since ? seconds : 0);
    }
}

static void describe_ranks(const Member *m, int replica, int restarts, json_t *actors)
{
    for (const Rank *rank = m->ranks; rank < m->ranks + m->n_ranks; rank++) {
        bool busy = m->busy && !rank->answered;
        const char *state = m->draining   ? "draining"
                            : !rank->peer ? "starting"
                            : !m->ready   ? "loading"
                            : busy        ? "busy"
                                          : "idle";
        json_array_append_new(
            actors,
            json_pack("{ss si si so so ss sI si sb ss?}", "role", role_name(m->role), "replica",
                      replica, "rank", rank_number(rank), "pid",
                      rank->pid ? json_integer(rank->pid) : json_null(), "host",
                      json_from_string(rank->pid ? rank->host.text : NULL), "state", state,
                      "requests", (json_int_t)m->requests, "restarts", restarts, "guest",
                      m->replica == GUEST, "serving", busy ? request_name(m->serving) : NULL));
    }
}

static json_t *describe_vacancies(const Cluster *c)
{
    json_t *awaited = json_array();
    for (Role role = 0; role < N_ROLES; role++) {
        const Troop *troop = &c->troops[role];
        for (int replica = 0; replica < MIN(troop->n_posts, plan_replicas(&c->plan, role));
             replica++) {
            if (!troop->posts[replica].is_advertised)
                continue;
            char *command = vacancy_command(c, role, replica);
            json_array_append_new(awaited,
                                  json_pack("{ss si so}", "role", role_name(role), "replica",
                                            replica, "command", json_from_string(command)));
            free(command);
        }
    }
    return awaited;
}

/* A role's guests are numbered after the scheduler's own replicas. */
static void describe_members(const Cluster *c, Role role, json_t *actors)
{
    const Troop *troop = &c->troops[role];
    int next = plan_replicas(&c->plan, role);
    for (int replica = 0; replica < troop->n_posts; replica++) {
        const Post *post = &troop->posts[replica];
        if (!post->member)
            continue;
        describe_ranks(post->member, replica, post->restarts, actors);
        next = MAX(next, replica + 1);
    }
    for (int i = 0; i < c->n_numbers; i++)
        if (c->members[i] && c->members[i]->role == role && c->members[i]->replica == GUEST)
            describe_ranks(c->members[i], next++, 0, actors);
}

static const char *bottleneck(const Cluster *c)
{
    static const Role replicable[] = {GENERATOR, REFERENCE, REWARD};
    Role most = GENERATOR;
    for (size_t i = 0; i < LENGTH(replicable); i++)
        if (c->troops[replicable[i]].needed > c->troops[most].needed)
            most = replicable[i];
    return c->troops[most].needed > 0 ? role_name(most) : NULL;
}

json_t *describe_cluster(const Cluster *c)
{
    json_t *roles = json_array(), *actors = json_array();
    for (Role role = 0; role < N_ROLES; role++) {
        if (!c->plan.actors[role].runs)
            continue;
        json_array_append_new(
            roles, json_pack("{ss si si sf si}", "role", role_name(role), "replicas",
                             plan_replicas(&c->plan, role), "ranks", plan_ranks(&c->plan, role),
                             "busy", c->watched > 0 ? c->troops[role].busy / c->watched : 0,
                             "waiting", dispatch_queued(c->dispatch, role)));
        describe_members(c, role, actors);
    }
    const char *state = stop_requested() ? "stopping" : c->rolling_back ? "recovering" : c->state;
    return json_pack("{ss sI sI si so so so so ss? so so so}", "state", state, "step",
                     (json_int_t)c->finished, "steps", (json_int_t)c->n_steps, "pid", (int)getpid(),
                     "host", json_from_string(c->host.text), "checkpoint",
                     c->checkpoint < 0 ? json_null() : json_integer(c->checkpoint), "address",
                     json_from_string(c->address), "key_file", json_from_string(c->key_file),
                     "bottleneck", bottleneck(c), "roles", roles, "actors", actors, "awaited",
                     describe_vacancies(c));
}
