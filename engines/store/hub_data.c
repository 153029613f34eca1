/* Data sets from the Hub: the commit, its list of files, its card, and then the chosen files. */
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "engines/store/hub.h"
#include "engines/store/hub_snapshot.h"
#include "engines/store/listing.h"

enum { MAX_PAGES = 1000, TREE_FORMAT = 1 };

typedef struct {
    HubChooser *choose;
    const void *context;
    Path *folder;
    StringList *chosen;
} Request;

/* A name becomes a path in the cache. */
static bool is_visible_path(const char *name)
{
    return name && !strchr("/.", *name) && !strstr(name, "/.") && !strstr(name, "//");
}

/* Adds a page's files in the form of huggingface_hub's trees/COMMIT.json. */
static void add_entries(json_t *files, const json_t *page)
{
    for (size_t i = 0; i < json_array_size(page); i++) {
        const json_t *entry = json_array_get(page, i), *large = json_object_get(entry, "lfs");
        if (string_is(json_member_string(entry, "type"), "file"))
            json_object_set_new(
                files, json_member_string(entry, "path"),
                json_pack("{sO?sO?sO*sO*sO*}", "size", json_object_get(entry, "size"), "blob_id",
                          json_object_get(entry, "oid"), "lfs_sha256",
                          json_object_get(large, "oid"), "lfs_size", json_object_get(large, "size"),
                          "xet_hash", json_object_get(entry, "xetHash")));
    }
}

/* Only the query is taken from the link: a mirror's may name another host, and the token follows.
 */
static char *next_query(const Http *http)
{
    const char *link = http_header(http, "link"),
               *next = link ? strstr(link, "rel=\"next\"") : NULL;
    const char *start = next ? memrchr(link, '<', (size_t)(next - link)) : NULL;
    const char *query = start ? strchr(start, '?') : NULL;
    return query ? text_from(query, strcspn(query, ">")).data : NULL;
}

static Status download_tree(const Snapshot *snapshot, json_t *files, Error *err)
{
    const HubRepo *repo = snapshot->repo;
    char *query = string_copy("?recursive=true&expand=false");
    for (int n_pages = 0; query; n_pages++) {
        char *url = hub_api_url(repo, "tree", snapshot->commit, query);
        json_t *page = NULL;
        Status status = n_pages < MAX_PAGES
                            ? hub_get_json(repo, url, snapshot->commit, LATER_ATTEMPTS, &page, err)
                            : bad_input(err, "%s has too many files to list", repo->name);
        add_entries(files, page);
        json_decref(page);
        free(url);
        free(query);
        TRY(status);
        query = next_query(repo->http);
    }
    return OK;
}

/* The stored list is what tells, with no network, that a split lacks one of its files. *tree stays
 * NULL if there is none. */
static Status obtain_tree(const Snapshot *snapshot, json_t **tree, Error *err)
{
    Path trees = path_join(snapshot->repo->cache.text, "trees");
    char name[SHA1_DIGITS + sizeof ".json"];
    snprintf(name, sizeof name, "%s.json", snapshot->commit);
    Path path = path_join(trees.text, name);
    Error ignored;
    if (json_read_object(path.text, tree, &ignored) == OK &&
        json_number_value(json_object_get(*tree, "format_version")) == TREE_FORMAT)
        return OK;
    json_decref(*tree);
    *tree = NULL;
    if (!snapshot->online)
        return OK;
    *tree = json_pack("{sis{}}", "format_version", TREE_FORMAT, "files");
    TRY(download_tree(snapshot, json_object_get(*tree, "files"), err));
    TRY(folder_create(trees.text, err));
    return json_write_object(path.text, *tree, err);
}

static Status list_files(const Snapshot *snapshot, StringList *names, Error *err)
{
    json_t *tree = NULL, *entry;
    const char *name;
    Status status = obtain_tree(snapshot, &tree, err);
    json_object_foreach(json_object_get(tree, "files"), name, entry)
    {
        if (is_visible_path(name))
            names_add(names, name);
    }
    names_sort(names);
    if (status == OK && !tree)
        status = folder_list(snapshot->folder.text, names, err);
    json_decref(tree);
    return status;
}

static Status obtain_listed(const Snapshot *snapshot, const char *name, Error *err)
{
    TRY(snapshot_obtain(snapshot, name, err));
    if (snapshot_has(snapshot, name))
        return OK;
    return snapshot->online
               ? failure(err, "%s lists %s, but does not give it", snapshot->repo->name, name)
               : bad_input(err, "the cache (%s) lacks its %s", snapshot->repo->cache.text, name);
}

static Status complete(const Snapshot *snapshot, const Request *request, Error *err)
{
    StringList names = {0};
    string_list_free(request->chosen);
    *request->folder = snapshot->folder;
    Status status = list_files(snapshot, &names, err);
    for (int i = 0; i < names.n && status == OK; i++)
        if (string_is(names.items[i], "README.md"))
            status = obtain_listed(snapshot, names.items[i], err);
    if (status == OK)
        status =
            request->choose(request->context, snapshot->folder.text, &names, request->chosen, err);
    for (int i = 0; i < request->chosen->n && status == OK; i++)
        status = obtain_listed(snapshot, request->chosen->items[i], err);
    string_list_free(&names);
    return status;
}

/* The ref moves last, so the previous commit stays usable until the new one is whole. */
static Status from_hub(const HubRepo *repo, const char *revision, int attempts,
                       const Request *request, Error *err)
{
    Snapshot snapshot;
    if (is_hex(revision, SHA1_DIGITS)) {
        snapshot = snapshot_at(repo, revision, true);
        return complete(&snapshot, request, err);
    }
    char *url = hub_api_url(repo, "revision", revision, "?expand=sha");
    json_t *info;
    Status status = hub_get_json(repo, url, revision, attempts, &info, err);
    const char *commit = json_member_string(info, "sha");
    if (status == OK && is_hex(commit, SHA1_DIGITS))
        snapshot = snapshot_at(repo, commit, true);
    else if (status == OK)
        status = failure(err, "%s gave no valid commit; check HF_ENDPOINT", url);
    json_decref(info);
    free(url);
    TRY(status);
    TRY(complete(&snapshot, request, err));
    return snapshot_write_ref(&snapshot, revision, err);
}

static Status fetch(const HubRepo *repo, const char *revision, const Request *request, Error *err)
{
    Snapshot cached;
    bool is_known = snapshot_find(repo, revision, &cached);
    if (repo->offline) {
        Status status = is_known ? complete(&cached, request, err)
                                 : bad_input(err, "the cache (%s) lacks revision \"%s\"",
                                             repo->cache.text, revision);
        return status ? error_wrap(status, err, "%s, while %s forbids a download", repo->name,
                                   repo->offline)
                      : OK;
    }
    Status status = from_hub(repo, revision, is_known ? 1 : FIRST_ATTEMPTS, request, err);
    Error ignored;
    if (status == OK || !is_known || complete(&cached, request, &ignored) != OK)
        return status;
    log_warning("using the cached copy of %s (%s)", repo->name, err->message);
    return OK;
}

Status hub_fetch_data(const char *name, const char *revision, HubChooser *choose,
                      const void *context, Path *folder, StringList *chosen, Error *err)
{
    if (!is_hub_name(name))
        return bad_input(err, "%s is not a Hub name (owner/name)", name);
    TRY(hub_check_revision(revision, err));
    HubRepo repo;
    Status status = hub_repo_open(&repo, REPO_DATASET, name, err);
    if (status == OK)
        status = fetch(&repo, revision ? revision : "main",
                       &(Request){choose, context, folder, chosen}, err);
    hub_repo_close(&repo);
    return status;
}
