#include "actors/rewards/final_number.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Reads within [start, end). */
typedef struct {
    const char *start, *at, *end;
} Cursor;

static bool digit_at(const Cursor *cursor, int offset)
{
    return cursor->end - cursor->at > offset && isdigit((unsigned char)cursor->at[offset]);
}

static bool take(Cursor *cursor, const char *word)
{
    size_t length = strlen(word);
    bool found = (size_t)(cursor->end - cursor->at) >= length && !memcmp(cursor->at, word, length);
    cursor->at += found ? length : 0;
    return found;
}

static size_t take_digits(Cursor *cursor, Text *digits)
{
    const char *first = cursor->at;
    while (digit_at(cursor, 0))
        cursor->at++;
    text_append(digits, first, (size_t)(cursor->at - first));
    return (size_t)(cursor->at - first);
}

/* A separator, plain or LaTeX, and exactly three digits. */
static bool take_thousands(Cursor *cursor, Text *digits)
{
    Cursor next = *cursor;
    if (!(take(&next, ",\\!") || take(&next, ",") || take(&next, "{,}") || take(&next, "\\,")) ||
        !digit_at(&next, 0) || !digit_at(&next, 1) || !digit_at(&next, 2) || digit_at(&next, 3))
        return false;
    *cursor = next;
    return take_digits(cursor, digits) > 0;
}

/* A prefix such as "." or "e-" and its digits. */
static bool take_part(Cursor *cursor, const char *prefix, Text *digits)
{
    Cursor next = *cursor;
    if (!take(&next, prefix) || !digit_at(&next, 0))
        return false;
    *cursor = next;
    text_appendf(digits, "%s", prefix);
    return take_digits(cursor, digits) > 0;
}

/* In "10-5" and "step.2" the mark belongs to what precedes it. */
static bool follows_word(const Cursor *cursor)
{
    if (cursor->at == cursor->start)
        return false;
    char before = cursor->at[-1];
    return isalnum((unsigned char)before) || before == ')' || before == '.' || before == '-';
}

static bool take_minus(Cursor *cursor)
{
    return !follows_word(cursor) && (take(cursor, "-") || take(cursor, "\xE2\x88\x92"));
}

static bool take_decimal(Cursor *cursor, long double *out)
{
    Cursor next = *cursor;
    bool negative = take_minus(&next);
    (void)(take(&next, "$") || take(&next, "\\$"));
    if (!digit_at(&next, 0) && !(digit_at(&next, 1) && *next.at == '.' && !follows_word(&next)))
        return false;
    Text digits = {0};
    size_t n_leading = take_digits(&next, &digits);
    bool grouped = n_leading <= 3 && digits.data[0] != '0';
    while (grouped)
        grouped = take_thousands(&next, &digits);
    take_part(&next, ".", &digits);
    (void)(take_part(&next, "e", &digits) || take_part(&next, "e-", &digits) ||
           take_part(&next, "e+", &digits));
    *out = (negative ? -1 : 1) * strtold(digits.data, NULL);
    text_free(&digits);
    *cursor = next;
    return true;
}

/* A decimal, a/b or \frac{a}{b}. */
static bool take_number(Cursor *cursor, long double *out)
{
    Cursor next = *cursor;
    long double above, below;
    bool negative = take_minus(&next);
    if ((take(&next, "\\frac{") || take(&next, "\\dfrac{") || take(&next, "\\tfrac{")) &&
        take_decimal(&next, &above) && take(&next, "}{") && take_decimal(&next, &below) &&
        take(&next, "}")) {
        *out = (negative ? -above : above) / below;
        *cursor = next;
        return true;
    }
    if (!take_decimal(cursor, out))
        return false;
    next = *cursor;
    if (take(&next, "/") && take_decimal(&next, &below)) {
        *out /= below;
        *cursor = next;
    }
    return true;
}

static bool next_number(Cursor *cursor, long double *out)
{
    for (; cursor->at < cursor->end; cursor->at++)
        if (take_number(cursor, out))
            return true;
    return false;
}

/* A Markdown heading such as "#### Step 2" marks no answer. */
static bool after_hashes(Cursor cursor, long double *out)
{
    bool found = false, marked = false;
    while (cursor.at < cursor.end) {
        if (take(&cursor, "####")) {
            marked = true;
        } else if (marked && take_number(&cursor, out)) {
            found = true;
            marked = false;
        } else {
            marked = marked && !isalpha((unsigned char)*cursor.at);
            cursor.at++;
        }
    }
    return found;
}

static bool in_box(Cursor cursor, long double *out)
{
    const char *content = NULL;
    while (cursor.at < cursor.end) {
        if (take(&cursor, "\\boxed{"))
            content = cursor.at;
        else
            cursor.at++;
    }
    if (!content)
        return false;
    const char *end = content;
    for (int depth = 1; end < cursor.end && depth > 0; end++)
        depth += (*end == '{') - (*end == '}');
    return next_number(&(Cursor){content, content, end}, out);
}

bool final_number(const Text *text, long double *out)
{
    if (!text->length)
        return false;
    Cursor cursor = {text->data, text->data, text->data + text->length};
    if (after_hashes(cursor, out) || in_box(cursor, out))
        return isfinite(*out);
    bool found = false;
    while (next_number(&cursor, out))
        found = true;
    return found && isfinite(*out);
}
