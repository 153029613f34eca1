/* One term of the reward, as the config describes it. */
#pragma once

#include "actors/config/model_keys.h"
#include "actors/rewards/rule.h"

typedef enum {
    PROTOCOL_OPENRLHF,
    PROTOCOL_SLIME,
    PROTOCOL_VLLM,
    PROTOCOL_SGLANG,
    PROTOCOL_TEI,
    PROTOCOL_OPENAI,
    PROTOCOL_CUSTOM,
} ServiceProtocol;

typedef enum { NULL_FAILS, NULL_SKIPS } OnNull;

/* Exactly one of model.name, rule, urls, command and python is set. */
typedef struct {
    char *name;
    double weight;
    ModelSource model;
    RuleKind rule;
    char *label, *pattern;

    StringList urls;
    ServiceProtocol protocol;
    char *served_model, *template, *pointer, *token_env;
    char *body, *headers_env, *query_env; /* JSON objects. */

    StringList command;
    char *python, *interpreter;

    double timeout;
    int concurrency, batch_size, max_attempts; /* Or AUTO. */
    int max_reply_bytes;
    OnNull on_null;
} RewardSource;

typedef struct {
    char text[64];
} RewardName;

/* Its scores come from outside the run, so asking again need not give the same. */
static inline bool source_is_outside(const RewardSource *source)
{
    return source->urls.n || source->command.n || source->python;
}

static inline bool source_is_set(const RewardSource *source)
{
    return source->model.name || source->rule != RULE_NONE || source_is_outside(source);
}

/* In the order of their enums, to a NULL. */
extern const char *const PROTOCOL_NAMES[], *const RULE_NAMES[];

/* Its `name`, or one made from what it is. */
RewardName reward_name(const RewardSource *source);
bool is_reward_name(const char *name);
/* Where the file ends in `python`; 0 unless that has the form FILE:FUNCTION. */
size_t python_file_length(const char *python);
/* The Python file, or a command's script or program; NULL if it has none. The caller frees it. */
char *reward_code_path(const RewardSource *source);
