#include "actors/rewards/service.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "actors/rewards/answer.h"
#include "actors/rewards/credentials.h"
#include "base/memory.h"
#include "engines/data/json_values.h"

struct Service {
    const RewardSource *source;
    Dialect *dialect;
    Credentials credentials;
};

Status service_create(Service **out, const RewardSource *source, Error *err)
{
    Service *s = NEW(Service, 1);
    s->source = source;
    Status status = credentials_read(&s->credentials, source, err);
    if (status == OK)
        status = dialect_create(&s->dialect, source, err);
    if (status)
        service_destroy(s);
    else
        *out = s;
    return status;
}

void service_destroy(Service *s)
{
    if (!s)
        return;
    credentials_free(&s->credentials);
    dialect_destroy(s->dialect);
    free(s);
}

bool service_batches(const Service *s, const json_t *question)
{
    return dialect_batches(s->dialect, question);
}

/* A web page's first lines say nothing, and its title may. */
static Excerpt gist_of(const Text *reply)
{
    const char *start = reply->data + strspn(reply->data, " \t\r\n");
    const char *title = *start == '<' ? strcasestr(start, "<title>") : NULL;
    if (!title)
        return excerpt_of(reply->data, reply->length);
    title += strlen("<title>");
    char *words = string_format("a web page, \"%.*s\"", (int)MIN(strcspn(title, "<"), 100), title);
    Excerpt gist = excerpt_of(words, strlen(words));
    free(words);
    return gist;
}

/* As in OpenAI's client, a conflict may pass too, and the server may overrule either. */
static bool is_worth_retrying(const Http *http)
{
    const char *hint = http_status(http) >= 400 ? http_header(http, "x-should-retry") : NULL;
    if (string_is(hint, "true") || string_is(hint, "false"))
        return string_is(hint, "true");
    return http_may_pass(http) || http_status(http) == 409;
}

static Outcome classify_failure(const Http *http)
{
    long status = http_status(http);
    bool is_of_this_call = status == 409 || status == 500;
    if (is_worth_retrying(http))
        return status == 429                          ? THROTTLED
               : is_of_this_call || status / 100 == 2 ? FAULTED
                                                      : UNAVAILABLE;
    if (is_of_this_call || status == 400 || status == 413 || status == 422 || status == 424)
        return REJECTED;
    return status / 100 == 2 ? MALFORMED : REFUSED;
}

/* A URL or a protocol that is wrong shows in the trial, before the run starts. */
static void advise(const Service *s, const Http *http, Outcome outcome, Attempt *attempt)
{
    static const char *const PATHS[PROTOCOL_CUSTOM + 1] = {
        [PROTOCOL_OPENRLHF] = "/get_reward",
        [PROTOCOL_VLLM] = "/classify or /pooling",
        [PROTOCOL_SGLANG] = "/classify",
        [PROTOCOL_TEI] = "/predict",
        [PROTOCOL_OPENAI] = "/v1/chat/completions"};
    const RewardSource *source = s->source;
    const char *protocol = PROTOCOL_NAMES[source->protocol], *path = PATHS[source->protocol];
    long status = http_status(http);
    Text advice = {0};
    if (status == 401 || status == 403)
        text_appendf(&advice, s->credentials.n_keys
                                  ? "check the key"
                                  : "name the variable that holds its key in token_env");
    else if (http_advice(http))
        text_appendf(&advice, "%s", http_advice(http));
    else if (status / 100 == 3)
        text_appendf(&advice, "if that is the service, set url to it");
    else if (status == 404 && source->served_model)
        text_appendf(&advice, "check served_model, and that url ends with the endpoint's path");
    else if ((status == 404 || status == 405 || status == 501) && path)
        text_appendf(&advice,
                     "url must end with the endpoint's path, which for protocol %s is "
                     "usually %s",
                     protocol, path);
    else if (status == 404 || status == 405 || status == 501)
        text_appendf(&advice, "url must end with the path that takes the POST");
    else if (attempt->is_trial && (outcome == MALFORMED || outcome == REJECTED || status == 500))
        text_appendf(&advice,
                     "check that url is the scoring endpoint, and that it speaks protocol %s",
                     protocol);
    Error cause = attempt->err;
    if (advice.length)
        error_set(&attempt->err, "%s; %s", cause.message, advice.data);
    text_free(&advice);
}

static Outcome read_reply(const Service *s, const char *url, const Text *reply, Attempt *attempt)
{
    Error cause = {"the reply is not JSON"};
    json_t *body = answer_parse(reply->data, reply->length);
    int n = (int)json_array_size(attempt->questions);
    Status status = body ? dialect_read(s->dialect, body, n, attempt->answers, &cause) : FAILED;
    json_decref(body);
    if (status == OK)
        return ANSWERED;
    error_set(&attempt->err, "%s: %s; it sent: %s", url, cause.message, gist_of(reply).text);
    return MALFORMED;
}

/* Keys are hidden only where words may be quoted, as a key's characters could be a score's too. */
static Outcome read_discreetly(const Service *s, const char *url, Text *reply, Attempt *attempt)
{
    Outcome outcome = read_reply(s, url, reply, attempt);
    size_t n = json_array_size(attempt->questions), n_scored = 0;
    while (n_scored < n && !isnan(answer_score(attempt->answers[n_scored])))
        n_scored++;
    if (n_scored == n || !credentials_hide(&s->credentials, reply->data, reply->length))
        return outcome;
    for (size_t i = 0; i < n; i++) {
        json_decref(attempt->answers[i]);
        attempt->answers[i] = NULL;
    }
    return read_reply(s, url, reply, attempt);
}

static Outcome post(const Service *s, Http *http, const Text *body, Text *reply, Attempt *attempt)
{
    const RewardSource *source = s->source;
    const char *url = source->urls.items[attempt->address];
    char *full = credentials_url(&s->credentials, url);
    HttpRequest request = {.url = full,
                           .headers = (const char *const *)s->credentials.headers,
                           .body = body,
                           .reply = reply,
                           .max_reply = (size_t)source->max_reply_bytes,
                           .stall_seconds = (long)ceil(source->timeout) + 1,
                           .total_seconds = source->timeout,
                           .cancel = attempt->cancel};
    Error cause;
    Status status = http_send(http, &request, &cause);
    free(full);
    if (status == OK)
        return read_discreetly(s, url, reply, attempt);
    credentials_hide(&s->credentials, reply->data, reply->length);
    credentials_hide(&s->credentials, cause.message, strlen(cause.message));
    long code = http_status(http);
    bool has_words = code >= 400 && reply->length;
    error_set(&attempt->err, "%s%s%s", cause.message, has_words ? ": " : "",
              has_words ? gist_of(reply).text : "");
    attempt->retry_after = http_retry_after(http);
    return classify_failure(http);
}

Outcome service_ask(const Service *s, Http *http, Attempt *attempt)
{
    json_t *request;
    if (dialect_write(s->dialect, attempt->questions, &request, &attempt->err))
        return REJECTED;
    Text body = json_serialized(request), reply = text_from("", 0);
    json_decref(request);
    Outcome outcome = post(s, http, &body, &reply, attempt);
    if (outcome != ANSWERED)
        advise(s, http, outcome, attempt);
    text_free(&reply);
    text_free(&body);
    return outcome;
}
