/* Regular expressions over valid UTF-8, in Oniguruma's default (Ruby) syntax, which is what
 * tokenizer files are written in. Immutable once compiled. */
#pragma once

#include "base/text.h"

typedef struct Regex Regex;

/* Byte offsets into the whole text. */
typedef struct {
    bool found;
    size_t start, end;
} RegexMatch;

Status regex_compile(Regex **out, const char *pattern, size_t length, Error *err);
/* Matches exactly these characters. */
Status regex_compile_literal(Regex **out, const char *literal, size_t length, Error *err);
void regex_destroy(Regex *regex); /* Accepts NULL. */

/* The first match that starts at or after `from`. Fails if the pattern backtracks without end. */
Status regex_search(const Regex *regex, const char *text, size_t length, size_t from,
                    RegexMatch *match, Error *err);
/* The match after *match, which starts as {0}. Skips an empty match that touches the last one. */
Status regex_next(const Regex *regex, const char *text, size_t length, RegexMatch *match,
                  Error *err);
/* In the last match, the first group that took part, or else the whole. */
Status regex_last_capture(const Regex *regex, const char *text, size_t length, RegexMatch *capture,
                          Error *err);
