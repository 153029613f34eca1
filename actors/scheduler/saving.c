#include "actors/scheduler/saving.h"

#include <string.h>

#include "actors/roles/frozen_base.h"
#include "actors/roles/handover.h"
#include "base/log.h"
#include "engines/store/layout.h"

/* Asks for whatever outputs the policy's head has. */
static void submit_probe(Run *run, Batch *probe, LossStats *stats)
{
    Sample *sample = probe->samples;
    AlgorithmKind algorithm = run->config->algorithm;
    if (algorithm == ALGORITHM_CLASSIFY) {
        int labels = run->inputs.shapes[POLICY].labels;
        sample->targets = (Floats){NEW(float, labels), labels};
        submit_loss(run, POLICY, probe, (Loss){LOSS_REGRESSION, 1}, stats);
        return;
    }
    tokens_push(&sample->reply, sample->prompt.ids[0]);
    if (algorithm == ALGORITHM_MLM)
        tokens_push(&sample->places, 0);
    submit_logprobs(run, POLICY, probe, 1, OLD_LOGPROB);
}

/* No step follows the last update to find out that it wrecked the weights. */
static Status try_policy(Run *run, Error *err)
{
    Row row;
    TRY(dataset_get(&run->inputs.train, 0, &row, err));
    Batch probe = {0};
    batch_add(&probe)->prompt = tokens_copy(&row.prompt_ids);
    row_free(&row);
    LossStats stats = {0};
    submit_probe(run, &probe, &stats);
    Status status = wait_for_all(run, err);
    batch_free(&probe);
    if (status == OK && !isfinite(stats.loss))
        status = failure(err, "the policy's outputs are not finite");
    return status ? error_wrap(status, err, "nothing was saved") : OK;
}

static Status save(Run *run, Role role, SavedForm form, const char *name, Error *err)
{
    static const char *const parts[] = {"", "'s adapter", "'s moving average"};
    Path folder = path_join(run->config->output, name);
    Message request = {.type = MESSAGE_SAVE,
                       .version = run->versions[role],
                       .folder = {folder.text, strlen(folder.text)},
                       .saved = form};
    Text listing = {0};
    agenda_add(&run->agenda, (Call){role, request, .on_reply = handover_keep, .context = &listing});
    Status status = wait_for_all(run, err);
    if (status == OK)
        status = handover_await(folder.text, &listing, run->config->cluster.stall_timeout, err);
    text_free(&listing);
    TRY(status);
    if (role == POLICY)
        TRY(inputs_save_chat_template(&run->inputs, run->config, folder.text, err));
    log_info("saved the %s%s after step %lld to %s", role_name(role), parts[form],
             (long long)run->step, folder.text);
    if (!layout_has_tokenizer(folder.text))
        log_warning("%s has no tokenizer, because %s lost its files during the run; copy them in",
                    folder.text, run->inputs.folders[role].text);
    return OK;
}

/* The adapter comes first: it is small, so it may fit on a disk where the merged model does not. */
static Status save_trainer(Run *run, Role role, const char *name, const char *adapter, Error *err)
{
    if (role_has_adapter(run->config, role))
        TRY(save(run, role, SAVE_ADAPTER, adapter, err));
    return save(run, role, SAVE_MODEL, name, err);
}

Status save_models(Run *run, Error *err)
{
    TRY(try_policy(run, err));
    TRY(save_trainer(run, POLICY, "model", "adapter", err));
    if (run->config->policy.ema)
        TRY(save(run, POLICY, SAVE_AVERAGE, "ema", err));
    return run->config->critic.save ? save_trainer(run, CRITIC, "critic", "critic_adapter", err)
                                    : OK;
}

Status save_named(Run *run, const char *name, Error *err)
{
    Path model = path_join("saved", name), adapter;
    snprintf(adapter.text, sizeof adapter.text, "saved/%s.adapter", name);
    TRY(folder_create(path_join(run->config->output, "saved").text, err));
    return save_trainer(run, POLICY, model.text, adapter.text, err);
}

Status save_best(Run *run, Error *err)
{
    return save_trainer(run, POLICY, "best", "best_adapter", err);
}
