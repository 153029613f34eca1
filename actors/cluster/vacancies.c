/* Waiting for actors that only the user can start. */
#include <stdlib.h>

#include "actors/cluster/state.h"
#include "base/log.h"
#include "base/shell.h"
#include "base/signals.h"

char *vacancy_command(const Cluster *c, Role role, int replica)
{
    Text command = {0};
    int ranks = plan_ranks(&c->plan, role);
    const MpiLaunch *mpi = role_is_on_gpus(&c->plan, role) ? NULL : c->starters.mpi;
    if (ranks > 1 && getenv("SLURM_JOB_ID"))
        text_appendf(&command, " srun --overlap --mpi=%s", mpi ? mpi->srun_plugin : "none");
    else if (ranks > 1)
        shell_append_word(&command, starters_mpiexec_name(&c->starters));
    if (ranks > 1)
        text_appendf(&command, " -n %d", ranks);
    text_appendf(&command, " troupe actor %s --join", role_name(role));
    char *folder = realpath(c->folder, NULL);
    shell_append_word(&command, folder ? folder : c->folder);
    free(folder);
    if (plan_replicas(&c->plan, role) > 1)
        text_appendf(&command, " --replica %d", replica);
    char *trimmed = string_copy(command.data + 1);
    text_free(&command);
    return trimmed;
}

/* Once the run is under way, any one replica keeps it going. */
bool vacancy_holds_up_start(const Cluster *c, Role role, int replica)
{
    const Post *post = &c->troops[role].posts[replica];
    return !role_has_replicas(role) || !(post->has_loaded || post->optional);
}

static void wait_no_longer(Cluster *c, Role role, double since)
{
    Troop *troop = &c->troops[role];
    double patience = cluster_config(c)->cluster.stall_timeout;
    if (c->time - since <= patience && !stop_requested())
        return;
    Error err;
    troop->left_by_stop |= !troop->status && stop_requested();
    if (troop->left_by_stop)
        error_set(&err, "no %s has joined", role_name(role));
    else
        error_set(&err, "no %s joined within %g s (cluster.stall_timeout)", role_name(role),
                  patience);
    put_out_of_service(c, role, FAILED, &err);
}

void vacancy_tend(Cluster *c, Role role, int replica)
{
    Post *post = &c->troops[role].posts[replica];
    if (!post->is_advertised) {
        char *command = vacancy_command(c, role, replica);
        log_info("waiting for the %s; start it with: %s", role_name(role), command);
        free(command);
        post->is_advertised = true;
        post->advertised_at = c->time;
    }
    if (c->loading && vacancy_holds_up_start(c, role, replica))
        wait_no_longer(c, role, post->advertised_at);
}

void vacancy_watch_role(Cluster *c, Role role)
{
    Troop *troop = &c->troops[role];
    bool has_posts = plan_replicas(&c->plan, role) > 0;
    bool is_coming = has_posts && starter_of(&c->plan, role) != START_BY_HAND;
    if (troop->n_members || is_coming || !dispatch_queued(c->dispatch, role)) {
        troop->unserved_since = 0;
    } else if (troop->unserved_since == 0) {
        troop->unserved_since = c->time;
        if (!has_posts)
            log_info("waiting for a %s to join; `troupe status` shows how", role_name(role));
    } else {
        wait_no_longer(c, role, troop->unserved_since);
    }
}
