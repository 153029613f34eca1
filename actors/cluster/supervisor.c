/* Keeps as many actors running as the plan says. */
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "actors/cluster/state.h"
#include "base/log.h"

Post *post_of(const Cluster *c, const Member *m)
{
    return m->replica == GUEST ? NULL : &c->troops[m->role].posts[m->replica];
}

Path logs_of(const Cluster *c, Role role, int replica)
{
    char name[48];
    if (replica)
        snprintf(name, sizeof name, "logs/%s-%d", role_name(role), replica);
    else
        snprintf(name, sizeof name, "logs/%s", role_name(role));
    return path_join(c->folder, name);
}

void post_fill(Cluster *c, Role role, int replica, uint64_t launch)
{
    Post *post = &c->troops[role].posts[replica];
    Member member = {role, .replica = replica, .starter = starter_of(&c->plan, role),
                     .launch = launch, .n_ranks = plan_ranks(&c->plan, role)};
    Needs *needs = NEW(Needs, member.n_ranks);
    post->may_sleep = post->is_advertised = false;
    for (int rank = 0; rank < member.n_ranks; rank++) {
        Seat seat = plan_seat(&c->plan, role, replica, rank);
        post->may_sleep |= seat.gpu >= 0 && seat.room;
        needs[rank] = (Needs){.cores = seat.cores,
                              .on_gpu = seat.gpu >= 0,
                              .gpu = seat.gpu,
                              .room = seat.room,
                              .moved = seat.moved,
                              .shared_room = seat.shared_room,
                              .node = MAX(seat.node, 0)};
    }
    post->member = member_add(c, member, needs);
    free(needs);
}

static Status start_crew(Cluster *c, Role role, int replica, uint64_t launch, Error *err)
{
    Post *post = &c->troops[role].posts[replica];
    if (!c->folder && post->log < 0 && (post->log = memfd_create("troupe-log", MFD_CLOEXEC)) < 0)
        return failure(err, "cannot write a log: %s", strerror(errno));
    int n_ranks = plan_ranks(&c->plan, role), *nodes = NEW(int, n_ranks);
    for (int rank = 0; rank < n_ranks; rank++)
        nodes[rank] = MAX(plan_seat(&c->plan, role, replica, rank).node, 0);
    Path logs = c->folder ? logs_of(c, role, replica) : (Path){""};
    StartOrder order = {.starter = starter_of(&c->plan, role),
                        .role = role,
                        .n_ranks = n_ranks,
                        .nodes = nodes,
                        .on_gpus = role_is_on_gpus(&c->plan, role),
                        .launch = launch,
                        .logs = c->folder ? logs.text : NULL,
                        .local_address = c->local_address,
                        .address = c->address,
                        .key_file = c->key_file};
    Status status = crew_start(&post->crew, &c->starters, &order, post->log, err);
    free(nodes);
    return status;
}

static Status launch(Cluster *c, Role role, int replica, Error *err)
{
    const Post *post = &c->troops[role].posts[replica];
    uint64_t id = peer_random();
    TRY(start_crew(c, role, replica, id, err));
    post_fill(c, role, replica, id);
    for (int rank = 0; post->crew.starter == START_DIRECTLY && rank < post->crew.n_children;
         rank++) {
        post->member->ranks[rank].pid = post->crew.children[rank].pid;
        post->member->ranks[rank].host = c->host;
    }
    return OK;
}

/* The next processes wait for the last ones' memory, unless not even SIGKILL ends that. */
static bool is_vacant(const Cluster *c, Post *post)
{
    if (crew_has_ended(&post->crew))
        return true;
    if (c->time >= post->kill_at)
        crew_kill(&post->crew, c->time >= post->kill_at + STARTER_SECONDS);
    return c->time >= post->kill_at + EXIT_SECONDS;
}

/* Dispatch counts a gone actor's room as free, but the card has it back only when the process ends.
 */
bool supervisor_awaits_gpu(Cluster *c)
{
    if (!c->gpu_is_owed)
        return false;
    for (Troop *troop = c->troops; troop < c->troops + N_ROLES; troop++)
        for (Post *post = troop->posts; post < troop->posts + troop->n_posts; post++)
            if (post->may_sleep && !post->member && !is_vacant(c, post))
                return true;
    return c->gpu_is_owed = false;
}

static void tend_member(Cluster *c, Post *post, bool wanted)
{
    Member *m = post->member;
    post->optional &= !m->ready;
    post->has_loaded |= m->ready;
    ranks_watch_crew(c, m, &post->crew);
    if (m->n_arrived < m->n_ranks)
        ranks_await_arrival(c, m);
    if (!wanted)
        member_drain(c, m);
    else if (!m->failure)
        member_load_next(c, m);
    if (!m->failure)
        judge_failure(c, m);
    run_events(c);
}

static void tend_post(Cluster *c, Role role, int replica)
{
    Post *post = &c->troops[role].posts[replica];
    bool wanted = replica < plan_replicas(&c->plan, role);
    bool on_hold =
        c->troops[role].status || (c->rolling_back && role_trains(role, c->plan.purpose));
    Error err;
    if (!post->member && is_vacant(c, post) && wanted && !on_hold) {
        if (starter_of(&c->plan, role) == START_BY_HAND)
            vacancy_tend(c, role, replica);
        else if (launch(c, role, replica, &err))
            fail_post(c, role, replica, FAILED, &err);
    }
    if (post->member)
        tend_member(c, post, wanted);
}

void supervise(Cluster *c)
{
    for (Role role = 0; role < N_ROLES && c->started; role++) {
        Troop *troop = &c->troops[role];
        while (troop->n_posts < plan_replicas(&c->plan, role)) {
            RESERVE(troop->posts, troop->posts_capacity, (size_t)troop->n_posts + 1);
            troop->posts[troop->n_posts++] = (Post){.log = -1};
        }
        for (int replica = 0; replica < troop->n_posts; replica++) {
            troop->posts[replica].optional |= replica >= troop->n_required;
            tend_post(c, role, replica);
        }
        troop->n_required = plan_replicas(&c->plan, role);
        vacancy_watch_role(c, role);
    }
    if (c->loading)
        pthread_cond_broadcast(&c->changed);
}

bool supervisor_is_ready(const Cluster *c)
{
    for (Role role = 0; role < N_ROLES; role++) {
        const Troop *troop = &c->troops[role];
        for (int replica = 0; replica < plan_replicas(&c->plan, role); replica++) {
            const Member *m = replica < troop->n_posts ? troop->posts[replica].member : NULL;
            bool may_lack = replica < troop->n_posts &&
                            starter_of(&c->plan, role) == START_BY_HAND &&
                            !vacancy_holds_up_start(c, role, replica);
            if (!may_lack && (!m || !m->ready || m->dismissed))
                return false;
        }
    }
    return true;
}

/* A starter reports a signal as a shell does. */
static bool was_killed(const Crew *crew, int end)
{
    return (WIFSIGNALED(end) && WTERMSIG(end) == SIGKILL) ||
           (crew->starter != START_DIRECTLY && WIFEXITED(end) && WEXITSTATUS(end) == 128 + SIGKILL);
}

/* The work is done, so only a fault of the actor's own matters, not a kill from outside. mpiexec
 * also exits 1 if its ranks have not left together, as in the midst of a request. */
static Status see_off(Cluster *c, const Post *post, Error *err)
{
    const Crew *crew = &post->crew;
    Member *m = post->member;
    m->blames_starter = crew->starter != START_DIRECTLY;
    for (int i = 0; i < crew->n_children; i++) {
        int end = crew->children[i].wait_status;
        bool is_untidy = crew->was_told || (WIFEXITED(end) && WEXITSTATUS(end) == 1);
        if (end == 0 || was_killed(crew, end) || (m->blames_starter && is_untidy))
            continue;
        char *deed = describe_end(end);
        describe_loss(c, &m->ranks[i], deed, err);
        free(deed);
        return FAILED;
    }
    return OK;
}

static Status stop_children(Cluster *c, bool generators, Error *err)
{
    double deadline =
        clock_seconds() + MIN(EXIT_SECONDS, cluster_config(c)->cluster.heartbeat_timeout);
    for (int ending = 0; ending <= 1; ending++) {
        for (int i = 0; i < c->n_numbers; i++) {
            const Member *m = c->members[i];
            if (!m || member_is_by_hand(m) || (m->role == GENERATOR) != generators)
                continue;
            if (!ending) {
                ranks_tell(c, m, &(Message){.type = MESSAGE_STOP});
            } else {
                crew_finish(&post_of(c, m)->crew, m->ready ? deadline : 0);
                TRY(see_off(c, post_of(c, m), err));
            }
        }
    }
    return OK;
}

Status supervisor_stop(Cluster *c, Error *err)
{
    /* Generators let go of the policy's memory before the policy frees it. */
    TRY(stop_children(c, true, err));
    return stop_children(c, false, err);
}

void supervisor_kill(Cluster *c)
{
    for (int waits = 0; waits <= 1; waits++) {
        for (Troop *troop = c->troops; troop < c->troops + N_ROLES; troop++) {
            for (Post *post = troop->posts; post < troop->posts + troop->n_posts; post++) {
                if (waits)
                    crew_finish(&post->crew, 0);
                else
                    crew_kill(&post->crew, false);
            }
        }
    }
}

void supervisor_close(Cluster *c)
{
    for (int i = 0; i < c->n_numbers; i++)
        if (c->members[i])
            member_remove(c, c->members[i]);
    for (Troop *troop = c->troops; troop < c->troops + N_ROLES; troop++) {
        for (Post *post = troop->posts; post < troop->posts + troop->n_posts; post++) {
            free(post->crew.children);
            close(post->log);
        }
        free(troop->posts);
    }
}
