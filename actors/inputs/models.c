#include "actors/inputs/models.h"

#include "actors/roles/reward_models.h"
#include "base/log.h"

static bool same_source(const ModelSource *a, const ModelSource *b)
{
    return string_is(a->name, b->name) && a->init == b->init &&
           (a->revision == b->revision || string_is(a->revision, b->revision));
}

static Status find_model(RunInputs *in, const Config *config, Role role, ModelNeed need, Error *err)
{
    const ModelSource *source = role_model(config, role);
    /* Asked once, so that every role gets the same commit of a Hub model. */
    if (role != POLICY && same_source(source, &config->policy.model))
        in->folders[role] = in->folders[POLICY];
    else
        TRY(model_locate(source->name, source->revision,
                         source->init == INIT_RANDOM ? NEED_CONFIG : need, &in->folders[role],
                         err));
    TRY(architecture_read(&in->shapes[role], in->folders[role].text, role_model_use(config, role),
                          err));
    return role == POLICY ? tokenizer_load(&in->tokenizer, in->folders[role].text, err) : OK;
}

/* Whether the role's model can take the policy's token ids as they are. A teacher draws none, so
 * its vocabulary may be padded less. */
static Status compare_tokenizers(const RunInputs *in, Role role, bool teaches, bool *same,
                                 Error *err)
{
    *same = string_is(in->folders[role].text, in->folders[POLICY].text);
    if (*same)
        return OK;
    Tokenizer *own;
    TRY(tokenizer_load(&own, in->folders[role].text, err));
    *same = tokenizer_fingerprint(own) == tokenizer_fingerprint(in->tokenizer) &&
            (teaches || in->shapes[role].vocabulary >= in->shapes[POLICY].vocabulary);
    tokenizer_destroy(own);
    return OK;
}

/* Either model may have rows of padding that the other lacks. */
Teaching teaching_of(const RunInputs *in, const Config *config)
{
    return (Teaching){MIN(in->shapes[POLICY].vocabulary, in->shapes[REFERENCE].vocabulary),
                      config->distill.top_k};
}

static Status check_teacher(const RunInputs *in, const Config *config, Error *err)
{
    const Architecture *student = &in->shapes[POLICY], *teacher = &in->shapes[REFERENCE];
    const char *name = config->reference.model.name;
    if (!architecture_is_causal(student) || !architecture_is_causal(teacher))
        return bad_input(err, "%s is an encoder; distill takes models that generate text",
                         architecture_is_causal(student) ? name : config->policy.model.name);
    if (!student->encoder_blocks != !teacher->encoder_blocks)
        return bad_input(err,
                         "of %s and %s, one is an encoder-decoder; distill needs both or neither "
                         "to be",
                         config->policy.model.name, name);
    int needed = MIN(student->vocabulary, tokenizer_size(in->tokenizer));
    if (teacher->vocabulary < needed)
        return bad_input(err, "%s has a vocabulary of %d, but its tokenizer has %d tokens", name,
                         teacher->vocabulary, needed);
    Teaching teaching = teaching_of(in, config);
    if (teaching.top_k > teaching.vocabulary)
        return bad_input(err,
                         "distill.top_k is %d, but the models share only %d tokens; 0 takes all",
                         teaching.top_k, teaching.vocabulary);
    return OK;
}

static Status check_model(RunInputs *in, const Config *config, Role role, ModelNeed need,
                          Error *err)
{
    bool same, teaches = config->algorithm == ALGORITHM_DISTILL && role == REFERENCE;
    TRY(find_model(in, config, role, need, err));
    TRY(compare_tokenizers(in, role, teaches, &same, err));
    if (!same && teaches)
        return bad_input(
            err,
            "%s has another tokenizer than the policy; a teacher and its student must share one",
            role_model(config, role)->name);
    if (!same)
        return bad_input(err, "%s has another tokenizer than the policy, or a smaller vocabulary",
                         role_model(config, role)->name);
    return teaches ? check_teacher(in, config, err) : OK;
}

static Status check_reward_model(RunInputs *in, const Config *config, RewardModel *model,
                                 ModelNeed need, Error *err)
{
    const Config view = config_for_reward_source(config, model->source);
    Architecture *shape = &in->shapes[REWARD];
    architecture_release(shape);
    bool same;
    int label;
    TRY(find_model(in, &view, REWARD, need, err));
    TRY(compare_tokenizers(in, REWARD, false, &same, err));
    if (architecture_find_label(shape, view.reward.only.label, &label, err))
        return error_wrap(BAD_INPUT, err, "reward.label");
    *model = (RewardModel){model->source, in->folders[REWARD], !same, shape->max_positions};
    return OK;
}

/* From the last to the first, which so remains as the role's own. */
static Status check_reward_models(RunInputs *in, const Config *config, ModelNeed need, Error *err)
{
    in->reward_models = NEW(RewardModel, reward_count(&config->reward));
    for (int i = 0; i < reward_count(&config->reward); i++)
        if (reward_source(&config->reward, i)->model.name)
            in->reward_models[in->n_reward_models++].source = i;
    for (int i = in->n_reward_models - 1; i >= 0; i--)
        TRY(check_reward_model(in, config, &in->reward_models[i], need, err));
    return OK;
}

static void warn_of_windows(const RunInputs *in, const Config *config)
{
    int least = config->data.max_length;
    for (Role role = 0; role < N_ROLES; role++) {
        const Architecture *shape = &in->shapes[role];
        if (!shape->windowed || shape->max_positions >= least)
            continue;
        least = shape->max_positions;
        log_warning("the %s takes at most %d tokens%s, fewer than data.max_length", role_name(role),
                    least, architecture_limit_note(shape));
    }
}

Status find_models(RunInputs *in, const Config *config, const Algorithm *algorithm, ModelNeed need,
                   Error *err)
{
    for (Role role = 0; role < N_ROLES; role++) {
        if (!algorithm->roles[role] || !role_model(config, role)->name)
            continue;
        Status status = role == REWARD ? check_reward_models(in, config, need, err)
                                       : check_model(in, config, role, need, err);
        if (status)
            return error_wrap(status, err, "%s", role_name(role));
    }
    warn_of_windows(in, config);
    return OK;
}

int length_limit(const RunInputs *in, const Config *config)
{
    int limit = config->data.max_length;
    for (Role role = 0; role < N_ROLES; role++)
        if (in->shapes[role].family && role != REWARD)
            limit = MIN(limit, in->shapes[role].max_positions);
    for (int i = 0; i < in->n_reward_models; i++)
        if (!in->reward_models[i].by_text)
            limit = MIN(limit, in->reward_models[i].max_length);
    return limit;
}

int32_t inputs_eos(const RunInputs *in)
{
    const Tokens *listed = &in->shapes[POLICY].eos;
    int32_t eos = tokenizer_eos(in->tokenizer);
    return eos < 0 && listed->n ? listed->ids[0] : eos;
}

const RewardModel *inputs_reward_model(const RunInputs *in, int source)
{
    for (int i = 0; i < in->n_reward_models; i++)
        if (in->reward_models[i].source == source)
            return &in->reward_models[i];
    return NULL;
}
