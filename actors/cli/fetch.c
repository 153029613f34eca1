#include "actors/cli/commands.h"
#include "actors/cli/config_command.h"
#include "actors/roles/reward_models.h"
#include "actors/steps/algorithm.h"
#include "engines/store/locate.h"

static const char HELP[] =
    "Usage: troupe fetch CONFIG [key=value ...]\n\n"
    "Downloads all that the run needs into the Hugging Face cache, and prints each role's folder\n"
    "and each file of Hub data.\n"
    "Afterwards the run starts with HF_HUB_OFFLINE=1. Needs no GPU and loads no weights.\n\n"
    "  key=value  Overrides a key of CONFIG; `troupe run --help` lists them\n";

static Status fetch_model(const Config *config, Role role, Error *err)
{
    const ModelSource *source = role_model(config, role);
    Path folder;
    TRY(model_locate(source->name, source->revision,
                     source->init == INIT_RANDOM ? NEED_CONFIG : NEED_WEIGHTS, &folder, err));
    Path adapter;
    if (source->adapter)
        TRY(adapter_locate(source->adapter, &adapter, err));
    /* A model that the run would refuse is best found while there is still a network. */
    Architecture shape;
    Status status = architecture_read(&shape, folder.text, role_model_use(config, role), err);
    architecture_release(&shape);
    if (status == OK)
        printf("%s\t%s\n", role_name(role), folder.text);
    return status;
}

static Status fetch_data(const DataSources *sources, bool for_eval, Error *err)
{
    for (int k = 0; k < sources->n; k++) {
        const DataSource *source = &sources->items[k];
        StringList files = {0};
        Status status = source->hub ? source_locate(source, for_eval, &files, err) : OK;
        for (int i = 0; i < files.n && status == OK; i++)
            printf("%s\t%s\n", sources->key, files.items[i]);
        string_list_free(&files);
        TRY(sources_blame(sources, k, status, err));
    }
    return OK;
}

static Status fetch(const Config *config, Error *err)
{
    const Algorithm chosen = algorithm_for(config), *algorithm = &chosen;
    for (Role role = 0; role < N_ROLES; role++) {
        if (!algorithm->roles[role] || role == GENERATOR || role == REWARD)
            continue;
        Status status = fetch_model(config, role, err);
        if (status)
            return error_wrap(status, err, "%s", role_name(role));
    }
    for (int i = 0; i < reward_count(&config->reward); i++) {
        const Config view = config_for_reward_source(config, i);
        Status status = view.reward.only.model.name ? fetch_model(&view, REWARD, err) : OK;
        if (status)
            return error_wrap(status, err, "reward");
    }
    TRY(fetch_data(&config->data.train, false, err));
    TRY(fetch_data(&config->data.eval, true, err));
    return fetch_data(&config->data.lm, false, err);
}

Status command_fetch(int argc, char **argv, Error *err)
{
    return command_on_config("fetch", HELP, fetch, argc, argv, err);
}
