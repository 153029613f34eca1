#include "actors/rewards/calls.h"

#include <math.h>
#include <stdlib.h>

#include "actors/rewards/answer.h"
#include "base/memory.h"
#include "base/random.h"

static const double FIRST_WAIT = 0.5, LONGEST_WAIT = 30, LONGEST_TRIAL_WAIT = 1;
enum { LEAST_UNHEARD = 8 };

SourceCall *call_create(int only_address)
{
    SourceCall *call = NEW(SourceCall, 1);
    *call = (SourceCall){json_array(), .only_address = only_address};
    return call;
}

void call_add(SourceCall *call, int id, json_t *question)
{
    size_t n = json_array_size(call->questions);
    call->ids = alloc_resized(call->ids, n + 1, sizeof *call->ids);
    call->ids[n] = id;
    json_array_append(call->questions, question);
}

void call_destroy(SourceCall *call)
{
    if (!call)
        return;
    json_decref(call->questions);
    free(call->ids);
    free(call);
}

static void fail(Calls *c, SourceCall *call)
{
    c->failed = true;
    for (size_t i = 0; i < json_array_size(call->questions); i++)
        c->deliver(c->context, call->ids[i], answer_failure("%s", c->error.message));
    call_destroy(call);
}

static void fail_waiting(Calls *c)
{
    for (SourceCall *call; (call = c->waiting);) {
        c->waiting = call->next;
        fail(c, call);
    }
}

void calls_submit(Calls *c, SourceCall *call)
{
    call->next = NULL;
    *(c->waiting ? &c->last->next : &c->waiting) = call;
    c->last = call;
    if (c->refused)
        fail_waiting(c);
}

static void submit_first(Calls *c, SourceCall *call)
{
    if (!c->waiting)
        c->last = call;
    call->next = c->waiting;
    c->waiting = call;
}

/* Of those that need no rest, the least busy, in turn; else the one that has rested first. */
static int choose_address(const Calls *c, double now)
{
    int best = c->turn % c->n_addresses;
    for (int i = 1; i < c->n_addresses; i++) {
        int other = (c->turn + i) % c->n_addresses;
        const SourceAddress *a = &c->addresses[other], *b = &c->addresses[best];
        double sooner = fmax(b->rests_until, now) - fmax(a->rests_until, now);
        if (sooner > 0 || (sooner == 0 && a->in_flight < b->in_flight))
            best = other;
    }
    return best;
}

SourceCall *calls_start(Calls *c, double now, double *when)
{
    *when = INFINITY;
    if (c->in_flight == c->concurrency)
        return NULL;
    int any = choose_address(c, now);
    for (SourceCall *call = c->waiting, *before = NULL; call; before = call, call = call->next) {
        call->address = call->only_address == ANY_ADDRESS ? any : call->only_address;
        double ready = fmax(call->not_before, c->addresses[call->address].rests_until);
        *when = fmin(*when, ready);
        if (ready > now)
            continue;
        *(before ? &before->next : &c->waiting) = call->next;
        c->last = c->last == call ? before : c->last;
        c->turn = call->address + 1;
        c->in_flight++;
        c->addresses[call->address].in_flight++;
        call->started = now;
        return call;
    }
    return NULL;
}

/* Doubles with each failure, and varies, so that runs which share a service do not return at once.
 */
static double wait_after(Calls *c, const Attempt *attempt, int failures, double now)
{
    double longest = attempt->is_trial ? LONGEST_TRIAL_WAIT : LONGEST_WAIT;
    double wait = fmin(ldexp(FIRST_WAIT, MIN(failures, 30) - 1), longest);
    double jitter = 0.75 + 0.25 * random_uniform((uint64_t)(now * 1e6), (uint64_t)c->draws++);
    return attempt->retry_after > 0 ? attempt->retry_after : wait * jitter;
}

static void rest_address(Calls *c, const SourceCall *call, const Attempt *attempt, double now)
{
    SourceAddress *address = &c->addresses[call->address];
    if (!address->failures || call->started >= address->failed_at) {
        address->failures++;
        address->failed_at = now;
    }
    address->rests_until =
        fmax(address->rests_until, now + wait_after(c, attempt, address->failures, now));
}

static void keep_unanswered(Calls *c, SourceCall *call, const Attempt *attempt)
{
    json_t *unanswered = json_array();
    for (size_t i = 0; i < json_array_size(call->questions); i++) {
        if (attempt->answers[i]) {
            c->deliver(c->context, call->ids[i], attempt->answers[i]);
            continue;
        }
        call->ids[json_array_size(unanswered)] = call->ids[i];
        json_array_append(unanswered, json_array_get(call->questions, i));
    }
    json_decref(call->questions);
    call->questions = unanswered;
}

/* So that one sample which a source cannot take does not cost its batch. */
static void split(Calls *c, SourceCall *call)
{
    for (size_t i = json_array_size(call->questions); i-- > 0;) {
        SourceCall *single = call_create(ANY_ADDRESS);
        call_add(single, call->ids[i], json_array_get(call->questions, i));
        single->attempts = MIN(call->attempts, c->max_attempts - 1);
        submit_first(c, single);
    }
    call_destroy(call);
}

static bool try_again(Calls *c, SourceCall *call, Outcome outcome, const Attempt *attempt,
                      double now)
{
    /* Losing a race for a rate limit is no fault of the call. */
    bool others_passed = outcome == THROTTLED && call->successes_before < c->successes;
    call->attempts = others_passed ? 0 : call->attempts + 1;
    call->successes_before = c->successes;
    bool may_pass = outcome == FAULTED || outcome == UNAVAILABLE || outcome == THROTTLED;
    bool has_attempts = call->attempts < c->max_attempts;
    bool suspects_one =
        outcome == REJECTED || (outcome == FAULTED && !has_attempts) || c->retries_singly;
    if (suspects_one && json_array_size(call->questions) > 1 && !attempt->is_trial) {
        split(c, call);
        return true;
    }
    if (!may_pass || !has_attempts)
        return false;
    if (outcome == FAULTED)
        call->not_before = now + wait_after(c, attempt, call->attempts, now);
    submit_first(c, call);
    return true;
}

bool calls_finish(Calls *c, SourceCall *call, Outcome outcome, Attempt *attempt, double now)
{
    c->in_flight--;
    c->addresses[call->address].in_flight--;
    keep_unanswered(c, call, attempt);
    if (outcome == ANSWERED) {
        c->successes++;
        c->unheard = c->addresses[call->address].failures = 0;
        call_destroy(call);
        return false;
    }
    bool rests = outcome == UNAVAILABLE || outcome == THROTTLED;
    if (rests)
        rest_address(c, call, attempt, now);
    /* Once a full set of calls has used all its attempts in vain, the others need not do so too. */
    c->unheard += rests;
    bool is_down = rests && c->unheard >= MAX(c->max_attempts * c->concurrency, LEAST_UNHEARD);
    if (!c->refused && outcome != REFUSED && !is_down && try_again(c, call, outcome, attempt, now))
        return true;
    if (!c->refused)
        c->error = attempt->err;
    c->refused |= outcome == REFUSED;
    fail(c, call);
    if (c->refused || is_down)
        fail_waiting(c);
    return false;
}
