#include "engines/store/hub.h"

#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/memory.h"
#include "engines/store/hub_snapshot.h"
#include "engines/store/layout.h"

enum { MAX_NAME_PART = 96 };

/* Optional files come first, so that a download cut short never looks complete. */
static const struct {
    ModelNeed need;
    bool required;
    const char *file, *alternative;
} WANTED[] = {
    {NEED_TOKENIZER, false, "tokenizer_config.json"},
    {NEED_TOKENIZER, false, "special_tokens_map.json"},
    {NEED_TOKENIZER, false, "added_tokens.json"},
    {NEED_TOKENIZER, false, "chat_template.jinja"},
    {NEED_TOKENIZER, true, "tokenizer.json", "vocab.txt"},
    {NEED_CONFIG, false, "generation_config.json"},
    {NEED_CONFIG, true, "config.json"},
    {NEED_WEIGHTS, true, WEIGHTS_FILE, WEIGHTS_INDEX},
};

static bool is_name_part(const char *part)
{
    return is_plain_name(part) && strlen(part) <= MAX_NAME_PART && !starts_with(part, "-") &&
           !ends_with(part, "-") && !ends_with(part, ".");
}

bool is_hub_name(const char *name)
{
    char *owner = string_copy(name), *model = strchr(owner, '/');
    if (model)
        *model++ = '\0';
    bool valid = is_name_part(owner) && (!model || is_name_part(model));
    free(owner);
    return valid && !strstr(name, "--") && !strstr(name, "..");
}

/* This only saves requests, so a read-only cache is no error. */
static void remember_absence(const Snapshot *snapshot, const char *file)
{
    Path mark = path_join(snapshot->absences.text, file);
    Error ignored;
    if (snapshot->online && !is_file(mark.text) &&
        folder_create(snapshot->absences.text, &ignored) == OK)
        file_write(mark.text, "", 0, &ignored);
}

static Status refuse_missing(const Snapshot *snapshot, const char *file, const char *alternative,
                             Error *err)
{
    const HubRepo *repo = snapshot->repo;
    if (!snapshot->online)
        return bad_input(err, "the cache (%s) lacks its %s", repo->cache.text, file);
    error_set(err, "%s has no %s%s%s", repo->name, file, alternative ? " or " : "",
              alternative ? alternative : "");
    json_t *files = hub_list(repo, snapshot->commit);
    layout_explain_foreign_weights(repo->name, files, err);
    json_decref(files);
    return BAD_INPUT;
}

static Status obtain_required(const Snapshot *snapshot, const char *file, const char *alternative,
                              Error *err)
{
    TRY(snapshot_obtain(snapshot, file, err));
    if (snapshot_has(snapshot, file))
        return OK;
    if (alternative)
        TRY(snapshot_obtain(snapshot, alternative, err));
    return snapshot_has(snapshot, alternative) ? OK
                                               : refuse_missing(snapshot, file, alternative, err);
}

static Status obtain_shards(const Snapshot *snapshot, Error *err)
{
    json_t *shards;
    TRY(layout_read_index(snapshot->folder.text, &shards, err));
    Status status = OK;
    for (void *at = json_object_iter(shards); at && !status; at = json_object_iter_next(shards, at))
        status = obtain_required(snapshot, json_object_iter_key(at), NULL, err);
    json_decref(shards);
    return status;
}

/* An adapter's repository lacks a whole model's files, which come from its base. */
static bool is_adapter(const Snapshot *snapshot)
{
    Error ignored;
    return snapshot_obtain(snapshot, ADAPTER_CONFIG, &ignored) == OK &&
           snapshot_has(snapshot, ADAPTER_CONFIG);
}

static Status complete(const Snapshot *snapshot, ModelNeed need, Error *err)
{
    for (size_t i = 0; i < LENGTH(WANTED) && WANTED[i].need <= need; i++) {
        const char *file = WANTED[i].file;
        Status status = WANTED[i].required
                            ? obtain_required(snapshot, file, WANTED[i].alternative, err)
                            : snapshot_obtain(snapshot, file, err);
        if (status == BAD_INPUT && is_adapter(snapshot))
            return obtain_required(snapshot, ADAPTER_WEIGHTS, NULL, err);
        TRY(status);
        if (!snapshot_has(snapshot, file))
            remember_absence(snapshot, file);
    }
    if (need == NEED_WEIGHTS && !snapshot_has(snapshot, WEIGHTS_FILE))
        return obtain_shards(snapshot, err);
    return OK;
}

static Status from_cache(const HubRepo *repo, const char *revision, ModelNeed need,
                         Snapshot *snapshot, Error *err)
{
    if (!snapshot_find(repo, revision, snapshot))
        return bad_input(err, "the cache (%s) lacks revision \"%s\"", repo->cache.text, revision);
    return complete(snapshot, need, err);
}

/* A name such as runs/typo was more likely meant as a path. */
static Status explain_no_answer(const char *name, Error *err)
{
    char *parent = text_from(name, strcspn(name, "/")).data;
    Status status = is_folder(parent) ? BAD_INPUT : FAILED;
    free(parent);
    return error_wrap(status, err, "%s: no such folder, and asking the Hub failed", name);
}

/* Any file's reply tells which commit the revision stands for. */
static Status resolve(const HubRepo *repo, const char *revision, int attempts, Snapshot *snapshot,
                      Error *err)
{
    static const char *const LIKELY[] = {"config.json", "tokenizer.json", "vocab.txt"};
    if (is_hex(revision, SHA1_DIGITS) && snapshot_find(repo, revision, snapshot)) {
        snapshot->online = true;
        return OK;
    }
    for (size_t i = 0; i < LENGTH(LIKELY); i++) {
        HubFile file = {.name = LIKELY[i]};
        Status status = hub_stat(repo, revision, attempts, &file, err);
        if (status)
            return status == FAILED ? explain_no_answer(repo->name, err) : status;
        if (*file.commit) {
            *snapshot = snapshot_at(repo, file.commit, true);
            return OK;
        }
    }
    return bad_input(err,
                     "%s: no such folder, and %s has no such model at revision \"%s\"; check the "
                     "spelling",
                     repo->name, repo->endpoint, revision);
}

/* The ref moves last, so the previous commit stays usable until the new one is whole. */
static Status from_hub(const HubRepo *repo, const char *revision, ModelNeed need, int attempts,
                       Snapshot *snapshot, Error *err)
{
    TRY(resolve(repo, revision, attempts, snapshot, err));
    TRY(complete(snapshot, need, err));
    return snapshot_write_ref(snapshot, revision, err);
}

static Status fetch(const HubRepo *repo, const char *revision, ModelNeed need, Path *folder,
                    Error *err)
{
    Snapshot cached, latest;
    bool is_cached = from_cache(repo, revision, need, &cached, err) == OK;
    if (repo->offline && !is_cached)
        return error_wrap(BAD_INPUT, err, "%s: no such folder, and %s forbids a download",
                          repo->name, repo->offline);
    if (!repo->offline) {
        Status status =
            from_hub(repo, revision, need, is_cached ? 1 : FIRST_ATTEMPTS, &latest, err);
        if (status == OK) {
            *folder = latest.folder;
            return OK;
        }
        if (!is_cached)
            return status;
        log_warning("using the cached copy of %s (%s)", repo->name, err->message);
    }
    *folder = cached.folder;
    return OK;
}

Status hub_fetch(const char *name, const char *revision, ModelNeed need, Path *folder, Error *err)
{
    TRY(hub_check_revision(revision, err));
    HubRepo repo;
    Status status = hub_repo_open(&repo, REPO_MODEL, name, err);
    if (status == OK)
        status = fetch(&repo, revision ? revision : "main", need, folder, err);
    hub_repo_close(&repo);
    return status;
}

bool hub_find_cached(const char *name, const char *revision, ModelNeed need, Path *folder)
{
    Error ignored;
    if (hub_check_revision(revision, &ignored))
        return false;
    HubRepo repo;
    Snapshot cached;
    bool found = hub_repo_open(&repo, REPO_MODEL, name, &ignored) == OK &&
                 from_cache(&repo, revision ? revision : "main", need, &cached, &ignored) == OK;
    hub_repo_close(&repo);
    if (found)
        *folder = cached.folder;
    return found;
}
