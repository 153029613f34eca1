#include "actors/rewards/rule.h"

#include <assert.h>
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "actors/rewards/final_number.h"
#include "base/memory.h"
#include "engines/text/regex.h"

struct Rule {
    RuleKind kind;
    Regex *regex;
};

Status rule_create(Rule **out, RuleKind kind, const char *pattern, Error *err)
{
    assert(kind != RULE_NONE && (pattern || kind != RULE_REGEX));
    Regex *regex = NULL;
    if (kind == RULE_REGEX)
        TRY(regex_compile(&regex, pattern, strlen(pattern), err));
    *out = NEW(Rule, 1);
    **out = (Rule){.kind = kind, .regex = regex};
    return OK;
}

void rule_destroy(Rule *rule)
{
    if (rule)
        regex_destroy(rule->regex);
    free(rule);
}

static bool rule_needs_label(RuleKind kind)
{
    return kind == RULE_NUMBER || kind == RULE_EXACT;
}

static Status label_number(const Text *label, long double *out, Error *err)
{
    if (final_number(label, out))
        return OK;
    return bad_input(
        err,
        "the rule `number` finds no number in the label \"%.80s\"; expressions need reward.python",
        label->length ? label->data : "");
}

Status rule_check_number_label(const Text *label, Error *err)
{
    long double number;
    return label_number(label, &number, err);
}

static Status score_number(const Text *reply, const Text *label, float *score, Error *err)
{
    long double expected, given;
    TRY(label_number(label, &expected, err));
    *score = final_number(reply, &given) && given == expected ? 1 : 0;
    return OK;
}

/* Returns the length that is left. */
static size_t trim(const Text *text, const char **start)
{
    size_t first = 0, end = text->length;
    while (first < end && isspace((unsigned char)text->data[first]))
        first++;
    while (end > first && isspace((unsigned char)text->data[end - 1]))
        end--;
    *start = end > first ? text->data + first : "";
    return end - first;
}

static bool equal_when_trimmed(const Text *a, const Text *b)
{
    const char *start_a, *start_b;
    size_t length = trim(a, &start_a);
    return length == trim(b, &start_b) && memcmp(start_a, start_b, length) == 0;
}

static Status score_regex(const Regex *regex, const Text *reply, float *score, Error *err)
{
    RegexMatch match = {0};
    TRY(regex_search(regex, reply->length ? reply->data : "", reply->length, 0, &match, err));
    *score = match.found ? 1 : 0;
    return OK;
}

static size_t count_characters(const Text *text)
{
    size_t n = 0;
    for (size_t i = 0; i < text->length; i++)
        n += (text->data[i] & 0xC0) != 0x80;
    return n;
}

Status rule_score(const Rule *rule, const Text *reply, const Text *label, float *score, Error *err)
{
    if (rule_needs_label(rule->kind) && !(label && label->data))
        return bad_input(err, "the reward rule needs a label, and the row has none");
    switch (rule->kind) {
    case RULE_NUMBER: return score_number(reply, label, score, err);
    case RULE_REGEX: return score_regex(rule->regex, reply, score, err);
    case RULE_EXACT: *score = equal_when_trimmed(reply, label) ? 1 : 0; return OK;
    default: *score = (float)count_characters(reply); return OK;
    }
}
