/* Where a process that says hello belongs: among the ranks that the scheduler started, in a post
 * that waits for the user to fill it, among the guests, or nowhere. */
#include <string.h>

#include "actors/cluster/state.h"
#include "base/log.h"

enum { MAX_GUESTS = 4096 };

static void seat_rank(Cluster *c, Member *m, int rank, PeerId peer, const Message *heartbeat)
{
    rank_arrive(c, &m->ranks[rank], peer, &heartbeat->hello);
    hear_heartbeat(c, &m->ranks[rank], heartbeat);
    member_load_next(c, m);
}

static Status admit_own(Cluster *c, PeerId peer, const Message *heartbeat, Error *err)
{
    const Hello *hello = &heartbeat->hello;
    const Troop *troop = &c->troops[hello->role];
    for (const Post *post = troop->posts; post < troop->posts + troop->n_posts; post++) {
        Member *m = post->member;
        if (m && !member_is_by_hand(m) && m->launch == hello->launch && hello->rank < m->n_ranks &&
            !m->ranks[hello->rank].peer) {
            seat_rank(c, m, hello->rank, peer, heartbeat);
            return OK;
        }
    }
    return failure(err, "the scheduler has given this actor up");
}

/* One on this host takes turns for its cores, as the run's own actors do. */
static Needs guest_needs(const Cluster *c, PeerId peer, const Hello *hello)
{
    if (peer_is_remote(peer) || !c->plan.actors[hello->role].has_model ||
        role_placement(cluster_config(c), hello->role)->device != DEVICE_CPU)
        return (Needs){0};
    return (Needs){.cores = hello->threads ? hello->threads : available_cores()};
}

static Status admit_guest(Cluster *c, PeerId peer, const Message *heartbeat, Error *err)
{
    const Hello *hello = &heartbeat->hello;
    const char *name = role_name(hello->role);
    if (!role_has_replicas(hello->role))
        return bad_input(err, "the run starts its %s itself, unless cluster.launcher is external",
                         name);
    if (plan_ranks(&c->plan, hello->role) > 1)
        return bad_input(err,
                         "the run's %s is split over %d ranks (%s.parallel), and one process could "
                         "round differently; add replicas with `troupe scale`",
                         name, plan_ranks(&c->plan, hello->role), name);
    if (hello->replica)
        return bad_input(err, "--replica is for a run with cluster.launcher: external");
    if (c->n_guests >= MAX_GUESTS)
        return bad_input(err, "the run has %d guests, and takes no more", MAX_GUESTS);
    Needs needs = guest_needs(c, peer, hello);
    Member guest = {hello->role, .replica = GUEST, .starter = START_BY_HAND, .n_ranks = 1};
    seat_rank(c, member_add(c, guest, &needs), 0, peer, heartbeat);
    return OK;
}

static Status check_ranks(const Cluster *c, const Hello *hello, Error *err)
{
    const char *name = role_name(hello->role);
    int ranks = plan_ranks(&c->plan, hello->role);
    if (hello->replica > plan_replicas(&c->plan, hello->role))
        return bad_input(err, "the run's %s has no replica %d", name, hello->replica - 1);
    if (ranks == 1 && role_has_replicas(hello->role)) /* Each is a replica, then. */
        return OK;
    if (hello->ranks ? hello->ranks != ranks : ranks > 1 && !role_is_on_gpus(&c->plan, hello->role))
        return bad_input(err,
                         "the run's %s has %d rank%s (%s.parallel), and this was started as %d; "
                         "start it with `mpiexec -n %d` or `srun -n %d`",
                         name, ranks, ranks > 1 ? "s" : "", name, MAX(hello->ranks, 1), ranks,
                         ranks);
    if (hello->rank >= ranks)
        return bad_input(err, "the run's %s has no rank %d", name, hello->rank);
    return OK;
}

/* A post whose ranks are arriving comes before an empty one. -1 if there is neither. */
static int find_post(const Cluster *c, const Hello *hello, int rank)
{
    const Post *posts = c->troops[hello->role].posts;
    int empty = -1;
    for (int replica = plan_replicas(&c->plan, hello->role) - 1; replica >= 0; replica--) {
        const Member *m = posts[replica].member;
        if (hello->replica && hello->replica - 1 != replica)
            continue;
        if (m && m->launch == hello->launch && !m->ranks[rank].peer && !m->dismissed)
            return replica;
        empty = m ? empty : replica;
    }
    return empty;
}

/* One that was killed keeps its post until its silence has lasted. */
static bool all_outlive_start_of(const Cluster *c, const Hello *hello)
{
    const double in_transit = 0.1;
    const Post *posts = c->troops[hello->role].posts;
    for (int replica = 0; replica < plan_replicas(&c->plan, hello->role); replica++)
        if (posts[replica].member &&
            rank_longest_silent(posts[replica].member)->heard < c->time - hello->age + in_transit)
            return false;
    return true;
}

static Status admit_awaited(Cluster *c, PeerId peer, const Message *heartbeat, Error *err)
{
    const Hello *hello = &heartbeat->hello;
    Role role = hello->role;
    TRY(check_ranks(c, hello, err));
    bool is_sharded = plan_ranks(&c->plan, role) > 1;
    bool is_open = c->troops[role].n_posts >= plan_replicas(&c->plan, role);
    int rank = is_sharded ? hello->rank : 0, replica = is_open ? find_post(c, hello, rank) : -1;
    if (replica >= 0) {
        Post *post = &c->troops[role].posts[replica];
        if (!post->member)
            post_fill(c, role, replica, hello->launch);
        seat_rank(c, post->member, rank, peer, heartbeat);
    } else if (!is_open || !all_outlive_start_of(c, hello)) {
        send_to(c, peer, &(Message){.type = MESSAGE_HEARTBEAT});
    } else if (!is_sharded && role_has_replicas(role) && !hello->replica) {
        return admit_guest(c, peer, heartbeat, err);
    } else {
        return bad_input(err, "the run has rank %d of its %s already%s", rank, role_name(role),
                         role_has_replicas(role) ? "; `troupe scale` makes room for a replica"
                                                 : "");
    }
    return OK;
}

static Status admit(Cluster *c, PeerId peer, const Message *heartbeat, Error *err)
{
    const Hello *hello = &heartbeat->hello;
    if (!string_is(hello->program_version.data, TROUPE_VERSION))
        return bad_input(err, "the run is served by troupe %s; join it with the same version",
                         TROUPE_VERSION);
    if (hello->is_own)
        return admit_own(c, peer, heartbeat, err);
    if (!c->folder)
        return bad_input(err, "an evaluation starts its actors itself");
    if (!c->plan.actors[hello->role].runs)
        return bad_input(err, "the run has no use for a %s", role_name(hello->role));
    return starter_of(&c->plan, hello->role) == START_BY_HAND
               ? admit_awaited(c, peer, heartbeat, err)
               : admit_guest(c, peer, heartbeat, err);
}

void greet_stranger(Cluster *c, PeerId peer, const Message *heartbeat)
{
    Error err;
    if (heartbeat->leaving || heartbeat->ticket) {
        send_to(c, peer, &(Message){.type = heartbeat->leaving ? MESSAGE_STOP : MESSAGE_REJOIN});
        return;
    }
    Message stop = {.type = MESSAGE_STOP, .status = admit(c, peer, heartbeat, &err)};
    if (!stop.status)
        return;
    stop.error = (Text){err.message, strlen(err.message)};
    send_to(c, peer, &stop);
}
