#include "engines/store/hub_repo.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

enum { MAX_TOKEN_BYTES = 65536, MAX_LISTING_BYTES = 16 << 20, LONGEST_TIMEOUT = 86400 };

static const struct {
    const char *noun, *plural, *url_prefix;
} KINDS[] = {
    [REPO_MODEL] = {"model", "models", ""}, [REPO_DATASET] = {"data set", "datasets", "datasets/"}};

static const char *variable_or(const char *name, const char *fallback)
{
    const char *value = getenv(name);
    return value && *value ? value : fallback;
}

static Path path_variable(const char *name, Path fallback)
{
    const char *value = variable_or(name, fallback.text);
    bool in_home = starts_with(value, "~/");
    Path path;
    snprintf(path.text, sizeof path.text, "%s%s", in_home ? variable_or("HOME", ".") : "",
             value + in_home);
    return path;
}

static bool flag_variable(const char *name)
{
    const char *value = variable_or(name, "");
    return !strcasecmp(value, "1") || !strcasecmp(value, "on") || !strcasecmp(value, "yes") ||
           !strcasecmp(value, "true");
}

static Status seconds_variable(const char *name, const char *fallback, long *out, Error *err)
{
    const char *value = variable_or(name, fallback);
    char *end;
    long seconds = strtol(value, &end, 10);
    if (*end || seconds < 1)
        return bad_input(err, "%s must be a whole number of seconds, not \"%s\"", name, value);
    *out = MIN(seconds, LONGEST_TIMEOUT);
    return OK;
}

static char *first_word(const char *text)
{
    text += strspn(text, " \t\r\n");
    return *text ? text_from(text, strcspn(text, " \t\r\n")).data : NULL;
}

static Status find_token(const Path *home, char **token, Error *err)
{
    if (flag_variable("HF_HUB_DISABLE_IMPLICIT_TOKEN"))
        return OK;
    *token = first_word(variable_or("HF_TOKEN", ""));
    Path path = path_variable("HF_TOKEN_PATH", path_join(home->text, "token"));
    if (*token || !is_file(path.text))
        return OK;
    Text content;
    TRY(file_read(path.text, MAX_TOKEN_BYTES, &content, err));
    *token = first_word(content.data);
    text_free(&content);
    return OK;
}

static void place_in_cache(HubRepo *repo, const Path *home)
{
    Path root = path_variable("HUGGINGFACE_HUB_CACHE", path_join(home->text, "hub"));
    root = path_variable("HF_HUB_CACHE", root);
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
        .endpoint = string_copy(variable_or("HF_ENDPOINT", "https://huggingface.co")),
        .offline = flag_variable("HF_HUB_OFFLINE") || flag_variable("TRANSFORMERS_OFFLINE"),
        .http = http_open(),
    };
    while (ends_with(repo->endpoint, "/"))
        *strrchr(repo->endpoint, '/') = '\0';
    if (!is_http_url(repo->endpoint))
        return bad_input(err, "HF_ENDPOINT must start with https:// or http://, but is \"%s\"",
                         repo->endpoint);
    TRY(seconds_variable("HF_HUB_ETAG_TIMEOUT", "10", &repo->metadata_seconds, err));
    TRY(seconds_variable("HF_HUB_DOWNLOAD_TIMEOUT", "30", &repo->download_seconds, err));

    Path caches = path_variable("XDG_CACHE_HOME", (Path){"~/.cache"});
    Path home = path_variable("HF_HOME", path_join(caches.text, "huggingface"));
    place_in_cache(repo, &home);
    return find_token(&home, &repo->token, err);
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

/* Turns the last request's failure into advice, where there is some. */
static Status explain_failure(const HubRepo *repo, const char *revision, Error *err)
{
    const char *code = http_header(repo->http, "x-error-code");
    const char *token_advice =
        repo->token ? "check that your token is valid and has access" : "set HF_TOKEN";
    long status = http_status(repo->http);
    if (string_is(code, "RevisionNotFound"))
        return bad_input(err, "%s has no revision \"%s\"; name a branch, a tag or a commit",
                         repo->name, revision);
    if (string_is(code, "GatedRepo"))
        return bad_input(err, "%s is gated: accept its terms at %s/%s%s, and %s", repo->name,
                         repo->endpoint, KINDS[repo->kind].url_prefix, repo->name, token_advice);
    const char *noun = KINDS[repo->kind].noun;
    if (string_is(code, "RepoNotFound") || status == 401 || status == 403 ||
        (status == 404 && !code))
        return bad_input(err,
                         "%s: %s%s has no such %s or denies access (HTTP status %ld); check the "
                         "spelling, or for a private %s %s",
                         repo->name, repo->kind == REPO_MODEL ? "no such folder, and " : "",
                         repo->endpoint, noun, status, noun, token_advice);
    return FAILED;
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
    HttpRequest request = {url, repo->token, .stay_on_host = true,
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
