#include "engines/data/faults.h"

#include <inttypes.h>

#include "base/log.h"
#include "base/memory.h"

static const struct {
    const char *action, *cause;
    bool names_limit;
    const char *advice;
} WORDING[N_FAULTS] = {
    [DROPPED_INVALID] = {"skipped", "as invalid"},
    [DROPPED_OVERLONG] = {"dropped", "as too long", true, "data.overlong can cut them instead"},
    [DROPPED_QUESTION_LOST] = {"dropped", "of whose last question a cut would leave no word", true,
                               "raise the limit or change data.overlong"},
    [DROPPED_NO_PROMPT] = {"dropped", "whose replies have no common prompt", false,
                           "if a row's field holds it, name that with data.fields.prompt"},
    [DROPPED_NO_SHARED_START] =
        {"dropped", "whose documents have no common prompt", false,
         "tokenize the prompt and its reply as one text, in both data sets"},
    [DROPPED_TIE] = {"dropped", "whose scores tie"},
    [DROPPED_IDENTICAL] = {"dropped", "whose replies are identical"},
    [DROPPED_SAME_RENDERED] = {"dropped", "whose replies the chat template makes identical"},
    [DROPPED_SAME_AFTER_CUT] = {"dropped", "whose replies differ only past the limit", true},
    [DROPPED_NO_ANSWER] = {"dropped", "with nothing to train"},
    [DROPPED_UNWANTED] = {"dropped", "whose label is false"},
    [DROPPED_NO_TEXT] = {"dropped", "with no text"},
    [DROPPED_TEXT_LOST] = {"dropped", "of which a cut would leave only special tokens", true},
    [LOST_PAIRS] = {"left out some pairs of", "as tied, identical, unrelated or too long"},
    [CUT_PROMPT] = {"cut the prompt of", "to the limit", true},
    [CUT_REPLY] = {"cut a reply of", "to the limit", true},
    [CUT_TEXT] = {"cut the text of", "to the limit", true},
    [SPLIT_TEXT] = {"split the text of", "into windows"},
    [REPEATS_PROMPT] = {"found", "whose replies both repeat the prompt, which is then read twice"},
    [ALREADY_RENDERED] =
        {"found",
         "whose prompt already has chat markup, and so gets no template and no data.system"},
};

void tallies_add(Tallies *tallies, Fault fault, int64_t line)
{
    if (tallies->of[fault].n < MAX_LINES_NAMED)
        tallies->of[fault].lines[tallies->of[fault].n] = line;
    tallies->of[fault].n++;
}

static Text describe(const Tallies *tallies, Fault fault, const char *limit, int64_t n_read)
{
    Text out = {0};
    int64_t n = tallies->of[fault].n;
    text_appendf(&out, "%s %" PRId64 " of %" PRId64 " rows %s", WORDING[fault].action, n, n_read,
                 WORDING[fault].cause);
    if (WORDING[fault].names_limit)
        text_appendf(&out, " (%s)", limit);
    text_appendf(&out, ": %s%s", tallies->unit, n > 1 ? "s" : "");
    for (int i = 0; i < MIN(n, MAX_LINES_NAMED); i++)
        text_appendf(&out, "%s %" PRId64, i ? "," : "", tallies->of[fault].lines[i]);
    text_appendf(&out, "%s", n > MAX_LINES_NAMED ? ", ..." : "");
    if (fault == DROPPED_INVALID)
        text_appendf(&out, "; the first is %s", tallies->first_invalid.message);
    if (WORDING[fault].advice)
        text_appendf(&out, "; %s", WORDING[fault].advice);
    return out;
}

Status tallies_report(const Tallies *tallies, const char *name, const char *limit, int64_t n_read,
                      bool any_kept, Error *err)
{
    Text causes = {0};
    for (Fault fault = 0; fault < N_FAULTS; fault++) {
        if (tallies->of[fault].n == 0)
            continue;
        Text text = describe(tallies, fault, limit, n_read);
        if (any_kept)
            log_warning("%s: %s", name, text.data);
        text_appendf(&causes, "; %s", text.data);
        text_free(&text);
    }
    Status status = any_kept ? OK
                             : bad_input(err, "%s: no rows%s%s", name, n_read ? " are left" : "",
                                         causes.length ? causes.data : "");
    text_free(&causes);
    return status;
}
