/* What starts next. The first request of each queue is tried, oldest first, and one that cannot
 * start claims what it waits for, so that later ones cannot keep it waiting for ever. */
#include <stdlib.h>

#include "actors/cluster/dispatch_state.h"
#include "base/memory.h"

typedef struct {
    int cores_claimed;
    Member *sleeper; /* Goes to sleep if no request can start. */
} Search;

static bool are_alike(const Member *a, const Member *b)
{
    return a->needs.cores == b->needs.cores && a->gpu == b->gpu &&
           (!a->gpu || (a->needs.room == b->needs.room && a->awake == b->awake));
}

static void join_pool(RoleState *role, Member *m)
{
    Pool *pool = LIST_FIRST(&role->pools);
    while (pool && !are_alike(TAILQ_FIRST(&pool->members), m))
        pool = LIST_NEXT(pool, in_role);
    if (!pool) {
        pool = NEW(Pool, 1);
        TAILQ_INIT(&pool->members);
        LIST_INSERT_HEAD(&role->pools, pool, in_role);
    }
    TAILQ_INSERT_TAIL(&pool->members, m, in_idle);
    m->pool = pool;
}

static int64_t first_pinned(const Member *m)
{
    return TAILQ_FIRST(&m->pinned)->order;
}

static void join_called(Dispatch *d, Member *m)
{
    Member *earlier = TAILQ_LAST(&d->called, MemberList);
    while (earlier && first_pinned(earlier) > first_pinned(m))
        earlier = TAILQ_PREV(earlier, MemberList, in_idle);
    if (earlier)
        TAILQ_INSERT_AFTER(&d->called, earlier, m, in_idle);
    else
        TAILQ_INSERT_HEAD(&d->called, m, in_idle);
    m->called = true;
}

void turns_unfile(Dispatch *d, Member *m)
{
    if (m->called)
        TAILQ_REMOVE(&d->called, m, in_idle);
    if (m->pool) {
        TAILQ_REMOVE(&m->pool->members, m, in_idle);
        if (TAILQ_EMPTY(&m->pool->members)) {
            LIST_REMOVE(m->pool, in_role);
            free(m->pool);
        }
    }
    m->called = false;
    m->pool = NULL;
    d->changed = true;
}

void turns_refile(Dispatch *d, Member *m)
{
    turns_unfile(d, m);
    if (m->state != MEMBER_IDLE)
        return;
    m->idle_order = ++d->idlings;
    if (!TAILQ_EMPTY(&m->pinned))
        join_called(d, m);
    else if (m->ready)
        join_pool(&d->roles[m->role], m);
}

/* One that wants more than there are runs alone. */
static int cores_for(const Dispatch *d, const Member *m, const Job *job)
{
    return job && !job->request.light ? MIN(m->needs.cores, d->limits.cores) : 0;
}

void turns_set_awake(Member *m, bool awake)
{
    bool moves = m->gpu && m->needs.room && awake != m->awake;
    m->awake = awake;
    if (moves && awake) {
        m->gpu->held_room += m->needs.room;
        TAILQ_INSERT_TAIL(&m->gpu->holders, m, in_holders);
    } else if (moves) {
        m->gpu->held_room -= m->needs.room;
        TAILQ_REMOVE(&m->gpu->holders, m, in_holders);
    }
}

/* A sleep takes the GPU's turn. */
void turn_begin(Dispatch *d, Turn turn)
{
    Member *m = turn.member;
    turns_unfile(d, m);
    turns_set_awake(m, true);
    m->cores = cores_for(d, m, turn.job);
    d->cores_in_use += m->cores;
    m->has_turn = m->gpu && !(turn.job && turn.job->request.light);
    if (m->has_turn)
        m->gpu->taken = true;
}

void turn_end(Dispatch *d, Member *m)
{
    d->cores_in_use -= m->cores;
    if (m->has_turn)
        m->gpu->taken = false;
}

/* The bytes that others on its GPU must give up before it can be awake; never more than they have.
 */
static size_t shortfall(const Member *m)
{
    size_t others = m->gpu->held_room - (m->awake ? m->needs.room : 0);
    size_t wanted = others + m->needs.room;
    return MIN(others, wanted - MIN(wanted, m->gpu->shared_room));
}

static bool can_start(const Dispatch *d, const Search *search, const Member *m, const Job *job)
{
    int cores = cores_for(d, m, job);
    if (cores && d->cores_in_use + search->cores_claimed + cores > d->limits.cores)
        return false;
    if (!m->gpu)
        return true;
    bool light = job->request.light, delays_sleep = !light || m->needs.room;
    return !shortfall(m) && (light || !(m->gpu->taken || m->gpu->turn_claimed)) &&
           (!delays_sleep || job->order <= m->gpu->horizon);
}

/* The oldest that it may serve, or NULL. */
static Job *next_job(const Dispatch *d, const Member *m)
{
    Job *own = TAILQ_FIRST(&m->pinned);
    Job *shared = m->ready ? TAILQ_FIRST(&d->roles[m->role].queue) : NULL;
    return own && (!shared || own->order < shared->order) ? own : shared;
}

/* The cheapest that frees enough by itself, or else the largest. */
static bool sleeps_sooner(const Needs *a, const Needs *b, size_t missing)
{
    return a->room >= missing && b->room >= missing ? a->moved < b->moved : a->room > b->room;
}

/* NULL if all that may be chosen would not free enough. */
static Member *next_to_sleep(const Dispatch *d, const Member *waiting, bool even_with_work)
{
    Member *chosen = NULL;
    size_t missing = shortfall(waiting), available = 0;
    for (Member *m = TAILQ_FIRST(&waiting->gpu->holders); m; m = TAILQ_NEXT(m, in_holders)) {
        if (m == waiting || m->state != MEMBER_IDLE || (!even_with_work && next_job(d, m)))
            continue;
        available += m->needs.room;
        if (!chosen || sleeps_sooner(&m->needs, &chosen->needs, missing))
            chosen = m;
    }
    return available >= missing ? chosen : NULL;
}

static void claim(const Dispatch *d, Search *search, const Member *m, Job *job)
{
    search->cores_claimed = MAX(search->cores_claimed, cores_for(d, m, job));
    Gpu *gpu = m->gpu;
    if (!gpu)
        return;
    if (!shortfall(m)) {
        gpu->turn_claimed |= !job->request.light;
        return;
    }
    bool is_next = !gpu->taken && !gpu->turn_claimed && gpu->horizon == INT64_MAX;
    if (is_next && !search->sleeper)
        search->sleeper = next_to_sleep(d, m, false);
    if (is_next && !search->sleeper)
        search->sleeper = next_to_sleep(d, m, true);
    if (!job->horizon)
        job->horizon = d->submissions;
    gpu->horizon = MIN(gpu->horizon, job->horizon);
}

static Turn try_replicas(const Dispatch *d, Search *search, Job *job)
{
    const Pool *first = LIST_FIRST(&d->roles[job->request.role].pools);
    Member *chosen = NULL;
    for (const Pool *pool = first; pool; pool = LIST_NEXT(pool, in_role)) {
        Member *m = TAILQ_FIRST(&pool->members);
        if ((!chosen || m->idle_order < chosen->idle_order) && can_start(d, search, m, job))
            chosen = m;
    }
    for (const Pool *pool = first; pool && !chosen; pool = LIST_NEXT(pool, in_role))
        claim(d, search, TAILQ_FIRST(&pool->members), job);
    return (Turn){chosen, job};
}

static Turn try_called(const Dispatch *d, Search *search, Member *m)
{
    Job *job = next_job(d, m);
    if (can_start(d, search, m, job))
        return (Turn){m, job};
    claim(d, search, m, job);
    return (Turn){0};
}

static Job *oldest_untried(const Dispatch *d, const bool *tried)
{
    Job *oldest = NULL;
    for (int role = 0; role < N_ROLES; role++) {
        Job *job = tried[role] ? NULL : TAILQ_FIRST(&d->roles[role].queue);
        if (job && (!oldest || job->order < oldest->order))
            oldest = job;
    }
    return oldest;
}

Turn turns_next(Dispatch *d)
{
    for (Gpu *gpu = SLIST_FIRST(&d->gpus); gpu; gpu = SLIST_NEXT(gpu, in_dispatch)) {
        gpu->turn_claimed = false;
        gpu->horizon = INT64_MAX;
    }
    Search search = {0};
    bool tried[N_ROLES] = {false};
    Member *called = TAILQ_FIRST(&d->called);
    Turn turn = {0};
    while (!turn.member) {
        Job *job = oldest_untried(d, tried);
        if (called && (!job || first_pinned(called) < job->order)) {
            turn = try_called(d, &search, called);
            called = TAILQ_NEXT(called, in_idle);
        } else if (job) {
            turn = try_replicas(d, &search, job);
            tried[job->request.role] = true;
        } else {
            return (Turn){search.sleeper};
        }
    }
    return turn;
}
