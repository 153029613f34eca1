#include "engines/store/hub_snapshot.h"

#include <string.h>

/* Git forbids the same, and what remains is safe as a path under refs/. */
Status hub_check_revision(const char *revision, Error *err)
{
    if (revision && (strchr("/.", *revision) || strstr(revision, "/.") || ends_with(revision, "/")))
        return bad_input(err, "revision \"%s\" is not a branch, a tag or a commit", revision);
    return OK;
}

Snapshot snapshot_at(const HubRepo *repo, const char *commit, bool online)
{
    Snapshot snapshot = {
        .repo = repo,
        .online = online,
        .folder = path_join(path_join(repo->cache.text, "snapshots").text, commit),
        .absences = path_join(path_join(repo->cache.text, ".no_exist").text, commit),
    };
    memcpy(snapshot.commit, commit, SHA1_DIGITS);
    return snapshot;
}

bool snapshot_has(const Snapshot *snapshot, const char *file)
{
    return file && is_file(path_join(snapshot->folder.text, file).text);
}

Status snapshot_obtain(const Snapshot *snapshot, const char *name, Error *err)
{
    if (!snapshot->online || snapshot_has(snapshot, name) ||
        is_file(path_join(snapshot->absences.text, name).text))
        return OK;
    HubFile file = {.name = name};
    TRY(hub_stat(snapshot->repo, snapshot->commit, LATER_ATTEMPTS, &file, err));
    return file.exists ? hub_download(snapshot->repo, &file, snapshot->folder.text, err) : OK;
}

static Path ref_path(const HubRepo *repo, const char *revision)
{
    return path_join(path_join(repo->cache.text, "refs").text, revision);
}

bool snapshot_find(const HubRepo *repo, const char *revision, Snapshot *snapshot)
{
    Text ref = {0};
    Error ignored;
    if (file_read(ref_path(repo, revision).text, SHA1_DIGITS + 2, &ref, &ignored) == OK) {
        text_truncate(&ref, strcspn(ref.data, "\r\n"));
        revision = ref.data;
    }
    bool found = is_hex(revision, SHA1_DIGITS);
    if (found)
        *snapshot = snapshot_at(repo, revision, false);
    text_free(&ref);
    return found && is_folder(snapshot->folder.text);
}

Status snapshot_write_ref(const Snapshot *snapshot, const char *revision, Error *err)
{
    Snapshot known;
    if (snapshot_find(snapshot->repo, revision, &known) &&
        string_is(known.commit, snapshot->commit))
        return OK;
    Path ref = ref_path(snapshot->repo, revision), parent = ref;
    *strrchr(parent.text, '/') = '\0';
    TRY(folder_create(parent.text, err));
    return file_write(ref.text, snapshot->commit, SHA1_DIGITS, err);
}
