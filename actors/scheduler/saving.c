#include "actors/scheduler/saving.h"

#include <string.h>

#include "base/log.h"

/* No step follows the last update to find out that it wrecked the weights. */
static Status try_policy(Run *run, Error *err)
{
    Row row;
    TRY(dataset_get(&run->inputs.train, 0, &row, err));
    Batch probe = {0};
    Sample *sample = batch_add(&probe);
    sample->prompt = tokens_copy(&row.prompt_ids);
    tokens_push(&sample->reply, row.prompt_ids.ids[0]);
    row_free(&row);
    submit_logprobs(run, POLICY, &probe, 1, OLD_LOGPROB);
    Status status = cluster_wait(run->cluster, err);
    batch_free(&probe);
    return status ? error_wrap(status, err, "nothing was saved") : OK;
}

static Status save(Run *run, Role role, const char *name, Error *err)
{
    Path folder = path_join(run->config->output, name);
    Message request = {.type = MESSAGE_SAVE,
                       .version = run->versions[role],
                       .folder = {folder.text, strlen(folder.text)}};
    cluster_submit(run->cluster, (Call){role, request});
    TRY(cluster_wait(run->cluster, err));
    if (role == POLICY)
        TRY(inputs_save_chat_template(&run->inputs, run->config, folder.text, err));
    log_info("saved the %s after step %lld to %s", role_name(role), (long long)run->step,
             folder.text);
    if (!is_file(path_join(folder.text, "tokenizer.json").text) &&
        !is_file(path_join(folder.text, "vocab.txt").text))
        log_warning("%s has no tokenizer, because %s lost its files during the run; copy them in",
                    folder.text, run->inputs.folders[role].text);
    return OK;
}

Status save_models(Run *run, Error *err)
{
    TRY(try_policy(run, err));
    TRY(save(run, POLICY, "model", err));
    return run->config->critic.save ? save(run, CRITIC, "critic", err) : OK;
}

Status save_best(Run *run, Error *err)
{
    return save(run, POLICY, "best", err);
}
