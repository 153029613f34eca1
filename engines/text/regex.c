#include "engines/text/regex.h"

#include <limits.h>
#include <oniguruma.h>
#include <pthread.h>
#include <stdlib.h>

#include "base/memory.h"
#include "engines/text/unicode.h"

struct Regex {
    OnigRegex program;
};

static void initialize_library(void)
{
    OnigEncoding encoding = ONIG_ENCODING_UTF8;
    onig_initialize(&encoding, 1);
}

static Status compile(Regex **out, const char *pattern, size_t length, OnigSyntaxType *syntax,
                      Error *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, initialize_library);
    const OnigUChar *start = (const OnigUChar *)(length ? pattern : "");
    if (utf8_valid_length((Slice){(const char *)start, length}) < length)
        return bad_input(err, "a regular expression is not valid UTF-8");
    OnigRegex program;
    OnigErrorInfo info;
    int code = onig_new(&program, start, start + length, ONIG_OPTION_NONE, ONIG_ENCODING_UTF8,
                        syntax, &info);
    if (code != ONIG_NORMAL) {
        OnigUChar reason[ONIG_MAX_ERROR_MESSAGE_LEN];
        onig_error_code_to_str(reason, code, &info);
        return bad_input(err, "'%.*s' is not a valid regular expression: %s", (int)MIN(length, 200),
                         start, reason);
    }
    *out = NEW(Regex, 1);
    (*out)->program = program;
    return OK;
}

Status regex_compile(Regex **out, const char *pattern, size_t length, Error *err)
{
    return compile(out, pattern, length, ONIG_SYNTAX_DEFAULT, err);
}

Status regex_compile_literal(Regex **out, const char *literal, size_t length, Error *err)
{
    return compile(out, literal, length, ONIG_SYNTAX_ASIS, err);
}

void regex_destroy(Regex *regex)
{
    if (regex)
        onig_free(regex->program);
    free(regex);
}

Status regex_search(const Regex *regex, const char *text, size_t length, size_t from,
                    RegexMatch *match, Error *err)
{
    *match = (RegexMatch){0};
    if (length > INT_MAX)
        return bad_input(err, "a text of %zu bytes is too long to search", length);
    if (from > length)
        return OK;
    const OnigUChar *start = (const OnigUChar *)(length ? text : ""), *end = start + length;
    OnigRegion region;
    onig_region_init(&region);
    int code = onig_search(regex->program, start, end, start + from, end, &region, 0);
    if (code >= 0) /* \K in a look-behind can put the start before the search's own. */
        *match = (RegexMatch){true, MAX((size_t)region.beg[0], from), (size_t)region.end[0]};
    onig_region_free(&region, 0);
    if (code >= ONIG_MISMATCH)
        return OK;
    OnigUChar reason[ONIG_MAX_ERROR_MESSAGE_LEN];
    onig_error_code_to_str(reason, code, &(OnigErrorInfo){0});
    return bad_input(err, "the regular expression gave up on this text: %s", reason);
}

Status regex_next(const Regex *regex, const char *text, size_t length, RegexMatch *match,
                  Error *err)
{
    RegexMatch last = *match;
    TRY(regex_search(regex, text, length, last.end, match, err));
    if (!last.found || !match->found || match->end > last.end)
        return OK;
    size_t from = last.end + 1;
    while (from < length && (text[from] & 0xC0) == 0x80)
        from++;
    return regex_search(regex, text, length, from, match, err);
}

Status regex_last_capture(const Regex *regex, const char *text, size_t length, RegexMatch *capture,
                          Error *err)
{
    *capture = (RegexMatch){0};
    RegexMatch match = {0};
    do {
        TRY(regex_next(regex, text, length, &match, err));
        if (match.end > match.start)
            *capture = match;
    } while (match.found);
    if (!capture->found)
        return OK;
    const OnigUChar *start = (const OnigUChar *)text;
    OnigRegion region;
    onig_region_init(&region);
    onig_match(regex->program, start, start + length, start + capture->start, &region, 0);
    for (int i = region.num_regs - 1; i > 0; i--)
        if (region.beg[i] >= 0)
            *capture = (RegexMatch){true, (size_t)region.beg[i], (size_t)region.end[i]};
    onig_region_free(&region, 0);
    return OK;
}
