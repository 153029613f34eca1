/* A service's "reply", read by each protocol; a model's "response", scored by each rule against a
 * "label"; and a "journal". A "pointer" and a "pattern" are the user's settings. */
#include <math.h>

#include "actors/rewards/answer.h"
#include "actors/rewards/dialect.h"
#include "actors/rewards/journal.h"
#include "base/memory.h"
#include "tests/fuzz/bundle.h"
#include "tests/fuzz/targets.h"

static Text text_named(Slice input, const char *name)
{
    Slice content = bundle_find(input, name);
    return content.bytes ? text_from(content.bytes, content.length) : (Text){0};
}

static void read_answers(const RewardSource *source, const json_t *reply)
{
    Error err;
    Dialect *dialect;
    if (dialect_create(&dialect, source, &err))
        return;
    for (int n = 1; n <= (dialect_batches(dialect, NULL) ? 2 : 1); n++) {
        json_t *answers[2] = {0};
        Status status = dialect_read(dialect, reply, n, answers, &err);
        for (int i = 0; i < n; i++) {
            assert(status ? !answers[i]
                          : !isfinite(answer_score(answers[i])) != !answer_error(answers[i]));
            json_decref(answers[i]);
        }
    }
    dialect_destroy(dialect);
}

static void read_reply(Slice bytes, char *label, char *pointer, char *pattern)
{
    const RewardSource sources[] = {
        {.protocol = PROTOCOL_OPENRLHF},
        {.protocol = PROTOCOL_SLIME},
        {.protocol = PROTOCOL_VLLM, .label = label},
        {.protocol = PROTOCOL_SGLANG, .label = label},
        {.protocol = PROTOCOL_TEI, .label = label},
        {.protocol = PROTOCOL_OPENAI, .template = "{response}", .pattern = pattern},
        {.protocol = PROTOCOL_CUSTOM, .body = "{\"x\": \"{responses}\"}", .pointer = pointer},
    };
    json_t *reply = answer_parse(bytes.bytes, bytes.length);
    for (size_t i = 0; reply && i < LENGTH(sources); i++)
        read_answers(&sources[i], reply);
    excerpt_of(bytes.bytes, bytes.length);
    json_decref(reply);
}

static void score_by_rules(Slice bytes, const Text *label, const char *pattern)
{
    Error err;
    Text response = text_from("", 0);
    text_append_lossy(&response, bytes.bytes, bytes.length); /* As a tokenizer gives it. */
    rule_check_number_label(label, &err);
    for (RuleKind kind = RULE_NUMBER; kind <= RULE_LENGTH; kind++) {
        Rule *rule;
        float score;
        if ((kind == RULE_REGEX && !pattern) ||
            rule_create(&rule, kind, kind == RULE_REGEX ? pattern : NULL, &err))
            continue;
        if (rule_score(rule, &response, label, &score, &err) == OK)
            assert(isfinite(score));
        rule_destroy(rule);
    }
    text_free(&response);
}

static void read_journal(Slice bytes)
{
    Error err;
    Journal *journal;
    if (journal_open(&journal, scratch_put("scores.jsonl", bytes).text, 1, &err))
        return;
    json_decref(journal_find(journal, &(JournalKey){.step = 1, .source = "a"}));
    journal_close(journal);
}

void fuzz_reward(Slice input)
{
    Text label = text_named(input, "label"), pointer = text_named(input, "pointer"),
         pattern = text_named(input, "pattern");
    /* A config and a row hold only UTF-8. */
    if (is_utf8(&label) && is_utf8(&pointer) && is_utf8(&pattern)) {
        Slice reply = bundle_find(input, "reply"), response = bundle_find(input, "response"),
              journal = bundle_find(input, "journal");
        if (reply.bytes)
            read_reply(reply, label.data, pointer.data, pattern.data);
        if (response.bytes && label.data)
            score_by_rules(response, &label, pattern.data);
        if (journal.bytes)
            read_journal(journal);
    }
    text_free(&label);
    text_free(&pointer);
    text_free(&pattern);
}
