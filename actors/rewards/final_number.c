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

/* LaTeX needs no braces around a single digit. */
static bool take_argument(Cursor *cursor, long double *out)
{
    if (!digit_at(cursor, 0))
        return take(cursor, "{") && take_decimal(cursor, out) && take(cursor, "}");
    *out = *cursor->at++ - '0';
    return true;
}

/* A decimal, a/b or \frac{a}{b}. */
static bool take_number(Cursor *cursor, long double *out)
{
    Cursor next = *cursor;
    long double above, below;
    bool negative = take_minus(&next);
    if ((take(&next, "\\frac") || take(&next, "\\dfrac") || take(&next, "\\tfrac")) &&
        take_argument(&next, &above) && take_argument(&next, &below)) {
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

/* What follows the number in "#### 2. Add the parts". */
static bool starts_title(Cursor cursor)
{
    if (!(take(&cursor, ". ") || take(&cursor, ") ") || take(&cursor, ": ")))
        return false;
    while (take(&cursor, " ") || take(&cursor, "*"))
        ;
    return cursor.at < cursor.end && !isspace((unsigned char)*cursor.at);
}

/* A Markdown heading such as "#### Step 2" marks no answer. */
static bool after_hashes(Cursor cursor, long double *out)
{
    bool found = false, marked = false;
    for (long double number; cursor.at < cursor.end;) {
        if (take(&cursor, "####")) {
            marked = true;
        } else if (marked && take_number(&cursor, &number)) {
            marked = false;
            if (starts_title(cursor))
                continue;
            found = true;
            *out = number;
        } else {
            marked = marked && !isalpha((unsigned char)*cursor.at);
            cursor.at++;
        }
    }
    return found;
}

static bool last_box(Cursor cursor, Cursor *out)
{
    const char *content = NULL;
    while (cursor.at < cursor.end) {
        if (take(&cursor, "\\boxed{") || take(&cursor, "\\boxed {"))
            content = cursor.at;
        else
            cursor.at++;
    }
    if (!content)
        return false;
    const char *end = content;
    for (int depth = 1; end < cursor.end && depth > 0; end++)
        depth += (*end == '{') - (*end == '}');
    *out = (Cursor){content, content, end};
    return true;
}

static bool is_irrational(Cursor cursor)
{
    for (; cursor.at < cursor.end; cursor.at++)
        if (take(&cursor, "\\sqrt") || take(&cursor, "\\pi"))
            return true;
    return false;
}

/* The 2 of \text{cm}^2 belongs to the unit. */
static bool take_unit_power(Cursor *cursor)
{
    bool found = take(cursor, "}^") || take(cursor, "m^");
    (void)(found &&
           (take(cursor, "2") || take(cursor, "3") || take(cursor, "{2}") || take(cursor, "{3}")));
    return found;
}

/* NAN for an expression or a list, of which no part is the answer. */
static bool in_box(Cursor box, long double *out)
{
    const char *equals = memrchr(box.at, '=', (size_t)(box.end - box.at));
    box.at = equals ? equals + 1 : box.at;
    bool is_more = is_irrational(box);
    if (!next_number(&box, out))
        return false;
    for (long double other; box.at < box.end && !is_more;)
        if (!take_unit_power(&box) && !(is_more = take_number(&box, &other)))
            box.at++;
    *out = is_more ? NAN : *out;
    return true;
}

static Cursor word_around(const Cursor *text, const char *end)
{
    Cursor word = {text->start, end, end};
    while (word.at > text->start && !isspace((unsigned char)word.at[-1]))
        word.at--;
    while (word.end < text->end && !isspace((unsigned char)*word.end))
        word.end++;
    return word;
}

bool final_number(const Text *text, long double *out)
{
    if (!text->length)
        return false;
    Cursor cursor = {text->data, text->data, text->data + text->length}, box;
    if (after_hashes(cursor, out) || (last_box(cursor, &box) && in_box(box, out)))
        return isfinite(*out);
    const char *end = NULL;
    while (next_number(&cursor, out))
        end = cursor.at;
    return end && isfinite(*out) && !is_irrational(word_around(&cursor, end));
}
