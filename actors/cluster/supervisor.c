/* Keeps as many actors running as the plan says. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "actors/cluster/state.h"
#include "actors/scheduler/signals.h"
#include "base/log.h"

Post *post_of(const Cluster *c, const Member *m)
{
    return m->replica == GUEST ? NULL : &c->troops[m->role].posts[m->replica];
}

Path log_path(const Cluster *c, Role role, int replica)
{
    char name[48];
    if (replica)
        snprintf(name, sizeof name, "logs/%s-%d.log", role_name(role), replica);
    else
        snprintf(name, sizeof name, "logs/%s.log", role_name(role));
    return path_join(c->folder, name);
}

static Status launch(Cluster *c, Role role, int replica, Error *err)
{
    Post *post = &c->troops[role].posts[replica];
    if (post->log < 0 && c->folder)
        post->log =
            open(log_path(c, role, replica).text, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    else if (post->log < 0)
        post->log = memfd_create("troupe-log", MFD_CLOEXEC);
    if (post->log < 0)
        return failure(err, "cannot write %s: %s",
                       c->folder ? log_path(c, role, replica).text : "a log", strerror(errno));
    TRY(child_start(&post->child, role, c->local_address, post->log, err));
    Seat seat = plan_seat(&c->plan, role, replica, 0);
    Member member = {(PeerId)post->child.pid, role, .replica = replica, .pid = post->child.pid};
    member.host = c->host;
    post->may_sleep = seat.gpu >= 0 && seat.room;
    post->member = member_add(c, member,
                              (Needs){.cores = seat.cores,
                                      .on_gpu = seat.gpu >= 0,
                                      .gpu = seat.gpu,
                                      .room = seat.room,
                                      .moved = seat.moved,
                                      .shared_room = seat.shared_room});
    return OK;
}

/* The next process waits for the last one's memory, unless not even SIGKILL ends that. */
static bool is_vacant(const Cluster *c, Post *post)
{
    if (child_has_ended(&post->child))
        return true;
    if (c->time >= post->kill_at)
        kill(post->child.pid, SIGKILL);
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

static void tend_post(Cluster *c, Role role, int replica)
{
    Post *post = &c->troops[role].posts[replica];
    bool wanted = replica < plan_replicas(&c->plan, role);
    bool on_hold =
        c->troops[role].status || (c->rolling_back && role_trains(role, c->plan.purpose));
    Error err;
    if (!post->member && is_vacant(c, post) && wanted && !on_hold && launch(c, role, replica, &err))
        fail_post(c, role, replica, FAILED, &err);
    Member *m = post->member;
    if (!m)
        return;
    post->optional &= !m->ready;
    if (child_has_ended(&post->child))
        queue_event(c, (Event){.kind = EVENT_EXIT, .actor = m->number});
    else if (!wanted)
        member_drain(c, m);
    else
        member_load_next(c, m);
    run_events(c);
}

static void watch_for_guests(Cluster *c, Role role)
{
    Troop *troop = &c->troops[role];
    double patience = cluster_config(c)->cluster.stall_timeout;
    if (troop->n_members || plan_replicas(&c->plan, role) || !dispatch_queued(c->dispatch, role)) {
        troop->unserved_since = 0;
    } else if (troop->unserved_since == 0) {
        troop->unserved_since = c->time;
        log_info("waiting for a %s to join; `troupe status` shows how", role_name(role));
    } else if (c->time - troop->unserved_since > patience || stop_requested()) {
        Error err;
        troop->left_by_stop |= !troop->status && stop_requested();
        if (troop->left_by_stop)
            error_set(&err, "no %s has joined", role_name(role));
        else
            error_set(&err, "no %s joined within %g s (cluster.stall_timeout)", role_name(role),
                      patience);
        put_out_of_service(c, role, FAILED, &err);
    }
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
        watch_for_guests(c, role);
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
            if (!m || !m->ready || m->dismissed)
                return false;
        }
    }
    return true;
}

/* The work is done, so only a fault of the actor's own matters, not a kill from outside. */
static Status see_off(Cluster *c, const Post *post, Error *err)
{
    int end = post->child.wait_status;
    if (end == 0 || (WIFSIGNALED(end) && WTERMSIG(end) == SIGKILL))
        return OK;
    describe_loss(c, post->member, LOST_EXITED, err);
    return FAILED;
}

static Status stop_children(Cluster *c, bool generators, Error *err)
{
    double deadline =
        clock_seconds() + MIN(EXIT_SECONDS, cluster_config(c)->cluster.heartbeat_timeout);
    for (int ending = 0; ending <= 1; ending++) {
        for (int i = 0; i < c->n_numbers; i++) {
            const Member *m = c->members[i];
            Post *post = m && (m->role == GENERATOR) == generators ? post_of(c, m) : NULL;
            if (post && !ending) {
                send_to(c, m->peer, &(Message){.type = MESSAGE_STOP});
            } else if (post) {
                child_finish(&post->child, m->ready ? deadline : 0);
                TRY(see_off(c, post, err));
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

void supervisor_close(Cluster *c)
{
    for (int i = 0; i < c->n_numbers; i++)
        if (c->members[i])
            member_remove(c, c->members[i]);
    for (Troop *troop = c->troops; troop < c->troops + N_ROLES; troop++) {
        for (Post *post = troop->posts; post < troop->posts + troop->n_posts; post++) {
            child_finish(&post->child, 0);
            close(post->log);
        }
        free(troop->posts);
    }
}
