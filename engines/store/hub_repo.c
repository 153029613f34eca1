#include "engines/store/hub_repo.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "engines/store/hub_variables.h"

enum { MAX_LISTING_BYTES = 16 << 20 };

static const struct {
    const char *noun, *plural, *url_prefix;
} KINDS[] = {
    [REPO_MODEL] = {"model", "models", ""}, [REPO_DATASET] = {"data set", "datasets", "datasets/"}};

static void place_in_cache(HubRepo *repo)
{
    Path root = hub_cache_root();
    const char *slash = strchr(repo->name, '/'), *kind = KINDS[repo->kind].plural;
    char *folder = slash ? string_format("%s--%.*s--%s", kind, (int)(slash - repo->name),
                                         repo->name, slash + 1)
                         : string_format("%s--%s", kind, repo->name);
    repo->cache = path_join(root.text, folder);
    repo->locks = path_join(path_join(root.text, ".locks").text, folder);
    free(folder);
}

Status hub_repo_open(HubRepo *repo, RepoKind kind, const char *name, Error *err)
{
    *repo = (HubRepo){
        .kind = kind,
        .name = name,
        .endpoint = string_copy(hub_endpoint()),
        .offline = hub_offline_variable(kind == REPO_DATASET),
        .http = http_open(),
    };
    while (ends_with(repo->endpoint, "/"))
        *strrchr(repo->endpoint, '/') = '\0';
    if (!is_http_url(repo->endpoint))
        return bad_input(err, "HF_ENDPOINT must start with https:// or http://, but is \"%s\"",
                         repo->endpoint);
    TRY(hub_read_seconds("HF_HUB_ETAG_TIMEOUT", "10", &repo->metadata_seconds, err));
    TRY(hub_read_seconds("HF_HUB_DOWNLOAD_TIMEOUT", "30", &repo->download_seconds, err));
    place_in_cache(repo);
    return hub_find_token(&repo->token, &repo->token_source, err);
}

void hub_repo_close(HubRepo *repo)
{
    http_close(repo->http);
    free(repo->endpoint);
    free(repo->token);
}

bool is_hex(const char *text, size_t digits)
{
    return text && strlen(text) == digits && strspn(text, "0123456789abcdef") == digits;
}

char *hub_file_url(const HubRepo *repo, const char *revision, const char *file)
{
    char *escaped = url_escape(revision), *path = url_escape(file);
    Text url = {0};
    text_appendf(&url, "%s/%s%s/resolve/%s/", repo->endpoint, KINDS[repo->kind].url_prefix,
                 repo->name, escaped);
    for (const char *at = path; *at; at += starts_with(at, "%2F") ? 3 : 1)
        text_append(&url, starts_with(at, "%2F") ? "/" : at, 1);
    free(path);
    free(escaped);
    return url.data;
}

char *hub_api_url(const HubRepo *repo, const char *aspect, const char *revision, const char *query)
{
    char *escaped = url_escape(revision);
    char *url = string_format("%s/api/%s/%s/%s/%s%s", repo->endpoint, KINDS[repo->kind].plural,
                              repo->name, aspect, escaped, query);
    free(escaped);
    return url;
}

static Status refuse_gated(const HubRepo *repo, Error *err)
{
    error_set(err, "%s is gated: accept its terms at %s/%s%s, and ", repo->name, repo->endpoint,
              KINDS[repo->kind].url_prefix, repo->name);
    Error start = *err;
    if (!repo->token)
        return bad_input(err, "%sset HF_TOKEN to a token from %s/settings/tokens", start.message,
                         repo->endpoint);
    return bad_input(err,
                     "%scheck that your token is valid, is that account's and may read gated "
                     "repositories (it comes from %s)",
                     start.message, repo->token_source.text);
}

static Status choose_advice(const HubRepo *repo, const char *revision, const char *said, Error *err)
{
    const char *code = http_header(repo->http, "x-error-code"), *noun = KINDS[repo->kind].noun;
    long status = http_status(repo->http);
    if (string_is(code, "RevisionNotFound"))
        return bad_input(err, "%s has no revision \"%s\"; name a branch, a tag or a commit",
                         repo->name, revision);
    /* The Hub refuses a bad token even for a public repository. */
    if (status == 401 && repo->token &&
        (strstr(said, "Invalid credentials") || strstr(said, "expired")))
        return bad_input(
            err,
            "%s: the token in %s is wrong or has expired; make another at "
            "%s/settings/tokens, or set HF_HUB_DISABLE_IMPLICIT_TOKEN=1 for a public %s",
            repo->name, repo->token_source.text, repo->endpoint, noun);
    if (string_is(code, "GatedRepo") || (status == 403 && strstr(said, "gated")))
        return refuse_gated(repo, err);
    if (strstr(said, "resource is disabled"))
        return bad_input(err, "%s has been disabled; choose another %s", repo->name, noun);
    if (string_is(code, "RepoNotFound") || status == 401 || status == 403 ||
        (status == 404 && !code))
        return bad_input(err,
                         "%s: %s%s has no such %s or denies access (HTTP status %ld); check the "
                         "spelling, or for a private %s %s",
                         repo->name, repo->kind == REPO_MODEL ? "no such folder, and " : "",
                         repo->endpoint, noun, status, noun,
                         repo->token ? "check that your token is valid and has access"
                                     : "set HF_TOKEN");
    Error cause = *err;
    if (status == 429)
        return failure(err, "%s; the Hub's rate limit is reached, so try again in five minutes%s",
                       cause.message, repo->token ? "" : ", or set HF_TOKEN for a higher one");
    const char *advice = http_advice(repo->http);
    if (!status)
        return failure(err,
                       "%s; %s%sfor a machine without a network, `troupe fetch` downloads "
                       "elsewhere",
                       cause.message, advice ? advice : "", advice ? "; " : "");
    return FAILED;
}

/* Turns the last request's failure into advice, where there is some. */
static Status explain_failure(const HubRepo *repo, const char *revision, Error *err)
{
    const char *said = http_header(repo->http, "x-error-message");
    Status status = choose_advice(repo, revision, said ? said : "", err);
    Error advice = *err;
    /* Only that tells a request for access that is pending from one that was never made. */
    if (said && (http_status(repo->http) == 403 || status == FAILED))
        error_set(err, "%s. The Hub says: %.300s", advice.message, said);
    return status;
}

static void read_etag(const Http *http, HubFile *file)
{
    const char *etag = http_header(http, "x-linked-etag");
    etag = etag ? etag : http_header(http, "etag");
    if (!etag)
        return;
    etag += starts_with(etag, "W/") ? 2 : 0;
    etag += strspn(etag, "\"");
    Text bare = text_from(etag, strcspn(etag, "\""));
    if (is_hex(bare.data, SHA1_DIGITS) || is_hex(bare.data, SHA256_DIGITS))
        memcpy(file->etag, bare.data, bare.length + 1);
    text_free(&bare);
}

/* The commit and the etag become paths, so anything but a hash is left out. */
static void read_metadata(const Http *http, HubFile *file)
{
    const char *commit = http_header(http, "x-repo-commit");
    if (is_hex(commit, SHA1_DIGITS))
        memcpy(file->commit, commit, sizeof file->commit);
    read_etag(http, file);
    const char *size = http_header(http, "x-linked-size");
    if (!size && http_status(http) == 200)
        size = http_header(http, "content-length");
    file->size = size ? strtoll(size, NULL, 10) : -1;
}

static Status send_patiently(const HubRepo *repo, const HttpRequest *request, int attempts,
                             Error *err)
{
    Status status = http_send(repo->http, request, err);
    for (int n = 1; status && n < attempts && http_wait_to_retry(repo->http, n); n++)
        status = http_send(repo->http, request, err);
    return status;
}

Status hub_stat(const HubRepo *repo, const char *revision, int attempts, HubFile *file, Error *err)
{
    char *url = hub_file_url(repo, revision, file->name);
    HttpRequest request = {url, repo->token, .stop_at = "x-repo-commit",
                           .stall_seconds = repo->metadata_seconds};
    Status status = send_patiently(repo, &request, attempts, err);
    free(url);

    *file = (HubFile){.name = file->name, .exists = status == OK};
    read_metadata(repo->http, file);
    /* Mirrors send no error code. */
    const char *code = http_header(repo->http, "x-error-code");
    if (http_status(repo->http) == 404 && (!code || string_is(code, "EntryNotFound")))
        return OK;
    if (status)
        return explain_failure(repo, revision, err);
    if (!*file->commit || !*file->etag)
        return failure(err,
                       "%s gave no valid %s for %s; check HF_ENDPOINT and any proxy in between",
                       repo->endpoint, *file->commit ? "checksum (ETag)" : "commit", file->name);
    return OK;
}

static Status collect(void *text, int64_t offset, const char *bytes, size_t length, Error *err)
{
    text_truncate(text, (size_t)offset);
    text_append(text, bytes, length);
    return offset < MAX_LISTING_BYTES ? OK : failure(err, "the list of files is too long");
}

Status hub_get_json(const HubRepo *repo, const char *url, const char *revision, int attempts,
                    json_t **out, Error *err)
{
    Text body = text_from("", 0);
    HttpRequest request = {url, repo->token, .stall_seconds = repo->metadata_seconds,
                           .sink = collect, .context = &body};
    Status status = send_patiently(repo, &request, attempts, err);
    *out = status ? NULL : json_loadb(body.data, body.length, 0, NULL);
    text_free(&body);
    if (status)
        return explain_failure(repo, revision, err);
    return *out ? OK
                : failure(err, "%s gave no JSON; check HF_ENDPOINT and any proxy in between", url);
}

json_t *hub_list(const HubRepo *repo, const char *commit)
{
    char *url = hub_api_url(repo, "revision", commit, "");
    Error ignored;
    json_t *info;
    hub_get_json(repo, url, commit, 1, &info, &ignored);
    json_t *names = json_array(), *files = json_object_get(info, "siblings");
    for (size_t i = 0; i < json_array_size(files); i++)
        json_array_append(names, json_object_get(json_array_get(files, i), "rfilename"));
    json_decref(info);
    free(url);
    return names;
}
