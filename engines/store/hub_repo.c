#include "engines/store/hub_repo.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

enum { MAX_TOKEN_BYTES = 65536, MAX_LISTING_BYTES = 16 << 20, LONGEST_TIMEOUT = 86400 };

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
    const char *slash = strchr(repo->name, '/');
    char *folder =
        slash ? string_format("models--%.*s--%s", (int)(slash - repo->name), repo->name, slash + 1)
              : string_format("models--%s", repo->name);
    repo->cache = path_join(root.text, folder);
    repo->locks = path_join(path_join(root.text, ".locks").text, folder);
    free(folder);
}

Status hub_repo_open(HubRepo *repo, const char *name, Error *err)
{
    *repo = (HubRepo){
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
    char *escaped = url_escape(revision);
    char *url = string_format("%s/%s/resolve/%s/%s", repo->endpoint, repo->name, escaped, file);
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
        return bad_input(err, "%s is gated: accept its terms at %s/%s, and %s", repo->name,
                         repo->endpoint, repo->name, token_advice);
    if (string_is(code, "RepoNotFound") || status == 401 || status == 403)
        return bad_input(err,
                         "%s: no such folder, and %s has no such model or denies access (HTTP "
                         "status %ld); check the spelling, or for a private model %s",
                         repo->name, repo->endpoint, status, token_advice);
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

Status hub_stat(const HubRepo *repo, const char *revision, int attempts, HubFile *file, Error *err)
{
    char *url = hub_file_url(repo, revision, file->name);
    HttpRequest request = {url, repo->token, .stay_on_host = true,
                           .stall_seconds = repo->metadata_seconds};
    Status status = http_send(repo->http, &request, err);
    for (int n = 1; status && n < attempts && http_wait_to_retry(repo->http, n); n++)
        status = http_send(repo->http, &request, err);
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
    text_append(text, bytes, length);
    return offset < MAX_LISTING_BYTES ? OK : failure(err, "the list of files is too long");
}

json_t *hub_list(const HubRepo *repo, const char *commit)
{
    char *url = string_format("%s/api/models/%s/revision/%s", repo->endpoint, repo->name, commit);
    Text body = {0};
    HttpRequest request = {url, repo->token, .stall_seconds = repo->metadata_seconds,
                           .sink = collect, .context = &body};
    Error ignored;
    json_t *info = http_send(repo->http, &request, &ignored) == OK
                       ? json_loadb(body.data, body.length, JSON_DECODE_INT_AS_REAL, NULL)
                       : NULL;
    json_t *names = json_array(), *files = json_object_get(info, "siblings");
    for (size_t i = 0; i < json_array_size(files); i++)
        json_array_append(names, json_object_get(json_array_get(files, i), "rfilename"));
    json_decref(info);
    text_free(&body);
    free(url);
    return names;
}
