/* The main thread computes; a second is the courier. It is the courier that ends or restarts the
 * process, since the main thread may be hung. */
#include "actors/roles/serve.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "actors/roles/actor.h"
#include "actors/roles/courier.h"
#include "actors/roles/watcher.h"
#include "base/log.h"

/* Carries across exec how many times in a row a guest has joined and served nothing, plus one. */
static const char REJOINS_VARIABLE[] = "TROUPE_REJOINS";
enum { MAX_FRUITLESS_JOINS = 10 };
static const double RELEASE_SECONDS = 10;

static atomic_int interrupts, wake_end = -1;

typedef struct {
    const Engagement *engagement;
    Courier courier;
    PeerId self;
    int home; /* Where its command line's paths start. It may have moved to the run's directory. */
    long rejoins;
    Status status;
    Error err;
} Service;

static void count_interrupt(int signal_number UNUSED)
{
    /* With no end to wake, it is in no run. */
    if (wake_end < 0)
        _exit(OK);
    interrupts++;
    line_wake(wake_end);
}

static void mask_interrupts(int how)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    pthread_sigmask(how, &signals, NULL);
}

static void catch_interrupts(void)
{
    struct sigaction action = {.sa_handler = count_interrupt, .sa_flags = SA_RESTART};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    mask_interrupts(SIG_UNBLOCK);
}

static void unpin(void)
{
    cpu_set_t cpus = all_places();
    if (CPU_COUNT(&cpus) > 0)
        sched_setaffinity(0, sizeof cpus, &cpus);
}

/* *err holds the cause. Returns only if the actor is to end instead. */
static Status start_afresh(const Service *s, Error *err)
{
    long rejoins = s->courier.fruitless ? s->rejoins + 1 : 1;
    if (rejoins > MAX_FRUITLESS_JOINS)
        return error_wrap(FAILED, err, "joined %d times and served nothing", MAX_FRUITLESS_JOINS);
    log_warning("%s; joining again", err->message);
    char count[24];
    snprintf(count, sizeof count, "%ld", rejoins);
    setenv(REJOINS_VARIABLE, count, true);
    unpin();
    mask_interrupts(SIG_BLOCK); /* Until the new program catches them. */
    if (interrupts)
        return OK;
    if (s->home < 0 || fchdir(s->home) == 0)
        execv("/proc/self/exe", s->engagement->command_line);
    return failure(err, "cannot start afresh: %s", strerror(errno));
}

static bool worker_ends(const Line *line)
{
    shutdown(line->courier.messages, SHUT_WR);
    for (double deadline = clock_seconds() + RELEASE_SECONDS; clock_seconds() < deadline;) {
        Message *left = NULL;
        if (line_has_message(line->courier.messages, 0.1) &&
            !line_take(line->courier.messages, &left))
            return true;
        message_discard(left);
    }
    return false;
}

static void *run_courier(void *service)
{
    Service *s = service;
    s->status = courier_run(&s->courier, &s->err);
    courier_release(&s->courier);
    if (s->courier.rejoins)
        s->status = start_afresh(s, &s->err);
    if (!courier_worker_is_busy(&s->courier) && worker_ends(s->courier.line))
        return NULL;
    if (s->status)
        log_error("%s", s->err.message);
    _exit((int)s->status);
}

static void work(const Engagement *engagement, Line *line)
{
    Actor actor = {.role = engagement->hello.role, .line = line, .guest = engagement->guest};
    for (Message *request; line_take(line->worker.messages, &request);) {
        Message *reply = NEW(Message, 1);
        line->ticket = request->ticket;
        if (engagement->guest && request->type == MESSAGE_LOAD)
            log_info("joined %s as a %s; loading", engagement->target, role_name(actor.role));
        actor_handle(&actor, request, reply);
        if (engagement->guest && request->type == MESSAGE_LOAD && reply->status == OK)
            log_info("serving%s",
                     role_trains(actor.role, actor.purpose) ? "" : "; Ctrl-C drains this actor");
        line_pass(line->worker.messages, reply);
        message_discard(request);
    }
    actor_release(&actor);
    shutdown(line->worker.messages, SHUT_WR);
}

static Status serve_on(Service *s, Line *line, Error *err)
{
    const Engagement *e = s->engagement;
    s->courier = (Courier){.hello = e->hello,
                           .self = s->self,
                           .target = e->target,
                           .key_file = e->key_file,
                           .is_guest = e->guest != NULL,
                           .was_in = s->rejoins > 0,
                           .line = line,
                           .interrupts = &interrupts};
    s->courier.hello.threads = e->guest ? e->guest->placement.threads : 0;
    pthread_getcpuclockid(pthread_self(), &s->courier.worker_clock);
    if (e->guest)
        catch_interrupts();
    TRY(courier_connect(&s->courier, err));
    wake_end = line->worker.messages;
    pthread_t thread;
    int refusal = pthread_create(&thread, NULL, run_courier, s);
    if (refusal) {
        courier_release(&s->courier);
        return failure(err, "cannot start a thread: %s", strerror(refusal));
    }
    work(e, line);
    pthread_join(thread, NULL);
    mask_interrupts(SIG_BLOCK);
    *err = s->err;
    return s->status;
}

Status actor_serve(const Engagement *engagement, Error *err)
{
    const char *rejoins = engagement->guest ? getenv(REJOINS_VARIABLE) : NULL;
    Service service = {engagement, .self = peer_random(), .home = -1,
                       .rejoins = rejoins ? strtol(rejoins, NULL, 10) : 0};
    const Hello *hello = &engagement->hello;
    if (hello->ranks > (hello->is_own ? 0 : 1) && !rejoins)
        TRY(watcher_fork(service.self, engagement->target, engagement->key_file, err));
    Line line;
    TRY(line_open(&line, err));
    if (engagement->guest)
        service.home = open(".", O_PATH | O_CLOEXEC);
    Status status = serve_on(&service, &line, err);
    line_close(&line);
    if (service.home >= 0)
        close(service.home);
    return status;
}
