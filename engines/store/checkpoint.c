#include "engines/store/checkpoint.h"

#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/log.h"
#include "base/memory.h"
#include "engines/store/manifest.h"

#define PREFIX "checkpoint-"

static const char PARTIAL[] = ".partial", REMOVED[] = ".removed", DAMAGED[] = ".damaged";

static Path path_with(const char *run_folder, int64_t step, const char *suffix)
{
    char name[64];
    snprintf(name, sizeof name, PREFIX "%" PRId64 "%s", step, suffix);
    return path_join(run_folder, name);
}

Path checkpoint_path(const char *run_folder, int64_t step)
{
    return path_with(run_folder, step, "");
}

static int newest_first(const void *a, const void *b)
{
    int64_t x = *(const int64_t *)a, y = *(const int64_t *)b;
    return (x < y) - (x > y);
}

static CheckpointList list_with(const char *run_folder, const char *suffix)
{
    CheckpointList list = {0};
    size_t capacity = 0;
    DIR *folder = opendir(run_folder);
    if (!folder)
        return list;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        if (!starts_with(entry->d_name, PREFIX))
            continue;
        int64_t step = strtoll(entry->d_name + strlen(PREFIX), NULL, 10);
        Path path = path_join(run_folder, entry->d_name);
        if (step < 0 || !string_is(path.text, path_with(run_folder, step, suffix).text) ||
            !is_folder(path.text))
            continue;
        RESERVE(list.steps, capacity, (size_t)list.n + 1);
        list.steps[list.n++] = step;
    }
    closedir(folder);
    if (list.n)
        qsort(list.steps, (size_t)list.n, sizeof *list.steps, newest_first);
    return list;
}

CheckpointList checkpoint_list(const char *run_folder)
{
    return list_with(run_folder, "");
}

static void remove_all_with(const char *run_folder, const char *suffix)
{
    CheckpointList list = list_with(run_folder, suffix);
    for (int i = 0; i < list.n; i++)
        folder_remove(path_with(run_folder, list.steps[i], suffix).text);
    free(list.steps);
}

static void recover_replaced(const char *run_folder)
{
    CheckpointList list = list_with(run_folder, REPLACED_SUFFIX);
    for (int i = 0; i < list.n; i++)
        folder_recover(checkpoint_path(run_folder, list.steps[i]).text);
    free(list.steps);
}

Status checkpoint_begin(const char *run_folder, int64_t step, Path *partial, Error *err)
{
    recover_replaced(run_folder);
    remove_all_with(run_folder, PARTIAL);
    remove_all_with(run_folder, REMOVED);
    *partial = path_with(run_folder, step, PARTIAL);
    return folder_create_empty(partial->text, err);
}

Status checkpoint_commit(const char *run_folder, int64_t step, Error *err)
{
    Path partial = path_with(run_folder, step, PARTIAL);
    TRY(manifest_write(partial.text, step, err));
    TRY(folder_replace(partial.text, checkpoint_path(run_folder, step).text, err));
    return path_sync(run_folder, err);
}

void checkpoint_abandon(const char *run_folder, int64_t step)
{
    folder_remove(path_with(run_folder, step, PARTIAL).text);
}

static void set_aside(const char *run_folder, int64_t step, const char *suffix)
{
    Path from = checkpoint_path(run_folder, step), to = path_with(run_folder, step, suffix);
    folder_remove(to.text);
    if (rename(from.text, to.text) != 0)
        log_warning("cannot rename %s to %s: %s", from.text, to.text, strerror(errno));
}

static bool is_read_only(const char *path)
{
    struct stat info;
    return stat(path, &info) == 0 && !(info.st_mode & S_IWUSR);
}

void checkpoint_prune(const char *run_folder, int keep)
{
    CheckpointList list = checkpoint_list(run_folder);
    Error ignored;
    /* Each loses its name, on disk too, before it loses a file. */
    for (int i = list.n - 1; keep > 0 && i >= keep; i--)
        if (!is_read_only(checkpoint_path(run_folder, list.steps[i]).text))
            set_aside(run_folder, list.steps[i], REMOVED);
    if (keep > 0 && list.n > keep)
        path_sync(run_folder, &ignored);
    remove_all_with(run_folder, REMOVED);
    free(list.steps);
}

Status checkpoint_verify(const char *folder, int64_t *step, Error *err)
{
    return manifest_verify(folder, NULL, step, err);
}

bool is_checkpoint(const char *folder)
{
    return manifest_exists(folder) || is_folder(path_join(folder, "policy/optimizer").text);
}

static Status verify_named(const char *run_folder, int64_t step, Error *err)
{
    Path path = checkpoint_path(run_folder, step);
    int64_t saved;
    TRY(checkpoint_verify(path.text, &saved, err));
    return saved == step ? OK : failure(err, "%s was saved after step %" PRId64, path.text, saved);
}

static Status find_good(const char *run_folder, CheckpointList list, int *index, Error *err)
{
    Error newest = {0};
    for (*index = 0; *index < list.n; ++*index) {
        Status status = verify_named(run_folder, list.steps[*index], err);
        if (status != FAILED)
            return status;
        if (*index == 0)
            newest = *err;
        if (list.n > 1)
            log_warning(PREFIX "%" PRId64 " is damaged: %s", list.steps[*index], err->message);
    }
    return bad_input(err,
                     "%s is damaged: %s; restore it from a copy, or start afresh with "
                     "resume=never",
                     list.n > 1 ? "every checkpoint" : "the only checkpoint", newest.message);
}

Status checkpoint_find_newest(const char *run_folder, int64_t *step, Error *err)
{
    recover_replaced(run_folder);
    CheckpointList list = checkpoint_list(run_folder);
    int good = 0;
    Status status = list.n ? find_good(run_folder, list, &good, err) : OK;
    *step = status == OK && list.n ? list.steps[good] : -1;
    for (int i = 0; status == OK && i < good; i++)
        set_aside(run_folder, list.steps[i], DAMAGED);
    free(list.steps);
    return status;
}
