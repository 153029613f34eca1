/* What starts next. The first request of each queue is tried, oldest first, and one that cannot
 * start claims what it waits for, so that later ones cannot keep it waiting for ever. */
#include <stdlib.h>

#include "actors/cluster/dispatch_state.h"
#include "base/memory.h"

typedef struct {
    Member *sleeper; /* Goes to sleep if no request can start. */
} Search;

static bool are_alike(const Member *a, const Member *b)
{
    return needs_are_alike(a, b) && (!a->n_gpus || a->awake == b->awake);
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

void turns_set_awake(Member *m, bool awake)
{
    for (GpuUse *use = m->gpus; use < m->gpus + m->n_gpus && awake != m->awake; use++) {
        if (use->room && awake) {
            use->gpu->held_room += use->room;
            TAILQ_INSERT_TAIL(&use->gpu->holders, use, in_holders);
        } else if (use->room) {
            use->gpu->held_room -= use->room;
            TAILQ_REMOVE(&use->gpu->holders, use, in_holders);
        }
    }
    m->awake = awake;
}

static void mark_taken(const Member *m, bool taken)
{
    for (int i = 0; i < m->n_nodes && m->has_cores; i++)
        m->nodes[i].node->cores_in_use += taken ? m->nodes[i].cores : -m->nodes[i].cores;
    for (int i = 0; i < m->n_gpus && m->has_gpus; i++)
        m->gpus[i].gpu->taken = taken;
}

/* A sleep takes the turn of its GPUs. */
void turn_begin(Dispatch *d, Turn turn)
{
    Member *m = turn.member;
    turns_unfile(d, m);
    turns_set_awake(m, true);
    m->has_cores = turn.job && !turn.job->request.light;
    m->has_gpus = m->has_cores || !turn.job;
    mark_taken(m, true);
}

void turn_end(Member *m)
{
    mark_taken(m, false);
}

/* The bytes that others on the GPU must give up before it can be awake; never more than they have.
 */
static size_t shortfall(const GpuUse *use)
{
    size_t others = use->gpu->held_room - (use->member->awake ? use->room : 0);
    size_t wanted = others + use->room;
    return MIN(others, wanted - MIN(wanted, use->gpu->shared_room));
}

static bool is_free(const Gpu *gpu)
{
    return !gpu->taken && !gpu->turn_claimed;
}

static bool can_start(const Dispatch *d, const Member *m, const Job *job)
{
    bool light = job->request.light;
    for (const NodeUse *use = m->nodes; use < m->nodes + m->n_nodes && !light; use++)
        if (use->node->cores_in_use + use->node->cores_claimed + use->cores > d->limits.cores)
            return false;
    for (const GpuUse *use = m->gpus; use < m->gpus + m->n_gpus; use++) {
        bool delays_sleep = !light || use->room;
        if (shortfall(use) || !(light || is_free(use->gpu)) ||
            (delays_sleep && job->order > use->gpu->horizon))
            return false;
    }
    return true;
}

/* The oldest that it may serve, or NULL. */
static Job *next_job(const Dispatch *d, const Member *m)
{
    Job *own = TAILQ_FIRST(&m->pinned);
    Job *shared = m->ready ? TAILQ_FIRST(&d->roles[m->role].queue) : NULL;
    return own && (!shared || own->order < shared->order) ? own : shared;
}

/* The cheapest that frees enough by itself, or else the largest. */
static bool sleeps_sooner(const GpuUse *a, const GpuUse *b, size_t missing)
{
    return a->room >= missing && b->room >= missing ? a->member->moved < b->member->moved
                                                    : a->room > b->room;
}

/* NULL if all that may be chosen would not free enough. */
static Member *next_to_sleep(const Dispatch *d, const GpuUse *waiting, bool even_with_work)
{
    const GpuUse *chosen = NULL;
    size_t missing = shortfall(waiting), available = 0;
    for (GpuUse *use = TAILQ_FIRST(&waiting->gpu->holders); use;
         use = TAILQ_NEXT(use, in_holders)) {
        const Member *m = use->member;
        if (use == waiting || m->state != MEMBER_IDLE || (!even_with_work && next_job(d, m)))
            continue;
        available += use->room;
        if (!chosen || sleeps_sooner(use, chosen, missing))
            chosen = use;
    }
    return chosen && available >= missing ? chosen->member : NULL;
}

/* A sleep needs all the sleeper's GPUs, and waits for them as a request does. */
static void claim_sleep(const Dispatch *d, Search *search, const GpuUse *waiting)
{
    Member *sleeper = next_to_sleep(d, waiting, false);
    if (!sleeper)
        sleeper = next_to_sleep(d, waiting, true);
    if (!sleeper)
        return;
    bool can_sleep = true;
    for (int i = 0; i < sleeper->n_gpus; i++)
        can_sleep &= !sleeper->gpus[i].gpu->taken;
    if (can_sleep && !search->sleeper)
        search->sleeper = sleeper;
    for (int i = 0; i < sleeper->n_gpus; i++)
        sleeper->gpus[i].gpu->turn_claimed |= sleeper->gpus[i].gpu != waiting->gpu;
}

static void claim(const Dispatch *d, Search *search, const Member *m, Job *job)
{
    bool light = job->request.light, lacks_room = false;
    for (const NodeUse *use = m->nodes; use < m->nodes + m->n_nodes && !light; use++)
        use->node->cores_claimed = MAX(use->node->cores_claimed, use->cores);
    for (const GpuUse *use = m->gpus; use < m->gpus + m->n_gpus; use++) {
        if (shortfall(use) && is_free(use->gpu) && use->gpu->horizon == INT64_MAX)
            claim_sleep(d, search, use);
        lacks_room |= shortfall(use) > 0;
    }
    if (lacks_room && !job->horizon)
        job->horizon = d->submissions;
    for (const GpuUse *use = m->gpus; use < m->gpus + m->n_gpus; use++) {
        if (lacks_room)
            use->gpu->horizon = MIN(use->gpu->horizon, job->horizon);
        else
            use->gpu->turn_claimed |= !light;
    }
}

static Turn try_replicas(const Dispatch *d, Search *search, Job *job)
{
    const Pool *first = LIST_FIRST(&d->roles[job->request.role].pools);
    Member *chosen = NULL;
    for (const Pool *pool = first; pool; pool = LIST_NEXT(pool, in_role)) {
        Member *m = TAILQ_FIRST(&pool->members);
        if ((!chosen || m->idle_order < chosen->idle_order) && can_start(d, m, job))
            chosen = m;
    }
    for (const Pool *pool = first; pool && !chosen; pool = LIST_NEXT(pool, in_role))
        claim(d, search, TAILQ_FIRST(&pool->members), job);
    return (Turn){chosen, job};
}

static Turn try_called(const Dispatch *d, Search *search, Member *m)
{
    Job *job = next_job(d, m);
    if (can_start(d, m, job))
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
    for (Node *node = SLIST_FIRST(&d->nodes); node; node = SLIST_NEXT(node, in_dispatch))
        node->cores_claimed = 0;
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
