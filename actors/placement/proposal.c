#include "actors/placement/proposal.h"

#include <math.h>
#include <stdlib.h>

#include "actors/placement/estimate.h"
#include "actors/placement/layouts.h"
#include "actors/placement/options.h"
#include "actors/placement/totals.h"

/* One option for each role that is on our GPUs; the others have none. */
typedef struct {
    Options options[N_ROLES];
    size_t at[N_ROLES];
} Walk;

static const Option *current(const Walk *walk, Role role)
{
    return walk->options[role].n ? &walk->options[role].items[walk->at[role]] : NULL;
}

/* The role that saves the most memory for the time that it loses takes its next option. */
static bool step_down(Walk *walk)
{
    Role chosen = N_ROLES;
    double least = INFINITY;
    for (Role role = 0; role < N_ROLES; role++) {
        if (walk->at[role] + 1 >= walk->options[role].n)
            continue;
        const Option *now = current(walk, role), *next = now + 1;
        double price = (next->seconds - now->seconds) / (double)(now->bytes - next->bytes);
        if (price < least) {
            chosen = role;
            least = price;
        }
    }
    if (chosen != N_ROLES)
        walk->at[chosen]++;
    return chosen != N_ROLES;
}

static Text overrides_for(const Walk *walk, const Config *asked)
{
    Text out = {0};
    for (Role role = 0; role < N_ROLES; role++) {
        const Option *option = current(walk, role);
        const Placement *p = role_placement(asked, role);
        const char *name = role_name(role);
        if (!option)
            continue;
        layout_append_overrides(&out, role, p->parallel, option->layout);
        if (role_has_replicas(role) && option->replicas != p->replicas)
            text_appendf(&out, " %s.replicas=%d", name, option->replicas);
        if (option->recompute && !role_trainer(asked, role)->recompute)
            text_appendf(&out, " %s.recompute=true", name);
        if (option->offload != p->offload)
            text_appendf(&out, " %s.offload=optimizer", name);
        if (p->devices.count)
            text_appendf(&out, " %s.devices=auto", name);
    }
    return out;
}

static void try_current(const Walk *walk, const Plan *plan, Proposal *best)
{
    Config config = *plan->asked;
    for (Role role = 0; role < N_ROLES; role++)
        if (current(walk, role))
            option_apply(current(walk, role), role, &config);
    Plan trial;
    Error ignored;
    if (plan_again(&trial, plan, &config, &ignored) || plan_overfull_card(&trial) != HOST ||
        !plan_fits_hosts(&trial))
        return;
    double seconds = plan_estimate(&trial).seconds;
    if (seconds >= best->seconds)
        return;
    text_free(&best->overrides);
    *best = (Proposal){overrides_for(walk, plan->asked), seconds};
}

/* What the roles' own work takes, which only grows along the walk. */
static double own_seconds(const Walk *walk)
{
    double seconds = 0;
    for (Role role = 0; role < N_ROLES; role++)
        seconds += current(walk, role) ? current(walk, role)->seconds : 0;
    return seconds;
}

Proposal plan_propose(const Plan *plan)
{
    Walk walk = {0};
    Proposal best = {.seconds = INFINITY};
    bool goes_on = true;
    for (Role role = 0; role < N_ROLES && goes_on; role++) {
        if (plan_card(plan, role) == HOST || !plan_replicas(plan, role))
            continue;
        walk.options[role] = options_for(plan, role);
        goes_on = walk.options[role].n > 0;
    }
    for (; goes_on && own_seconds(&walk) < best.seconds; goes_on = step_down(&walk))
        try_current(&walk, plan, &best);
    for (Role role = 0; role < N_ROLES; role++)
        free(walk.options[role].items);
    return best;
}
