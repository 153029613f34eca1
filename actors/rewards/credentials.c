#include "actors/rewards/credentials.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/memory.h"
#include "protocol/url.h"

/* A shorter value is no key, and hiding it would garble numbers and names. */
enum { SHORTEST_KEY = 6 };

static Status read_key(Credentials *c, const char *variable, const char *setting, Error *err)
{
    const char *value = variable ? getenv(variable) : NULL;
    /* What is not written like a variable's name may be the key itself. */
    if (!value &&
        !(variable && !variable[strspn(variable, "ABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789")]))
        return bad_input(err, "%s must name an environment variable that is set, not hold the key",
                         setting);
    const char *start = value ? value + strspn(value, " \t\r\n") : "";
    size_t length = strlen(start);
    while (length && isspace((unsigned char)start[length - 1]))
        length--;
    if (!length)
        return bad_input(err, "%s: the environment variable %s is not set", setting, variable);
    if (strcspn(start, "\r\n") < length)
        return bad_input(err, "%s: %s holds more than one line", setting, variable);
    c->keys[c->n_keys++] = text_from(start, length).data;
    return OK;
}

static bool is_header_name(const char *name)
{
    while (isalnum((unsigned char)*name) || *name == '-' || *name == '_')
        name++;
    return !*name;
}

static Status read_query(Credentials *c, json_t *query, Error *err)
{
    const char *name;
    json_t *variable;
    json_object_foreach(query, name, variable)
    {
        TRY(read_key(c, json_string_value(variable), "query_env", err));
        char *escaped_name = url_escape(name), *escaped = url_escape(c->keys[c->n_keys - 1]);
        c->keys[c->n_keys++] = escaped;
        text_appendf(&c->query, "%s%s=%s", c->query.length ? "&" : "", escaped_name, escaped);
        free(escaped_name);
    }
    return OK;
}

static Status read_all(Credentials *c, const RewardSource *source, json_t *headers, json_t *query,
                       Error *err)
{
    c->headers[c->n_headers++] = string_copy("Content-Type: application/json");
    if (source->token_env) {
        TRY(read_key(c, source->token_env, "token_env", err));
        c->headers[c->n_headers++] = string_format("Authorization: Bearer %s", c->keys[0]);
    }
    const char *name;
    json_t *variable;
    json_object_foreach(headers, name, variable)
    {
        if (!is_header_name(name))
            return bad_input(err, "headers_env: \"%s\" is not the name of a header", name);
        TRY(read_key(c, json_string_value(variable), "headers_env", err));
        c->headers[c->n_headers++] = string_format("%s: %s", name, c->keys[c->n_keys - 1]);
    }
    return read_query(c, query, err);
}

Status credentials_read(Credentials *out, const RewardSource *source, Error *err)
{
    json_t *headers = source->headers_env ? json_loads(source->headers_env, 0, NULL) : NULL;
    json_t *query = source->query_env ? json_loads(source->query_env, 0, NULL) : NULL;
    *out = (Credentials){
        .headers = NEW(char *, json_object_size(headers) + 3),
        .keys = NEW(char *, json_object_size(headers) + 2 * json_object_size(query) + 2)};
    Status status = read_all(out, source, headers, query, err);
    json_decref(query);
    json_decref(headers);
    return status;
}

void credentials_free(Credentials *c)
{
    string_list_free(&(StringList){c->headers, c->n_headers});
    string_list_free(&(StringList){c->keys, c->n_keys});
    text_free(&c->query);
}

char *credentials_url(const Credentials *c, const char *url)
{
    if (!c->query.length)
        return string_copy(url);
    return string_format("%s%c%s", url, strchr(url, '?') ? '&' : '?', c->query.data);
}

/* The length of the key at `at`, or 0. JSON writers may escape its slashes and other marks. */
static size_t spelled_length(const char *at, size_t length, const char *key)
{
    size_t n = 0;
    for (; *key && n < length; key++) {
        char coded[sizeof "\\u0000"];
        if (at[n] == *key) {
            n++;
        } else if (at[n] != '\\') {
            return 0;
        } else if (n + 1 < length && at[n + 1] == *key) {
            n += 2;
        } else {
            size_t width = (size_t)snprintf(coded, sizeof coded, "\\u%04x", (unsigned char)*key);
            if (length - n < width || strncasecmp(at + n, coded, width) != 0)
                return 0;
            n += width;
        }
    }
    return *key ? 0 : n;
}

bool credentials_hide(const Credentials *c, char *bytes, size_t length)
{
    bool found = false;
    for (char **value = c->keys; *value; value++) {
        const char *space = strrchr(*value, ' '), *key = space ? space + 1 : *value; /* "Basic x" */
        bool is_key = strlen(key) >= SHORTEST_KEY;
        for (size_t i = 0; i < length && is_key; i++) {
            size_t n = spelled_length(bytes + i, length - i, key);
            memset(bytes + i, '*', n);
            found |= n > 0;
        }
    }
    return found;
}
