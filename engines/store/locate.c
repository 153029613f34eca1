#include "engines/store/locate.h"

#include <stdio.h>

static Status locate_folder(const char *name, Path *folder, Error *err)
{
    snprintf(folder->text, sizeof folder->text, "%s", name);
    if (!is_file(path_join(name, "config.yaml").text) ||
        is_file(path_join(name, "config.json").text))
        return OK;
    *folder = path_join(name, "model");
    if (!is_folder(folder->text))
        return bad_input(err, "%s: this run has not saved a model yet (it has no model/)", name);
    return OK;
}

Status model_locate(const char *name, const char *revision, ModelNeed need, Path *folder,
                    Error *err)
{
    (void)need;
    if (is_folder(name) && revision)
        return bad_input(err, "%s is a folder, and `revision` applies only to Hub names", name);
    if (is_folder(name))
        return locate_folder(name, folder, err);
    return bad_input(err, "%s: no such folder", name);
}
