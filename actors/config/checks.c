#include "actors/config/checks.h"

#include <math.h>
#include <stdlib.h>

#include "actors/config/cluster_checks.h"
#include "actors/config/reward_checks.h"
#include "actors/config/sampling_checks.h"
#include "base/memory.h"

enum { MAX_SAMPLES = 1 << 20 };

static Status check_schedule(const Context *context, const char *section,
                             const TrainerConfig *trainer)
{
    double warmup = trainer->schedule.warmup;
    if (warmup > 1 && warmup != floor(warmup))
        return conflict(context, section, "schedule.warmup",
                        "%sschedule.warmup must be whole steps or a fraction below 1, not %g",
                        section, warmup);
    return OK;
}

static Status check_rl(const Context *context, const Config *config)
{
    const RlConfig *rl = &config->rl;
    bool compares = config->algorithm == ALGORITHM_GRPO || config->algorithm == ALGORITHM_RLOO;
    if ((compares || rl->group_baseline || rl->drop_uniform_groups) && rl->samples_per_prompt < 2)
        return conflict(
            context, "rl.", "samples_per_prompt",
            "%s compares the replies to one prompt, so rl.samples_per_prompt must be at least 2",
            compares             ? algorithm_name(config->algorithm)
            : rl->group_baseline ? "rl.group_baseline"
                                 : "rl.drop_uniform_groups");
    if (rl->kl_in == KL_IN_LOSS && rl->kl_estimator == ESTIMATOR_K1)
        return conflict(context, "rl.", "kl_estimator",
                        "as a loss, k1 has no expected gradient and holds nothing back; choose k2 "
                        "or k3, or rl.kl_in=reward");
    if (rl->max_staleness && rl->recompute_logprobs == SWITCH_OFF)
        return conflict(context, "rl.", "max_staleness",
                        "with rl.max_staleness older weights draw the replies, so the policy must "
                        "recompute their log-probabilities; set rl.recompute_logprobs=auto");
    if (rl->dual_clip > 0 && rl->dual_clip <= 1)
        return conflict(context, "rl.", "dual_clip", "rl.dual_clip must be above 1, or 0 for off");
    if (rl->overlong_buffer > config->generator.sampling.max_new_tokens)
        return conflict(context, "rl.", "overlong_buffer",
                        "rl.overlong_buffer (%d) exceeds generator.max_new_tokens (%d)",
                        rl->overlong_buffer, config->generator.sampling.max_new_tokens);
    if (rl->kl_target > 0 && rl->kl_coef == 0)
        return conflict(context, "rl.", "kl_target",
                        "rl.kl_target needs rl.kl_coef above 0 to start from");
    if ((int64_t)config->batch_size * rl->samples_per_prompt > MAX_SAMPLES)
        return conflict(
            context, "rl.", "samples_per_prompt",
            "batch_size times rl.samples_per_prompt exceeds the limit of %d samples a step",
            MAX_SAMPLES);
    return OK;
}

/* A metric that never comes would leave no best/ after hours of training. */
static Status check_best(const Context *context, const Config *config)
{
    const char *metric = config->checkpoint.best.metric;
    if (!metric)
        return OK;
    if (!config_evaluates(config))
        return conflict(
            context, "checkpoint.", "best.metric",
            "checkpoint.best needs held-out rows to evaluate on; set data.eval or data.split");
    if (config->algorithm == ALGORITHM_CUSTOM && starts_with(metric, "eval/"))
        return OK;
    bool offline = !config_is_online(config), pairs = config_row_kind(config) == ROWS_PAIRS;
    bool generates = config_generates(config), anchored = generates && config_has_reference(config);
    bool labels = config->algorithm == ALGORITHM_CLASSIFY,
         masks = config->algorithm == ALGORITHM_MLM;
    const struct {
        const char *name;
        bool measured;
    } metrics[] = {
        {"eval/reward", reward_is_set(&config->reward)},
        {"eval/loss", offline},
        {"eval/accuracy", pairs || labels || masks},
        {"eval/order_accuracy", masks},
        {"eval/margin", pairs},
        {"eval/perplexity",
         offline ? config->algorithm != ALGORITHM_REWARD_MODEL && !labels : anchored},
        {"eval/kl", anchored || config->algorithm == ALGORITHM_DISTILL},
        {"eval/entropy", generates},
        {"eval/length", generates},
        {"eval/truncated", generates},
    };
    Text names = {0};
    bool found = is_reward_metric(&config->reward, metric);
    for (size_t i = 0; i < LENGTH(metrics); i++) {
        found |= metrics[i].measured && string_is(metric, metrics[i].name);
        if (metrics[i].measured)
            text_appendf(&names, "%s%s", names.length ? ", " : "", metrics[i].name);
    }
    for (int i = 0; i < reward_count(&config->reward) && reward_is_itemized(&config->reward); i++)
        text_appendf(&names, ", eval/reward/%s",
                     reward_name(reward_source(&config->reward, i)).text);
    Status status =
        found ? OK
              : conflict(context, "checkpoint.", "best.metric",
                         "checkpoint.best.metric must be one of %s, not %s", names.data, metric);
    text_free(&names);
    return status;
}

static Status check_split(const Context *context, DataConfig *data)
{
    Holdout holdout;
    if (holdout_parse(&holdout, data->split, 0, context->err))
        return error_wrap(BAD_INPUT, context->err, "%s", place_of(context, "data.", "split"));
    if (!holdout.sizes[SHARE_EVAL]) {
        free(data->split);
        data->split = NULL;
    }
    if (data->split && data->eval.n)
        return conflict(context, "data.", "split",
                        "data.split and data.eval both give held-out rows; set one to null");
    return OK;
}

static Status check_room_for_beams(const Context *context, const char *section,
                                   const Config *config, const Sampling *sampling)
{
    int sequences = config->generator.max_sequences;
    if (sequences == AUTO || sequences >= sampling->num_beams)
        return OK;
    return conflict(context, section, "max_sequences",
                    "%smax_sequences (%d) is below num_beams (%d)", section, sequences,
                    sampling->num_beams);
}

Status check_run(Config *config, const Settings *settings, const char *source, Error *err)
{
    const Context *context = &(Context){settings, source, err};
    TRY(check_split(context, &config->data));
    TRY(check_schedule(context, "policy.", &config->policy));
    TRY(check_schedule(context, "critic.", &config->critic));
    TRY(check_reward(context, &config->reward));
    TRY(check_best(context, config));
    TRY(check_cluster(context, config));
    if (config->eval.answers && !config_evaluates(config))
        return conflict(context, "eval.", "answers",
                        "eval.answers needs held-out rows; set data.eval or data.split");
    if (config->algorithm == ALGORITHM_DISTILL && !settings_find(settings, "reference.model"))
        return conflict(context, "", "algorithm", "distill needs its teacher in reference.model");
    if (config->policy.dropout != 0 && config_is_online(config))
        return conflict(context, "policy.", "dropout",
                        "with policy.dropout, the policy would not be "
                        "the one that drew the replies; it needs custom.rows examples or pairs");
    bool makes_head = config->algorithm == ALGORITHM_MLM || config->algorithm == ALGORITHM_CLASSIFY;
    if (makes_head && (config->policy.lora.rank || config->policy.model.adapter))
        return conflict(context, "policy.", config->policy.lora.rank ? "lora.rank" : "lora.adapter",
                        "%s trains whole models, so it takes no policy.lora",
                        algorithm_name(config->algorithm));
    Preference loss = config->dpo.loss;
    if (config->dpo.label_smoothing > 0 && (loss == PREFERENCE_IPO || loss == PREFERENCE_HINGE))
        return conflict(context, "dpo.", "label_smoothing",
                        "dpo.label_smoothing needs dpo.loss sigmoid or simpo");
    if (!config_generates(config))
        return OK;
    bool is_built_in = config_is_online(config) && config->algorithm != ALGORITHM_CUSTOM;
    if (!reward_is_set(&config->reward) && is_built_in)
        return conflict(context, "", "reward",
                        "%s needs a reward: reward.model, rule, url, command, python or sources",
                        algorithm_name(config->algorithm));
    if (config_is_online(config) && config->generator.sampling.num_beams > 1)
        return conflict(context, "generator.", "num_beams",
                        "training needs sampled replies, which beams are not; for evaluation, set "
                        "eval.generator.num_beams");
    /* Offline, the generator's keys only give evaluation its defaults. */
    TRY(check_sampling(context, "generator.", &config->generator.sampling,
                       config_is_online(config) ? config->data.max_length : ALL));
    TRY(check_sampling(context, "eval.generator.", &config->eval.generator,
                       config->data.max_length));
    TRY(check_room_for_beams(context, "generator.", config, &config->eval.generator));
    drop_greedy_limits(context, config);
    return config_is_online(config) ? check_rl(context, config) : OK;
}

Status check_generate(Config *config, const Settings *settings, Error *err)
{
    const Context *context = &(Context){settings, "overrides", err};
    TRY(check_one_gpu(context, &config->generator.placement));
    TRY(check_room_for_beams(context, "", config, &config->generator.sampling));
    return check_sampling(context, "", &config->generator.sampling, ALL);
}
