#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "actors/cluster/state.h"
#include "actors/roles/address.h"
#include "base/log.h"

static const double TICK_SECONDS = 0.05, LONGEST_TICK = 0.5, RESEND_SECONDS = 5;
static const double FAREWELL_SECONDS = 1;

void ring_bell(Cluster *c)
{
    eventfd_write(c->bell, 1);
}

void send_to(Cluster *c, PeerId peer, const Message *message)
{
    Error ignored;
    transport_send(c->transport, peer, message, &ignored);
}

/* The socket loses its name at once, and is reached through this process's descriptor. So only
 * this user can connect, and even a killed scheduler leaves nothing behind. */
static Status listen_privately(Cluster *c, Error *err)
{
    const size_t longest_socket_parent = 80;
    const char *parent = getenv("TMPDIR");
    if (!parent || !*parent || strlen(parent) > longest_socket_parent)
        parent = "/tmp";
    Path folder = path_join(parent, "troupe-XXXXXX");
    if (!mkdtemp(folder.text))
        return failure(err, "cannot create a folder in %s: %s", parent, strerror(errno));
    char *address = string_format("ipc://%s/socket", folder.text);
    Status status = transport_bind(&c->transport, address, err);
    if (status == OK &&
        (c->socket_file = open(path_join(folder.text, "socket").text, O_PATH | O_CLOEXEC)) < 0)
        status = failure(err, "cannot open %s: %s", address, strerror(errno));
    c->local_address = string_format("ipc:///proc/%d/fd/%d", (int)getpid(), c->socket_file);
    folder_remove(folder.text);
    free(address);
    return status;
}

static void serve_once(Cluster *c, Readiness ready)
{
    /* Time that the scheduler spent suspended counts against nobody. */
    double reading = clock_seconds();
    c->time += fmin(reading - c->last_reading, LONGEST_TICK);
    c->last_reading = reading;
    eventfd_t rings;
    if (ready.other)
        eventfd_read(c->bell, &rings);
    if (ready.message)
        take_message(c);
    if (c->time - c->last_tick >= TICK_SECONDS) {
        measure_load(c, c->time - c->last_tick);
        c->last_tick = c->time;
        queue_event(c, (Event){.kind = EVENT_TICK});
        run_events(c);
        c->unsettled = true;
    }
    while (c->unsettled) {
        c->unsettled = false;
        supervise(c);
    }
    flights_advance(c);
}

/* Children die with the thread that started them, so it lasts until they have ended. */
static void *serve(void *cluster)
{
    Cluster *c = cluster;
    while (!c->thread.closing) {
        Readiness ready = transport_wait(c->transport, c->bell, TICK_SECONDS);
        pthread_mutex_lock(&c->lock);
        serve_once(c, ready);
        pthread_mutex_unlock(&c->lock);
    }
    if (c->ends_well)
        c->end_status = supervisor_stop(c, &c->end_error);
    supervisor_kill(c);
    return NULL;
}

/* An evaluation has no folder for the key, and the other nodes must be able to read it. */
static Status listen_for_nodes(Cluster *c, Error *err)
{
    const Config *config = cluster_config(c);
    const char *address = config->cluster.listen ? config->cluster.listen : "0.0.0.0:0";
    if (c->folder)
        return listen_on(c, address, err);
    char key[48];
    snprintf(key, sizeof key, ".troupe-%" PRIx64 ".key", peer_random());
    c->key_is_temporary = !config->cluster.key_file;
    const char *key_file = c->key_is_temporary ? key : config->cluster.key_file;
    Status status = transport_listen(c->transport, address, key_file, &c->address, err);
    c->key_file = realpath(key_file, NULL);
    return status;
}

static Status open_cluster(Cluster *c, Error *err)
{
    const Config *config = cluster_config(c);
    if (c->bell < 0)
        return failure(err, "cannot create an event descriptor: %s", strerror(errno));
    TRY(starters_find(&c->starters, &c->plan, err));
    TRY(listen_privately(c, err));
    if (c->folder && config->logging.trace)
        TRY(trace_open(&c->trace, path_join(c->folder, "trace.json").text, err));
    if (c->folder && config->cluster.listen && listen_on(c, config->cluster.listen, err))
        return error_wrap(BAD_INPUT, err, "cluster.listen");
    if (starters_leave_host(&c->starters))
        TRY(listen_for_nodes(c, err));
    if (c->folder)
        TRY(publish_address(c, err));
    launcher_prepare();
    return thread_start(&c->thread, serve, c, err);
}

Status cluster_check(const Plan *plan, Error *err)
{
    Starters starters;
    Status status = starters_find(&starters, plan, err);
    starters_free(&starters);
    return status;
}

Status cluster_create(Cluster **out, const Plan *plan, const char *run_folder,
                      const json_t *catalogue, Error *err)
{
    Cluster *c = NEW(Cluster, 1);
    pthread_mutex_init(&c->lock, NULL);
    pthread_cond_init(&c->changed, NULL);
    c->bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    c->socket_file = -1;
    c->plan = *plan;
    c->catalogue = catalogue;
    c->folder = string_copy(run_folder);
    c->host = this_host();
    c->dispatch =
        dispatch_create((DispatchLimits){available_cores(), plan->config.cluster.heartbeat_timeout,
                                         plan->config.cluster.stall_timeout, RESEND_SECONDS});
    c->last_reading = clock_seconds();
    c->state = "starting";
    c->checkpoint = -1;
    for (Role role = 0; role < N_ROLES; role++)
        c->troops[role].n_required = plan_replicas(plan, role);
    Status status = open_cluster(c, err);
    if (status)
        cluster_destroy(c, status, err);
    else
        *out = c;
    return status;
}

static const Troop *troop_out_of_service(const Cluster *c)
{
    for (const Troop *troop = c->troops; troop < c->troops + N_ROLES; troop++)
        if (troop->status)
            return troop;
    return NULL;
}

Status cluster_start(Cluster *c, const TrainerStart *start, Error *err)
{
    pthread_mutex_lock(&c->lock);
    c->start = *start;
    c->started = c->loading = c->unsettled = true;
    c->rolling_back = false;
    for (Troop *troop = c->troops; troop < c->troops + N_ROLES; troop++) {
        troop->status = troop->left_by_stop ? OK : troop->status;
        troop->left_by_stop = false;
    }
    ring_bell(c);
    const Troop *failed;
    while (!(failed = troop_out_of_service(c)) && !supervisor_is_ready(c))
        pthread_cond_wait(&c->changed, &c->lock);
    c->loading = false;
    Status status = failed ? failed->status : OK;
    if (failed)
        *err = failed->err;
    pthread_mutex_unlock(&c->lock);
    return status;
}

bool cluster_must_roll_back(Cluster *c)
{
    pthread_mutex_lock(&c->lock);
    bool must = c->rolling_back;
    for (const Troop *troop = c->troops; troop < c->troops + N_ROLES; troop++)
        must &= !troop->status || troop->left_by_stop;
    pthread_mutex_unlock(&c->lock);
    return must;
}

bool cluster_lacks_replicas(Cluster *c)
{
    pthread_mutex_lock(&c->lock);
    bool lacks = !c->rolling_back && troop_out_of_service(c);
    pthread_mutex_unlock(&c->lock);
    return lacks;
}

void cluster_note_progress(Cluster *c, const char *state, int64_t finished, int64_t n_steps)
{
    pthread_mutex_lock(&c->lock);
    if (string_is(state, "training"))
        trace_mark_step(c->trace, finished + 1);
    c->state = state;
    c->finished = finished;
    c->furthest = MAX(c->furthest, finished);
    c->n_steps = n_steps;
    pthread_mutex_unlock(&c->lock);
}

void cluster_note_checkpoint(Cluster *c, int64_t step)
{
    pthread_mutex_lock(&c->lock);
    c->checkpoint = step;
    pthread_mutex_unlock(&c->lock);
}

static void end_thread(Cluster *c)
{
    thread_close(&c->thread);
    ring_bell(c);
    thread_join(&c->thread, INFINITY);
}

Status cluster_stop(Cluster *c, Error *err)
{
    c->ends_well = true;
    end_thread(c);
    if (c->end_status)
        *err = c->end_error;
    return c->end_status;
}

static void dismiss_those_by_hand(Cluster *c, Status status, const Error *cause)
{
    Message stop = {.type = MESSAGE_STOP, .status = status ? FAILED : OK};
    if (status)
        text_appendf(&stop.error, "the run failed: %s", cause->message);
    for (int i = 0; i < c->n_numbers; i++)
        if (c->members[i] && member_is_by_hand(c->members[i]))
            ranks_tell(c, c->members[i], &stop);
    if (c->n_guests || (c->transport && starter_of(&c->plan, POLICY) == START_BY_HAND))
        transport_flush(c->transport, FAREWELL_SECONDS);
    message_free(&stop);
}

void cluster_destroy(Cluster *c, Status status, const Error *cause)
{
    if (!c)
        return;
    end_thread(c);
    dismiss_those_by_hand(c, status, cause);
    supervisor_close(c);
    versions_forget(c);
    if (c->folder)
        address_remove(c->folder);
    trace_close(c->trace);
    transport_close(c->transport);
    close(c->socket_file);
    close(c->bell);
    dispatch_destroy(c->dispatch);
    starters_free(&c->starters);
    if (c->key_is_temporary && c->key_file)
        unlink(c->key_file);
    free(c->events);
    free(c->members);
    free(c->folder);
    free(c->local_address);
    free(c->address);
    free(c->asked_address);
    free(c->key_file);
    free(c);
}
