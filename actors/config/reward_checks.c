#include "actors/config/reward_checks.h"

#include <stdlib.h>
#include <string.h>

#include "actors/rewards/dialect.h"
#include "base/memory.h"
#include "protocol/http.h"

typedef struct {
    const Context *context;
    const RewardSource *source;
    const char *section; /* With its dot. */
} Check;

#define refuse(check, name, ...) conflict((check)->context, (check)->section, name, __VA_ARGS__)

static bool speaks(const RewardSource *source, unsigned protocols)
{
    return source->urls.n && protocols >> source->protocol & 1;
}

static Status check_uses(const Check *c)
{
    enum {
        SERVED = 1 << PROTOCOL_VLLM | 1 << PROTOCOL_SGLANG,
        JUDGE = 1 << PROTOCOL_OPENAI,
        POINTED = 1 << PROTOCOL_CUSTOM | 1 << PROTOCOL_SLIME,
    };
    const RewardSource *s = c->source;
    const char *in = c->section;
    if (s->label && !s->model.name && !speaks(s, SERVED | 1 << PROTOCOL_TEI))
        return refuse(
            c, "label",
            "%slabel names an output of a model, or of vllm, sglang or tei; a row's label "
            "is in the field data.fields.label",
            in);
    if (s->pattern && s->rule != RULE_REGEX && !speaks(s, JUDGE))
        return refuse(c, "pattern", "%spattern needs %srule: regex, or protocol: openai", in, in);
    if (s->served_model && !speaks(s, SERVED | JUDGE))
        return refuse(c, "served_model", "%sserved_model needs protocol vllm, sglang or openai",
                      in);
    if (s->pointer && !speaks(s, POINTED))
        return refuse(c, "pointer", "%spointer needs protocol custom or slime", in);
    if (s->on_null == NULL_SKIPS && speaks(s, JUDGE))
        return refuse(c, "on_null",
                      "%son_null does not apply to a judge, which gives no null; leave it out", in);
    if (s->template && speaks(s, POINTED))
        return refuse(c, "template", "%stemplate does not fit this protocol; use %sbody", in, in);
    return OK;
}

/* Whether a parameter of its query is named as keys are. */
static bool has_key_in_query(const char *url)
{
    static const char *const ENDINGS[] = {
        "key=", "token=", "secret=", "password=", "auth=", "sig=", "signature="};
    const char *query = strchr(url, '?');
    for (size_t i = 0; i < LENGTH(ENDINGS) && query; i++)
        if (strcasestr(query, ENDINGS[i]))
            return true;
    return false;
}

static Status check_service(const Check *c)
{
    for (int i = 0; i < c->source->urls.n; i++) {
        const char *url = c->source->urls.items[i];
        if (!is_http_url(url))
            return refuse(c, "url", "%surl must start with http:// or https://%s", c->section,
                          ends_with(url, ".py") ? "; give a function as python: FILE:FUNCTION"
                                                : "");
        const char *host = strstr(url, "://") + 3;
        if (memchr(host, '@', strcspn(host, "/?#"))) /* No place: an override would be echoed. */
            return refuse(c, "",
                          "%surl holds a password, which would be saved with the config; give an "
                          "Authorization header through headers_env",
                          c->section);
        if (has_key_in_query(url))
            return refuse(c, "",
                          "%surl seems to hold a key, which would be saved with the config; name "
                          "its environment variable in query_env",
                          c->section);
    }
    Dialect *dialect;
    Error cause;
    if (dialect_create(&dialect, c->source, &cause))
        return refuse(c, "url", "%s%s", c->section, cause.message);
    dialect_destroy(dialect);
    return OK;
}

static Status check_pattern(const Check *c)
{
    if (!c->source->pattern)
        return refuse(c, "rule", "%srule: regex needs %spattern", c->section, c->section);
    Rule *rule;
    Error cause;
    if (rule_create(&rule, RULE_REGEX, c->source->pattern, &cause))
        return refuse(c, "pattern", "%spattern: %s", c->section, cause.message);
    rule_destroy(rule);
    return OK;
}

static Status check_source(const Check *c)
{
    const RewardSource *s = c->source;
    TRY(check_uses(c));
    if (s->name && !is_reward_name(s->name))
        return refuse(c, "name", "%sname may hold up to 63 letters, digits, _, - and .",
                      c->section);
    if (s->python && !python_file_length(s->python))
        return refuse(c, "python",
                      "%spython must name a file and a function, as in reward.py:score",
                      c->section);
    return s->urls.n ? check_service(c) : s->rule == RULE_REGEX ? check_pattern(c) : OK;
}

static Status check_one_kind(const Check *c, const RewardConfig *reward)
{
    const RewardSource *s = &reward->only;
    const char *const kinds[] = {"model", "rule", "url", "command", "python", "sources"};
    const bool is_set[] = {s->model.name, s->rule,   s->urls.n,
                           s->command.n,  s->python, reward->sources.n};
    const char *first = NULL;
    for (size_t i = 0; i < LENGTH(kinds); i++) {
        if (is_set[i] && first)
            return refuse(
                c, kinds[i],
                "reward.%s and reward.%s are both set; to replace the file's reward, give "
                "reward=null before the new one, and to add them, list them under "
                "reward.sources%s",
                first, kinds[i],
                s->model.name && s->urls.n ? "; a service's model is served_model" : "");
        first = is_set[i] ? kinds[i] : first;
    }
    return OK;
}

static Status check_listed(const Check *c, const RewardConfig *reward, int index)
{
    TRY(check_source(c));
    RewardName name = reward_name(c->source);
    for (int i = 0; i < index; i++)
        if (string_is(reward_name(reward_source(reward, i)).text, name.text))
            return refuse(c, "name", "two of reward.sources are called %s; give each a `name`",
                          name.text);
    return OK;
}

Status check_reward(const Context *context, const RewardConfig *reward)
{
    const Check check = {context, &reward->only, "reward."};
    TRY(check_one_kind(&check, reward));
    TRY(check_source(&check));
    for (int i = 0; i < reward->sources.n; i++) {
        char section[32];
        snprintf(section, sizeof section, "reward.sources.%d.", i);
        TRY(check_listed(&(Check){context, reward_source(reward, i), section}, reward, i));
    }
    return OK;
}

bool is_reward_metric(const RewardConfig *reward, const char *metric)
{
    bool found = false;
    for (int i = 0; i < reward_count(reward) && !found; i++) {
        const RewardSource *source = reward_source(reward, i);
        char *own = string_format("eval/reward/%s", reward_name(source).text);
        const char *rest = starts_with(metric, own) ? metric + strlen(own) : "-";
        found = *rest ? rest[0] == '/' && rest[1] && source_is_outside(source)
                      : reward_is_itemized(reward);
        free(own);
    }
    return found;
}
