#include "actors/telemetry/wandb/api.h"

#include <stdlib.h>
#include <string.h>

#include "actors/telemetry/wandb/entry.h"
#include "actors/telemetry/wandb/hosts.h"
#include "base/files.h"
#include "base/memory.h"

enum { MAX_REPLY_BYTES = 64 << 20, HTTP_UNAUTHORIZED = 401, HTTP_CONFLICT = 409 };

static const char FIND_RUN[] =
    "query RunResumeStatus($project: String, $entity: String, $name: String!) {"
    " model(name: $project, entityName: $entity) { bucket(name: $name, missingOk: true) {"
    " id config summaryMetrics historyLineCount eventsLineCount logLineCount historyTail"
    " wandbConfig(keys: [\"t\"]) } } }";
static const char UPSERT[] =
    "mutation UpsertBucket($id: String, $name: String, $project: String, $entity: String,"
    " $displayName: String, $groupName: String, $jobType: String, $notes: String, $tags: [String!],"
    " $host: String, $commit: String, $program: String, $config: JSONString) {"
    " upsertBucket(input: {id: $id, name: $name, modelName: $project, entityName: $entity,"
    " displayName: $displayName, groupName: $groupName, jobType: $jobType, notes: $notes,"
    " tags: $tags, host: $host, commit: $commit, jobProgram: $program, config: $config}) {"
    " bucket { id name project { name entity { name } } } } }";
static const char CREATE_FILES[] = "mutation CreateRunFiles($entity: String!, $project: String!, "
                                   "$run: String!, $files: [String!]!) {"
                                   " createRunFiles(input: {entityName: $entity, projectName: "
                                   "$project, runName: $run, files: $files}) {"
                                   " uploadHeaders files { name uploadUrl } } }";

/* Adds the server's own words, but never the key, should it repeat that. */
static void explain(const Api *api, const json_t *reply, Error *err)
{
    const char *said =
        json_member_string(json_array_get(json_object_get(reply, "errors"), 0), "message");
    said = said ? said : json_member_string(reply, "error");
    if (said && strstr(said, api->settings->key))
        said = NULL;
    size_t used = strlen(err->message);
    snprintf(err->message + used, sizeof err->message - used, "%s%.500s%s", said ? ": " : "",
             said ? said : "",
             http_status(api->http) == HTTP_UNAUTHORIZED ? "; check WANDB_API_KEY or .netrc" : "");
}

/* W&B's own client gives up on these alone. Proxies have statuses of their own, such as 499. */
static bool failure_may_pass(const Http *http)
{
    static const long FINAL[] = {400, 401, 403, 404, 409, 410, 413, 422};
    long status = http_status(http);
    for (size_t i = 0; i < LENGTH(FINAL); i++)
        if (status == FINAL[i])
            return false;
    return status / 100 == 4 || http_may_pass(http);
}

static HttpRequest request_for(Api *api, const char *url, const Text *body)
{
    const char *base = api->settings->base_url;
    bool is_wandb = starts_with(url, base) && url[strlen(base)] == '/';
    return (HttpRequest){.url = url,
                         .user = "api",
                         .token = is_wandb ? api->settings->key : NULL,
                         .body = body,
                         .max_reply = MAX_REPLY_BYTES,
                         .stall_seconds = (long)api->settings->request_timeout,
                         .cancel = &api->cancel};
}

/* The caller owns *reply, even after a failure. */
static Status post(Api *api, const char *path, const json_t *content, json_t **reply, Error *err)
{
    char *url = string_format("%s/%s", api->settings->base_url, path),
         *dump = dump_compact(content);
    Text body = {dump, strlen(dump)}, answer = {0};
    HttpRequest request = request_for(api, url, &body);
    request.headers = (const char *const[]){"Content-Type: application/json", NULL};
    request.reply = &answer;
    Status status = http_send(api->http, &request, err);
    *reply = json_loadb(answer.data, answer.length, JSON_ALLOW_NUL, NULL);
    api->may_pass = status && failure_may_pass(api->http);
    bool needs_json = answer.length || string_is(path, "graphql"); /* Lines need no answer. */
    if (status == OK && json_array_size(json_object_get(*reply, "errors"))) {
        status = failure(err, "%s refused the request", url);
    } else if (status == OK && needs_json && !json_is_object(*reply)) {
        api->may_pass = true; /* Some proxy's page, in place of W&B's answer. */
        status = failure(err, "%s: the reply is not JSON", url);
    }
    if (status)
        explain(api, *reply, err);
    text_free(&answer);
    free(dump);
    free(url);
    return status;
}

/* Takes `variables`. The caller owns *result, the reply's data.FIELD. */
static Status query(Api *api, const char *text, json_t *variables, const char *field,
                    json_t **result, Error *err)
{
    json_t *request = json_pack("{ssso}", "query", text, "variables", variables), *reply;
    Status status = post(api, "graphql", request, &reply, err);
    *result = status ? NULL : json_incref(json_object_get(json_object_get(reply, "data"), field));
    json_decref(reply);
    json_decref(request);
    return status;
}

/* JSON within a string, which Python's client may have written. */
static json_t *parse_inner(const json_t *string)
{
    json_t *value =
        json_parse_python(json_string_value(string), json_string_length(string), JSON_ALLOW_NUL);
    return value ? value : json_null();
}

Status api_find_run(Api *api, json_t **run, Error *err)
{
    static const char *const nested[] = {"config", "summaryMetrics", "historyTail", "wandbConfig"};
    json_t *model;
    TRY(query(api, FIND_RUN, json_incref(api->run), "model", &model, err));
    json_t *bucket = json_object_get(model, "bucket");
    *run = json_is_object(bucket) ? json_incref(bucket) : NULL;
    for (size_t i = 0; i < LENGTH(nested); i++)
        json_object_set_new(*run, nested[i], parse_inner(json_object_get(*run, nested[i])));
    json_t *tail = json_object_get(*run, "historyTail");
    for (size_t i = 0; i < json_array_size(tail); i++)
        json_array_set_new(tail, i, parse_inner(json_array_get(tail, i)));
    json_decref(model);
    return OK;
}

Status api_upsert(Api *api, json_t *fields, const json_t *config, Error *err)
{
    char *dump = dump_compact(config);
    json_t *variables = json_pack("{ssss}", "config", dump, "program", "troupe"), *result;
    free(dump);
    json_object_update(variables, fields);
    json_object_update(variables, api->run);
    Status status = query(api, UPSERT, variables, "upsertBucket", &result, err);
    api->may_pass |= http_status(api->http) == HTTP_CONFLICT;
    const char *id, *project, *entity;
    if (status == OK && json_unpack(result, "{s{sss{sss{ss}}}}", "bucket", "id", &id, "project",
                                    "name", &project, "entity", "name", &entity))
        status = failure(err, "%s did not create the run", api->settings->base_url);
    if (status == OK)
        json_object_update_new(
            api->run, json_pack("{ssssss}", "id", id, "project", project, "entity", entity));
    json_decref(result);
    return status;
}

/* BEFORE/entity/project/BETWEENid AFTER, which the caller frees. */
static char *run_address(const Api *api, const char *before, const char *between, const char *after)
{
    char *entity = url_escape(json_member_string(api->run, "entity")),
         *project = url_escape(json_member_string(api->run, "project")),
         *id = url_escape(json_member_string(api->run, "name")),
         *address = string_format("%s/%s/%s/%s%s%s", before, entity, project, between, id, after);
    free(entity);
    free(project);
    free(id);
    return address;
}

char *api_run_page(const Api *api)
{
    char *app = wandb_app_url(api->settings->base_url), *page = run_address(api, app, "runs/", "");
    free(app);
    return page;
}

Status api_stream(Api *api, const json_t *request, bool *stopped, Error *err)
{
    char *path = run_address(api, "files", "", "/file_stream");
    json_t *reply;
    Status status = post(api, path, request, &reply, err);
    *stopped = json_is_true(json_object_get(reply, "stopped"));
    json_decref(reply);
    free(path);
    return status;
}

static Status put_at(Api *api, const json_t *place, const Text *content, Error *err)
{
    const char *given =
        json_member_string(json_array_get(json_object_get(place, "files"), 0), "uploadUrl");
    if (!given)
        return failure(err, "%s named no place for it", api->settings->base_url);
    const json_t *listed = json_object_get(place, "uploadHeaders");
    const char **headers = NEW(const char *, json_array_size(listed) + 1);
    for (size_t i = 0; i < json_array_size(listed); i++)
        headers[i] = json_string_value(json_array_get(listed, i));
    char *url = string_format("%s%s", *given == '/' ? api->settings->base_url : "", given);
    HttpRequest request = request_for(api, url, content);
    request.headers = headers;
    request.put = true;
    Status status = http_send(api->http, &request, err);
    api->may_pass = status && failure_may_pass(api->http);
    if (status) /* The address holds a signature, so the message must not. */
        error_set(err, "W&B's storage did not take it (HTTP status %ld)", http_status(api->http));
    free(url);
    free(headers);
    return status;
}

Status api_put_file(Api *api, const char *folder, const char *name, Error *err)
{
    Text content;
    api->may_pass = false;
    TRY(file_read(path_join(folder, name).text, SIZE_MAX, &content, err));
    json_t *place,
        *variables = json_pack("{sOsOsOs[s]}", "entity", json_object_get(api->run, "entity"),
                               "project", json_object_get(api->run, "project"), "run",
                               json_object_get(api->run, "name"), "files", name);
    Status status = query(api, CREATE_FILES, variables, "createRunFiles", &place, err);
    if (status == OK)
        status = put_at(api, place, &content, err);
    json_decref(place);
    text_free(&content);
    return status;
}
