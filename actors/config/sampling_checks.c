#include "actors/config/sampling_checks.h"

#include "base/log.h"
#include "base/memory.h"

static Status check_beams(const Context *context, const char *section, Sampling *s)
{
    const struct {
        const char *key;
        bool is_on, needs_beams;
    } uses[] = {
        {"temperature", s->temperature > 0},
        {"top_k", s->top_k > 0},
        {"top_p", s->top_p < 1},
        {"top_p_decay", s->top_p_decay > 0},
        {"top_p_min", s->top_p_min > 0},
        {"length_penalty", s->length_penalty != 1, true},
        {"early_stopping", s->early_stopping != EARLY_STOPPING_FALSE, true},
    };
    bool searches = s->num_beams > 1;
    for (size_t i = 0; i < LENGTH(uses); i++) {
        const char *key = uses[i].key;
        if (!uses[i].is_on || uses[i].needs_beams == searches || !setting_of(context, section, key))
            continue;
        return searches
                   ? conflict(context, section, key,
                              "%s%s is for sampling, and %snum_beams=%d searches instead; leave "
                              "out one of them",
                              section, key, section, s->num_beams)
                   : conflict(context, section, key, "%s%s needs %snum_beams above 1", section, key,
                              section);
    }
    if (searches) {
        s->temperature = s->top_p_decay = s->top_p_min = s->top_k = 0;
        s->top_p = 1;
    } else {
        s->length_penalty = 1;
        s->early_stopping = EARLY_STOPPING_FALSE;
    }
    return OK;
}

/* For a command. A run only warns, in drop_greedy_limits. */
static Status check_greedy(const Context *context, const char *section, const Sampling *s)
{
    const char *key = s->top_k ? "top_k" : s->top_p < 1 ? "top_p" : NULL;
    if (*section || s->temperature > 0 || !key || !setting_of(context, section, key))
        return OK;
    return conflict(context, section, key, "%s is for sampling, and temperature=0 is greedy", key);
}

static Status check_decay(const Context *context, const char *section, Sampling *s)
{
    if (s->top_p_decay > 0 && s->temperature == 0) {
        if (setting_of(context, section, "top_p_decay"))
            return conflict(context, section, "top_p_decay",
                            "%stop_p_decay is for sampling, and %stemperature=0 is greedy", section,
                            section);
        s->top_p_decay = 0;
    }
    if (s->top_p_min > 0 && s->top_p_decay == 0) {
        if (setting_of(context, section, "top_p_min"))
            return conflict(context, section, "top_p_min", "%stop_p_min needs %stop_p_decay",
                            section, section);
        s->top_p_min = 0;
    }
    if (s->top_p_min > s->top_p)
        return conflict(context, section, "top_p_min", "%stop_p_min (%g) exceeds %stop_p (%g)",
                        section, s->top_p_min, section, s->top_p);
    return OK;
}

Status check_sampling(const Context *context, const char *section, Sampling *sampling,
                      int max_length)
{
    if (sampling->min_new_tokens > sampling->max_new_tokens)
        return conflict(context, section, "min_new_tokens",
                        "%smin_new_tokens (%d) exceeds %smax_new_tokens (%d)", section,
                        sampling->min_new_tokens, section, sampling->max_new_tokens);
    if (sampling->max_new_tokens >= max_length)
        return conflict(context, section, "max_new_tokens",
                        "%smax_new_tokens (%d) leaves no room for a prompt in data.max_length (%d)",
                        section, sampling->max_new_tokens, max_length);
    TRY(check_beams(context, section, sampling));
    TRY(check_greedy(context, section, sampling));
    return check_decay(context, section, sampling);
}

static void drop_limits(const Context *context, const char *section, Sampling *s, bool hands_down)
{
    if (s->temperature > 0)
        return;
    const char *const keys[] = {s->top_k ? "top_k" : NULL, s->top_p < 1 ? "top_p" : NULL};
    for (size_t i = 0; i < LENGTH(keys); i++)
        if (keys[i] && setting_of(context, section, keys[i]) &&
            (!hands_down || setting_of(context, "eval.generator.", keys[i])))
            log_warning("not used while %stemperature is 0: %s%s", section, section, keys[i]);
    s->top_k = 0;
    s->top_p = 1;
}

void drop_greedy_limits(const Context *context, Config *config)
{
    if (config->algorithm == ALGORITHM_CUSTOM) /* troupe_set may raise a batch's temperature. */
        return;
    Sampling *eval = &config->eval.generator;
    drop_limits(context, "generator.", &config->generator.sampling, eval->temperature > 0);
    drop_limits(context, "eval.generator.", eval, false);
}
