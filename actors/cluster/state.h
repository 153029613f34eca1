/* What the cluster's files share. Everything is under the lock, which the cluster's thread holds
 * unless it is waiting for a message. */
#pragma once

#include "actors/cluster/cluster.h"
#include "actors/cluster/dispatch.h"
#include "actors/cluster/launcher.h"
#include "actors/telemetry/trace.h"
#include "base/thread.h"
#include "protocol/endpoint.h"
#include "protocol/transport.h"

/* One request. Dispatch knows it by its address. */
typedef struct {
    Role role;
    Message request, reply;
    struct Flight *flight; /* NULL if the cluster asks for itself. */
    int call, first;       /* Of the agenda, and of that call's samples. */
    int losses;            /* Actors that were lost while serving it. */
    bool answered;
} Job;

/* An agenda's calls, from the post until the wait returns. */
typedef struct Flight {
    Job *jobs;
    int n_jobs, n_answered;
    size_t jobs_capacity;
    Batch news; /* Finished replies that the waiting thread has not seen. */
    bool submitted, landed;
    Status status;
    Error err;
    struct Flight *next;
} Flight;

/* One of an actor's processes. */
typedef struct {
    PeerId peer; /* First, as the key of the search tree. 0 until it has arrived. */
    struct Member *member;
    int pid;
    HostName host;
    double heard, progressed;
    bool is_beating; /* It has sent a heartbeat since dispatch was last told of one. */
    Inbox inbox;
    uint64_t progress;
    bool answered; /* The present request, with `reply`. */
    Message reply;
} Rank;

/* A live actor. */
typedef struct Member {
    Role role;
    int number;  /* In dispatch. */
    int replica; /* GUEST if it fills no post. */
    int lane;
    Starter starter;
    uint64_t launch; /* By which its ranks are known. */
    double added_at;
    Rank *ranks;
    int n_ranks, n_arrived, n_beating, n_answered;
    bool ready, draining;
    bool dismissed; /* On purpose, so its loss is no news. */
    Text world_id;
    Job *load;
    int n_loaded;          /* A reward loads one model at a time. */
    PublishedWeights lent; /* Its frozen base, if others map it. */
    const struct Member *lender;

    bool has_failed_rank; /* In the present request, since `doubted_at`. */
    double doubted_at;
    double orphaned_at; /* When its starter was found to have ended, or 0. */
    char *failure;      /* Why it is being given up: what the culprit did. */
    const Rank *culprit;
    bool blames_starter;

    bool busy; /* With a request of this type and ticket, first sent at `sent`. */
    MessageType serving;
    int64_t ticket, requests;
    double sent;
    Job *job; /* NULL for a sleep, or once the job is withdrawn. */
} Member;

enum { GUEST = -1, EXIT_SECONDS = 30 };

/* A replica that the scheduler keeps running, or waits for. Its processes outlast its member. */
typedef struct {
    Member *member;
    Crew crew;
    int log;        /* In memory, where there is no run folder. */
    double kill_at; /* Once it has no member. */
    bool optional;  /* Added by `troupe scale`, and not yet loaded. */
    bool has_loaded;
    bool may_sleep;     /* So others wait for its room. */
    bool is_advertised; /* The user has been asked to fill it. */
    double advertised_at;
    int restarts, recent_restarts;
    double restarted_at;
    int64_t restarted_in; /* The furthest step at the time. */
} Post;

typedef struct {
    Post *posts;
    int n_posts, n_members;
    int n_required; /* Posts beyond these are new. */
    size_t posts_capacity;
    Status status; /* If set, the role is out of service, and `err` says why. */
    Error err;
    bool left_by_stop;     /* That is only because a stop ended the wait for a guest. */
    double unserved_since; /* 0 unless its work has no actor. */
    double busy, needed;   /* Decaying sums of seconds: of its mean replica, and of any. */
} Troop;

typedef struct {
    int64_t version;
    PublishedWeights weights; /* No bytes: the slot is empty. */
} KeptVersion;

struct Cluster {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    Thread thread;
    int bell; /* Wakes the thread. */

    Plan plan;
    const json_t *catalogue;
    char *folder;
    HostName host;
    Transport *transport;
    int socket_file;
    char *local_address, *address, *asked_address, *key_file;
    bool key_is_temporary;
    Starters starters;
    Trace *trace;

    Dispatch *dispatch;
    Event *events; /* For dispatch, once its present actions are done. */
    int n_events;
    size_t events_capacity;
    double time, last_reading, last_tick; /* `time` leaves out what the scheduler slept through. */

    Troop troops[N_ROLES];
    Member **members; /* By number; NULL where one has gone. */
    int n_numbers, n_guests, n_lanes;
    size_t members_capacity;
    void *by_peer; /* Ranks. */
    Flight *flights;
    KeptVersion published[MAX_STALENESS + 1];
    int next_slot;
    Job copying; /* Asks for a version's copy on the host. */
    bool is_copying;

    TrainerStart start;
    bool started, loading, rolling_back, unsettled;
    bool gpu_is_owed; /* A process that was let go may still hold room on one. */
    Error loss;       /* Why it must roll back. */
    bool ends_well;
    Status end_status;
    Error end_error;

    const char *state;
    int64_t finished, furthest, n_steps, checkpoint;
    double watched; /* The decaying sum that the troops' are shares of. */
};

static inline const Config *cluster_config(const Cluster *c)
{
    return &c->plan.config;
}

static inline int64_t job_id(const Job *job)
{
    return (int64_t)(intptr_t)job;
}

static inline int rank_number(const Rank *rank)
{
    return (int)(rank - rank->member->ranks);
}

static inline bool member_is_by_hand(const Member *m)
{
    return m->starter == START_BY_HAND;
}

/* cluster.c */
void ring_bell(Cluster *c);
void send_to(Cluster *c, PeerId peer, const Message *message); /* One that cannot be too large. */

/* traffic.c: between the socket and dispatch. */
void queue_event(Cluster *c, Event event);
void queue_job(Cluster *c, const Job *job, int actor);
void run_events(Cluster *c);
void take_message(Cluster *c);
void hear_heartbeat(Cluster *c, Rank *rank, const Message *heartbeat);
void judge_failure(Cluster *c, Member *m);

/* ranks.c. Those that return true have filled *out with what the actor as a whole says. */
Rank *rank_find(const Cluster *c, PeerId peer);
void rank_arrive(Cluster *c, Rank *rank, PeerId peer, const Hello *hello);
const Rank *rank_longest_silent(const Member *m);
const Rank *rank_first_stalled(const Member *m);
void ranks_release(Cluster *c, Member *m);
void ranks_tell(Cluster *c, const Member *m, const Message *message);
bool ranks_begin_request(Cluster *c, Member *m); /* False if the actor is given up instead. */
Status ranks_send_request(Cluster *c, Member *m, Message request, Error *err);
bool ranks_take_heartbeat(Cluster *c, Rank *rank, const Message *heartbeat, Event *out);
bool ranks_take_reply(Cluster *c, Rank *rank, Message *reply, Message *out);
bool ranks_judge_failure(Cluster *c, Member *m, Message *out);
void ranks_watch_crew(Cluster *c, Member *m, Crew *crew);
void ranks_await_arrival(Cluster *c, Member *m);

/* arrivals.c */
void greet_stranger(Cluster *c, PeerId peer, const Message *heartbeat);

/* vacancies.c */
char *vacancy_command(const Cluster *c, Role role, int replica); /* The caller frees it. */
bool vacancy_holds_up_start(const Cluster *c, Role role, int replica);
void vacancy_tend(Cluster *c, Role role, int replica);
void vacancy_watch_role(Cluster *c, Role role);

/* flights.c */
void flights_advance(Cluster *c);
void flights_fail_all(Cluster *c); /* With the cause of the rollback. */
void flight_fail(Flight *flight, Status status, const char *reason);
void flight_take_reply(Job *job, Message *reply);

/* members.c */
Member *member_add(Cluster *c, Member member, Needs *ranks);
void member_remove(Cluster *c, Member *m);
void member_load_next(Cluster *c, Member *m);
void member_address_load(const Cluster *c, const Member *m, int rank, Message *request);
void member_take_load(Cluster *c, Member *m, const Message *reply);
void member_drain(Cluster *c, Member *m);
void member_dismiss(Cluster *c, Member *m);
/* These count as a loss. The first takes `deed`, such as "exited with status 1". */
void member_blame(Cluster *c, const Rank *culprit, char *deed);
void member_give_up(Cluster *c, const Rank *culprit, const char *error);
char *rank_name(const Rank *rank); /* "the generator (replica 1, rank 0, process 7)". Free it. */

/* supervisor.c */
Post *post_of(const Cluster *c, const Member *m);                    /* NULL for a guest. */
void post_fill(Cluster *c, Role role, int replica, uint64_t launch); /* With ranks yet to arrive. */
Path logs_of(const Cluster *c, Role role, int replica);              /* Without their endings. */
void supervise(Cluster *c);
bool supervisor_awaits_gpu(Cluster *c);
bool supervisor_is_ready(const Cluster *c);
Status supervisor_stop(Cluster *c, Error *err);
void supervisor_kill(Cluster *c);
void supervisor_close(Cluster *c);

/* losses.c */
void member_lose(Cluster *c, Member *m, LossCause cause, Job *interrupted);
void member_release(Cluster *c, Member *m);
void member_fail_load(Cluster *c, Member *m, const Message *reply);
void describe_loss(const Cluster *c, const Rank *culprit, const char *deed, Error *out);
void fail_post(Cluster *c, Role role, int replica, Status status, const Error *cause);
void put_out_of_service(Cluster *c, Role role, Status status, const Error *cause);

/* versions.c */
const PublishedWeights *versions_find(const Cluster *c, int64_t version); /* Or NULL. */
void versions_take(Cluster *c, const Job *job, const Message *reply);
void versions_forget(Cluster *c);
void answer_fetch(Cluster *c, PeerId asker, const Message *fetch);
void relay_piece(Cluster *c, const Rank *holder, const Message *piece);
bool versions_may_be_fetched(const Cluster *c); /* By a generator on another host. */
bool versions_are_mapped_from_gpu(const Cluster *c, const Member *m); /* By it, or may be. */

/* control.c */
Status listen_on(Cluster *c, const char *address, Error *err);
Status publish_address(const Cluster *c, Error *err);
void answer_command(Cluster *c, PeerId peer, const Message *command);

/* status.c */
void measure_load(Cluster *c, double seconds);
json_t *describe_cluster(const Cluster *c);
