/* What it means for the run when an actor is lost, leaves or cannot load. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "actors/cluster/state.h"
#include "base/log.h"

static const double FORGIVEN_AFTER = 600;

static void print_log(const Post *post)
{
    char piece[4096];
    ssize_t n;
    for (off_t at = 0; (n = pread(post->log, piece, sizeof piece, at)) > 0; at += n)
        fwrite(piece, 1, (size_t)n, stderr);
}

static bool borrows_from(const Cluster *c, Role role, int replica, Role lender)
{
    Seat seat = plan_seat(&c->plan, role, replica, 0);
    return seat.base_use == BASE_BORROWED && seat.lender == lender;
}

void put_out_of_service(Cluster *c, Role role, Status status, const Error *cause)
{
    for (Role other = 0; other < N_ROLES; other++) {
        Troop *troop = &c->troops[other];
        bool is_hit = other == role;
        for (int replica = 0; replica < plan_replicas(&c->plan, other); replica++)
            is_hit |= borrows_from(c, other, replica, role);
        if (is_hit && !troop->status) {
            troop->status = status;
            troop->err = *cause;
            c->unsettled = true;
        }
    }
}

/* A replica that `troupe scale` asked for is not worth the run. */
void fail_post(Cluster *c, Role role, int replica, Status status, const Error *cause)
{
    Error ignored;
    if (c->troops[role].posts[replica].optional &&
        (replica >= plan_replicas(&c->plan, role) ||
         plan_rescale(&c->plan, role, replica, &ignored) == OK))
        log_warning("%s; going on with %s=%d", cause->message, role_name(role),
                    plan_replicas(&c->plan, role));
    else
        put_out_of_service(c, role, status, cause);
}

static Path log_of(const Cluster *c, const Rank *culprit)
{
    const Member *m = culprit->member;
    Path logs = logs_of(c, m->role, m->replica);
    return m->blames_starter ? starter_log(logs.text, m->starter)
                             : rank_log(logs.text, rank_number(culprit));
}

void describe_loss(const Cluster *c, const Rank *culprit, const char *deed, Error *out)
{
    char *name = rank_name(culprit);
    if (member_is_by_hand(culprit->member)) {
        error_set(out, "%s %s", name, deed);
    } else if (c->folder) {
        error_set(out, "%s %s; see %s", name, deed, log_of(c, culprit).text);
    } else {
        print_log(post_of(c, culprit->member));
        error_set(out, "%s %s; see its log above", name, deed);
    }
    free(name);
}

static void explain_loss(const Cluster *c, const Member *m, LossCause cause, Error *out)
{
    char deed[96];
    if (cause == LOST_SILENT)
        snprintf(deed, sizeof deed, "was silent for %g s (cluster.heartbeat_timeout)",
                 cluster_config(c)->cluster.heartbeat_timeout);
    else
        snprintf(deed, sizeof deed, "made no progress for %g s (cluster.stall_timeout)",
                 cluster_config(c)->cluster.stall_timeout);
    const Rank *culprit = m->failure             ? m->culprit
                          : cause == LOST_SILENT ? rank_longest_silent(m)
                                                 : rank_first_stalled(m);
    describe_loss(c, culprit, m->failure ? m->failure : deed, out);
}

static bool may_restart(const Cluster *c, Post *post)
{
    if (c->time - post->restarted_at > FORGIVEN_AFTER && c->furthest > post->restarted_in)
        post->recent_restarts = 0;
    if (post->recent_restarts >= cluster_config(c)->cluster.max_restarts)
        return false;
    post->restarts++;
    post->recent_restarts++;
    post->restarted_at = c->time;
    post->restarted_in = c->furthest;
    return true;
}

static Error past_the_limit(const Cluster *c, const Error *loss)
{
    Error err;
    error_set(&err, "%s; cluster.max_restarts (%d) is used up", loss->message,
              cluster_config(c)->cluster.max_restarts);
    return err;
}

/* A GPU's memory does not outlive its owner, and a lent base must stay one copy. */
static bool depends_on(const Cluster *c, const Member *m, const Member *lost)
{
    bool maps_gpu = lost->role == POLICY && versions_are_mapped_from_gpu(c, m);
    return m->lender == lost || (maps_gpu && !c->loading) ||
           (c->rolling_back && m->ready && role_trains(m->role, c->plan.purpose));
}

static void vacate(Cluster *c, Member *m, double grace)
{
    Post *post = post_of(c, m);
    if (post) {
        post->member = NULL;
        post->kill_at = c->time + grace;
        c->gpu_is_owed |= post->may_sleep;
    }
    for (int i = 0; i < c->n_numbers && post; i++) {
        Member *other = c->members[i];
        if (other && other != m && depends_on(c, other, m)) {
            other->lender = NULL;
            member_dismiss(c, other);
        }
    }
    member_remove(c, m);
}

static void count_loss(Cluster *c, const Member *m, Job *interrupted, Error *loss)
{
    Post *post = m->replica < plan_replicas(&c->plan, m->role) ? post_of(c, m) : NULL;
    long long step = c->finished + 1;
    if (post && !may_restart(c, post)) {
        *loss = past_the_limit(c, loss);
        fail_post(c, m->role, m->replica, FAILED, loss);
    } else if (post) {
        log_warning("step %lld: %s; %s", step, loss->message,
                    member_is_by_hand(m) ? "waiting for it to be started again" : "restarting it");
    } else if (interrupted && interrupted->flight &&
               ++interrupted->losses > MAX(cluster_config(c)->cluster.max_restarts, 1)) {
        flight_fail(interrupted->flight, FAILED, past_the_limit(c, loss).message);
    } else {
        log_warning("step %lld: %s; going on without it", step, loss->message);
    }
}

void member_lose(Cluster *c, Member *m, LossCause cause, Job *interrupted)
{
    Error loss = {"another actor was lost, and this one must load again"};
    if (!m->dismissed) {
        explain_loss(c, m, cause, &loss);
        count_loss(c, m, interrupted, &loss);
        if (!c->rolling_back)
            c->loss = loss;
    }
    if (role_trains(m->role, c->plan.purpose) && !c->loading) {
        c->rolling_back = true;
        flights_fail_all(c);
    }
    if (m->role == POLICY)
        versions_forget(c);
    Message farewell = {.type = m->draining ? MESSAGE_STOP : MESSAGE_REJOIN};
    if (m->replica != GUEST)
        farewell.error = (Text){loss.message, strlen(loss.message)};
    if (member_is_by_hand(m))
        ranks_tell(c, m, &farewell);
    vacate(c, m, 0);
}

void member_release(Cluster *c, Member *m)
{
    char *name = rank_name(m->ranks);
    log_info("%s has left", name);
    free(name);
    ranks_tell(c, m, &(Message){.type = MESSAGE_STOP});
    vacate(c, m, m->ready ? EXIT_SECONDS : 0);
}

void member_fail_load(Cluster *c, Member *m, const Message *reply)
{
    Error err;
    error_set(&err, "%s", reply->error.data ? reply->error.data : "failed");
    const Post *post = post_of(c, m);
    if (member_is_by_hand(m)) {
        ranks_tell(
            c, m, &(Message){.type = MESSAGE_STOP, .status = reply->status, .error = reply->error});
        m->draining = true;
    }
    /* A slip in starting one by hand must not end the run. */
    if (!post ||
        (member_is_by_hand(m) && (reply->misstarted || post->has_loaded || post->optional))) {
        char *name = rank_name(m->ranks);
        log_warning("%s was turned away: %s", name, err.message);
        free(name);
    } else {
        error_prefix(&err, "%s", role_name(m->role));
        fail_post(c, m->role, m->replica, reply->status, &err);
    }
    member_dismiss(c, m);
}
