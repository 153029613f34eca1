#include "engines/store/locate.h"

#include <stdio.h>

#include "engines/store/hub.h"
#include "engines/store/layout.h"

static bool has_file(const char *folder, const char *file)
{
    return is_file(path_join(folder, file).text);
}

static Status locate_folder(const char *name, ModelNeed need, Path *folder, Error *err)
{
    snprintf(folder->text, sizeof folder->text, "%s", name);
    if (has_file(name, "config.yaml") && !has_file(name, "config.json")) {
        Path saved = path_join(name, "model");
        if (!is_folder(saved.text))
            return bad_input(err, "%s: this run has not saved a model (it has no model/)", name);
        *folder = saved;
    }
    if (need >= NEED_CONFIG && !has_file(folder->text, "config.json"))
        return layout_refuse_folder(folder->text, "config.json", err);
    return OK;
}

static Status refuse_file(const char *path, Error *err)
{
    error_set(err, "%s is a file; name the model's folder", path);
    if (ends_with(path, ".gguf"))
        error_set(err, "%s %s", path, layout_foreign_weights(path));
    return BAD_INPUT;
}

Status model_locate(const char *name, const char *revision, ModelNeed need, Path *folder,
                    Error *err)
{
    if (is_folder(name) && revision)
        return bad_input(err, "%s is a folder, and `revision` applies only to Hub names", name);
    if (is_folder(name))
        return locate_folder(name, need, folder, err);
    if (is_file(name))
        return refuse_file(name, err);
    if (!is_hub_name(name))
        return bad_input(err, "%s: no such folder, and not a Hub name (owner/model)", name);
    return hub_fetch(name, revision, need, folder, err);
}
