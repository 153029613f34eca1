/* Rewards that a rule computes from a reply's text. */
#pragma once

#include "base/text.h"

typedef enum { RULE_NONE, RULE_NUMBER, RULE_EXACT, RULE_REGEX, RULE_LENGTH } RuleKind;

typedef struct Rule Rule;

/* `pattern` is for RULE_REGEX alone. */
Status rule_create(Rule **out, RuleKind kind, const char *pattern, Error *err);
void rule_destroy(Rule *rule); /* Accepts NULL. */

/* Refuses a label that RULE_NUMBER could not score against; fits DataOptions.check_label. */
Status rule_check_number_label(const Text *label, Error *err);
/* RULE_LENGTH counts characters; the others give 1 or 0. */
Status rule_score(const Rule *rule, const Text *reply, const Text *label, float *score, Error *err);
