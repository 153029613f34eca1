#include "actors/placement/layouts.h"

#include <math.h>
#include <stdlib.h>

enum { N_NEAREST = 3, N_AXES = 7 };

static const char *const AXES[N_AXES] = {"data",    "tensor", "pipeline", "virtual_stages",
                                         "context", "expert", "zero"};

static int axis_of(Parallel p, int axis)
{
    return (int[N_AXES]){
        p.data, p.tensor, p.pipeline, p.virtual_stages, p.context, parallel_expert_groups(p),
        p.zero}[axis];
}

void layout_append_overrides(Text *out, Role role, Parallel from, Parallel to)
{
    for (int axis = 0; axis < N_AXES; axis++)
        if (axis_of(from, axis) != axis_of(to, axis))
            text_appendf(out, " %s.parallel.%s=%d", role_name(role), AXES[axis], axis_of(to, axis));
}

void layout_append_summary(Text *out, Parallel layout)
{
    const char *joint = "";
    for (int axis = 0; axis < N_AXES; axis++) {
        if (axis_of(layout, axis) == axis_of(PARALLEL_ALONE, axis))
            continue;
        text_appendf(out, "%s%s %d", joint, AXES[axis], axis_of(layout, axis));
        joint = ", ";
    }
}

/* What a layout must suit. The reward's models all share one. */
typedef struct {
    int key_heads, mlp_width, vocabulary, blocks;
    bool trains, only_tensor;
    int most_ranks;
    int experts; /* 1 for a dense model. */
    bool has_encoder;
} Limits;

typedef enum {
    SUITS,
    CUTS_OFF_THE_ENCODER,
    SPLITS_A_HEAD,
    TOO_NARROW,
    WITHOUT_EXPERTS,
    SPLITS_AN_EXPERT,
    EXPERTS_WITHOUT_RANKS,
    ZERO_WITH_EXPERT_PEERS,
    TOO_SHALLOW,
    STAGES_WITHOUT_PIPELINE,
    ZERO_WITHOUT_TRAINING,
    ZERO_WITH_PIPELINE,
    ZERO_ALONE,
    TOO_FEW_GPUS,
} Fault;

static Fault fault_of(const Limits *limits, Parallel p)
{
    if (limits->has_encoder && (p.pipeline > 1 || p.context > 1))
        return CUTS_OFF_THE_ENCODER;
    if (limits->key_heads % (p.tensor * p.context))
        return SPLITS_A_HEAD;
    int groups = parallel_expert_groups(p);
    if (limits->experts % groups)
        return limits->experts == 1 ? WITHOUT_EXPERTS : SPLITS_AN_EXPERT;
    if (p.data * p.context % parallel_expert_peers(p))
        return EXPERTS_WITHOUT_RANKS;
    if (parallel_expert_peers(p) > 1 && p.zero > 1)
        return ZERO_WITH_EXPERT_PEERS;
    if (p.tensor > MIN(limits->mlp_width, limits->vocabulary))
        return TOO_NARROW;
    if (p.virtual_stages > 1 && p.pipeline == 1)
        return STAGES_WITHOUT_PIPELINE;
    if (p.pipeline * p.virtual_stages > limits->blocks)
        return TOO_SHALLOW;
    if (!limits->trains && p.zero && p.zero < 3)
        return ZERO_WITHOUT_TRAINING;
    if (p.pipeline > 1 && p.zero > 1)
        return ZERO_WITH_PIPELINE;
    if (p.zero && p.data * p.context == 1)
        return ZERO_ALONE;
    return parallel_ranks(p) > limits->most_ranks ? TOO_FEW_GPUS : SUITS;
}

static void explain(const Limits *limits, Parallel p, Text *out)
{
    switch (fault_of(limits, p)) {
    case CUTS_OFF_THE_ENCODER:
        text_appendf(out, "an encoder-decoder takes neither pipeline nor context ranks");
        break;
    case SPLITS_A_HEAD:
        text_appendf(out, "%s is %d, which does not divide the model's %d key head%s",
                     p.context > 1 ? "tensor x context" : "tensor", p.tensor * p.context,
                     limits->key_heads, limits->key_heads == 1 ? "" : "s");
        break;
    case TOO_NARROW:
        text_appendf(out, "tensor exceeds the model's MLP width (%d) or vocabulary (%d)",
                     limits->mlp_width, limits->vocabulary);
        break;
    case WITHOUT_EXPERTS: text_appendf(out, "the model has no experts to divide"); break;
    case SPLITS_AN_EXPERT:
        text_appendf(out, "expert is %d, which does not divide the model's %d experts", p.expert,
                     limits->experts);
        break;
    case EXPERTS_WITHOUT_RANKS:
        text_appendf(out, "expert is %d, which does not divide the %d %s ranks", p.expert,
                     p.tensor * p.data * p.context,
                     limits->only_tensor ? "tensor" : "tensor x data x context");
        break;
    case ZERO_WITH_EXPERT_PEERS:
        text_appendf(out, "with zero 2 or 3, expert must divide tensor");
        break;
    case TOO_SHALLOW:
        text_appendf(out, "pipeline x virtual_stages is %d, and the model has only %d block%s",
                     p.pipeline * p.virtual_stages, limits->blocks, limits->blocks == 1 ? "" : "s");
        break;
    case STAGES_WITHOUT_PIPELINE:
        text_appendf(out, "virtual_stages needs a pipeline of 2 or more");
        break;
    case ZERO_WITHOUT_TRAINING:
        text_appendf(
            out,
            "zero 1 and 2 split the optimizer's state and gradients, and this role does not train");
        break;
    case ZERO_WITH_PIPELINE: text_appendf(out, "a pipeline goes only with zero 0 or 1"); break;
    case ZERO_ALONE:
        text_appendf(out, "zero splits among data x context ranks, and there is only one");
        break;
    default:
        text_appendf(out,
                     "its %d ranks need a GPU each, and there %s only %d (TROUPE_RANKS_SHARE_GPU=1 "
                     "lets them share, slowly, for tests)",
                     parallel_ranks(p), limits->most_ranks == 1 ? "is" : "are", limits->most_ranks);
    }
}

static int greatest_divisor(int a, int b)
{
    for (int rest; b; a = b, b = rest)
        rest = a % b;
    return a;
}

static void narrow_to(Limits *limits, const Architecture *shape)
{
    limits->key_heads = greatest_divisor(limits->key_heads, shape->heads.keys);
    limits->mlp_width = MIN(limits->mlp_width, shape->mlp_width);
    if (shape->experts.count)
        limits->mlp_width = MIN(limits->mlp_width, shape->experts.width);
    limits->experts = greatest_divisor(limits->experts, MAX(shape->experts.count, 1));
    limits->has_encoder |= shape->encoder_blocks > 0;
    limits->vocabulary = MIN(limits->vocabulary, shape->vocabulary);
    limits->blocks = MIN(limits->blocks, shape->blocks);
}

static bool needs_own_cards(const Plan *plan, Role role)
{
    return role_placement(&plan->config, role)->device == DEVICE_CUDA &&
           plan_replicas(plan, role) && !ranks_may_share_gpu();
}

static Limits limits_of(const Plan *plan, Role role)
{
    Limits limits = {0,
                     INT32_MAX,
                     INT32_MAX,
                     INT32_MAX,
                     role_trains(role, plan->purpose),
                     role == GENERATOR,
                     MAX_RANKS};
    narrow_to(&limits, &plan->inputs->shapes[role]);
    if (needs_own_cards(plan, role) && !plan->machine->unseen)
        limits.most_ranks = MIN(MAX_RANKS, machine_usable_cards(plan->machine));
    return limits;
}

static Status add_further_models(Limits *limits, const RunInputs *inputs, Error *err)
{
    for (int i = 1; i < inputs->n_reward_models; i++) {
        Architecture shape;
        Status status =
            architecture_read(&shape, inputs->reward_models[i].folder.text, USE_AS_CLASSIFIER, err);
        if (status == OK)
            narrow_to(limits, &shape);
        architecture_release(&shape);
        TRY(status);
    }
    return OK;
}

bool layout_suits(const Plan *plan, Role role, Parallel layout)
{
    Limits limits = limits_of(plan, role);
    return fault_of(&limits, layout) == SUITS;
}

/* In doublings and changed keys. The number of ranks counts again, as it is what the user has. */
static double distance(Parallel a, Parallel b)
{
    double sum =
        2 * fabs(log2((double)parallel_ranks(a) / parallel_ranks(b))) + abs(a.zero - b.zero) / 2.0;
    for (int axis = 0; axis < N_AXES; axis++) {
        int x = axis_of(a, axis), y = axis_of(b, axis);
        sum += x == y ? 0 : axis == N_AXES - 1 ? 1 : 1 + fabs(log2((double)x / y)) / 2;
    }
    return sum;
}

typedef struct {
    const Limits *limits;
    Parallel asked, found[N_NEAREST];
    int n_found;
    double least; /* The distance of found[n_found]. */
} Nearest;

/* Whether it makes all the changes of one that was found before. */
static bool repeats(const Nearest *n, Parallel p)
{
    for (int i = 0; i < n->n_found; i++) {
        bool contains = true;
        for (int axis = 0; axis < N_AXES; axis++) {
            int earlier = axis_of(n->found[i], axis);
            contains &= earlier == axis_of(n->asked, axis) || earlier == axis_of(p, axis);
        }
        if (contains)
            return true;
    }
    return false;
}

/* Tries the rest of the axes. */
static void offer(Nearest *n, Parallel p)
{
    int others = p.tensor * p.context * p.pipeline;
    const int data[] = {n->asked.data, parallel_ranks(n->asked) / others,
                        n->limits->most_ranks / others, 2, 1};
    p.virtual_stages =
        p.pipeline > 1 ? MIN(n->asked.virtual_stages, n->limits->blocks / p.pipeline) : 1;
    for (size_t i = 0; i < LENGTH(data); i++) {
        for (p.data = MAX(1, data[i]), p.zero = 0; p.zero <= 3; p.zero++) {
            int holders = p.tensor * (p.zero > 1 ? 1 : p.data * p.context);
            p.expert = greatest_divisor(greatest_divisor(n->limits->experts, holders),
                                        parallel_expert_groups(n->asked));
            bool allowed = !n->limits->only_tensor || (parallel_ranks(p) == p.tensor && !p.zero);
            if (allowed && fault_of(n->limits, p) == SUITS && distance(n->asked, p) < n->least &&
                !repeats(n, p)) {
                n->found[n->n_found] = p;
                n->least = distance(n->asked, p);
            }
        }
    }
}

static bool find_next(Nearest *n)
{
    const Limits *limits = n->limits;
    int heads = MIN(limits->key_heads, MAX_RANKS);
    n->least = INFINITY;
    for (int tensor = 1; tensor <= heads; tensor++)
        for (int context = 1; tensor * context <= heads; context++)
            for (int pipeline = 1; pipeline <= MIN(limits->blocks, MAX_PIPELINE); pipeline++)
                if (limits->key_heads % (tensor * context) == 0)
                    offer(n,
                          (Parallel){.tensor = tensor, .pipeline = pipeline, .context = context});
    n->n_found += n->least < INFINITY;
    return n->least < INFINITY;
}

static Status refuse_layout(const Plan *plan, Role role, const Limits *limits, Error *err)
{
    const Placement *p = role_placement(&plan->config, role);
    Nearest nearest = {limits, p->parallel};
    Text text = {0};
    text_appendf(&text, "%s.parallel (", role_name(role));
    layout_append_summary(&text, p->parallel);
    text_appendf(&text, "): ");
    explain(limits, p->parallel, &text);
    text_appendf(&text, "; the nearest layouts that work are");
    while (nearest.n_found < N_NEAREST && find_next(&nearest)) {
        Parallel found = nearest.found[nearest.n_found - 1];
        text_appendf(&text, "\n ");
        layout_append_overrides(&text, role, role_placement(plan->asked, role)->parallel, found);
        if (p->devices.count && p->devices.count != parallel_ranks(found))
            text_appendf(&text, " %s.devices=auto", role_name(role));
    }
    error_set(err, "%s", text.data);
    text_free(&text);
    return BAD_INPUT;
}

Status layout_check_cards(const Plan *plan, Role role, Error *err)
{
    int ranks = plan_ranks(plan, role), listed = role_placement(&plan->config, role)->devices.count;
    if (!listed || !needs_own_cards(plan, role))
        return OK;
    for (int seat = 0; seat < MIN(plan_replicas(plan, role), listed) * ranks; seat++) {
        int card = seat_card(plan, role, seat);
        for (int earlier = seat - seat % ranks; earlier < seat; earlier++)
            if (seat_card(plan, role, earlier) == card)
                return bad_input(err,
                                 "%s.devices puts ranks %d and %d on GPU %d:%d; name %d different "
                                 "GPUs for each replica, or set "
                                 "%s.devices=auto (TROUPE_RANKS_SHARE_GPU=1 lets ranks share, "
                                 "slowly, for tests)",
                                 role_name(role), earlier % ranks, seat % ranks, card_node(card),
                                 card_gpu(card), ranks, role_name(role));
    }
    return OK;
}

Status layout_check(const Plan *plan, Role role, Error *err)
{
    if (parallel_equal(plan_layout(plan, role), PARALLEL_ALONE))
        return OK;
    Limits limits = limits_of(plan, role);
    if (role == REWARD)
        TRY(add_further_models(&limits, plan->inputs, err));
    if (fault_of(&limits, plan_layout(plan, role)) != SUITS)
        return refuse_layout(plan, role, &limits, err);
    return layout_check_cards(plan, role, err);
}
