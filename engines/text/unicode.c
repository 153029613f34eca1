#include "engines/text/unicode.h"

#include <assert.h>
#include <utf8proc.h>

#include "base/memory.h"

/* The character's size, or a negative number if it is invalid. */
static utf8proc_ssize_t read_char(Slice text, size_t at, int32_t *code)
{
    if (at < text.length && (*code = (unsigned char)text.bytes[at]) < 0x80)
        return 1;
    return utf8proc_iterate((const utf8proc_uint8_t *)text.bytes + at,
                            (utf8proc_ssize_t)(text.length - at), code);
}

size_t utf8_valid_length(Slice text)
{
    size_t at = 0;
    int32_t code;
    for (utf8proc_ssize_t size; (size = read_char(text, at, &code)) > 0;)
        at += (size_t)size;
    return at;
}

int32_t utf8_next(Slice text, size_t *at)
{
    int32_t code;
    utf8proc_ssize_t size = read_char(text, *at, &code);
    assert(size > 0);
    *at += (size_t)size;
    return code;
}

int32_t utf8_previous(Slice text, size_t *at)
{
    do
        --*at;
    while ((text.bytes[*at] & 0xC0) == 0x80);
    size_t start = *at;
    return utf8_next(text, &start);
}

size_t grapheme_end(Slice text, size_t at)
{
    utf8proc_int32_t state = 0;
    int32_t last = utf8_next(text, &at);
    for (size_t next = at; at < text.length; at = next) {
        int32_t code = utf8_next(text, &next);
        if (utf8proc_grapheme_break_stateful(last, code, &state))
            break;
        last = code;
    }
    return at;
}

void utf8_append(Text *out, int32_t code)
{
    utf8proc_uint8_t bytes[4];
    text_append(out, (char *)bytes, (size_t)utf8proc_encode_char(code, bytes));
}

void utf8_append_lowercase(Text *out, int32_t code)
{
    enum { CAPITAL_I_WITH_DOT = 0x130, COMBINING_DOT = 0x307 };
    utf8_append(out, utf8proc_tolower(code));
    if (code == CAPITAL_I_WITH_DOT) /* The one letter whose lower case is two characters. */
        utf8_append(out, COMBINING_DOT);
}

size_t skip_spaces(Slice text, size_t at)
{
    for (size_t next = at; at < text.length && char_is_space(utf8_next(text, &next));)
        at = next;
    return at;
}

size_t skip_spaces_back(Slice text, size_t at)
{
    for (size_t previous = at; at > 0 && char_is_space(utf8_previous(text, &previous));)
        at = previous;
    return at;
}

Slice slice_trimmed(Slice text)
{
    text.length = skip_spaces_back(text, text.length);
    return slice_part(text, skip_spaces(text, 0), text.length);
}

static bool in_categories(int32_t code, utf8proc_category_t first, utf8proc_category_t last)
{
    utf8proc_category_t category = utf8proc_category(code);
    return category >= first && category <= last;
}

typedef struct {
    int32_t first, last;
} CharRange;

static bool in_ranges(int32_t code, const CharRange *ranges, size_t n)
{
    for (size_t i = 0; i < n && code >= ranges[i].first; i++)
        if (code <= ranges[i].last)
            return true;
    return false;
}

bool char_is_space(int32_t code)
{
    return (code >= '\t' && code <= '\r') || code == 0x85 ||
           in_categories(code, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool char_is_control(int32_t code)
{
    return in_categories(code, UTF8PROC_CATEGORY_CC, UTF8PROC_CATEGORY_CO);
}

bool char_is_number(int32_t code)
{
    return in_categories(code, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO);
}

bool char_is_punctuation(int32_t code)
{
    return in_categories(code, UTF8PROC_CATEGORY_PC,
                         code < 0x80 ? UTF8PROC_CATEGORY_SO : UTF8PROC_CATEGORY_PO);
}

bool char_is_mark(int32_t code)
{
    return in_categories(code, UTF8PROC_CATEGORY_MN, UTF8PROC_CATEGORY_ME);
}

bool char_is_nonspacing_mark(int32_t code)
{
    return utf8proc_category(code) == UTF8PROC_CATEGORY_MN;
}

/* \w of Unicode Technical Standard 18. */
bool char_is_word(int32_t code)
{
    static const CharRange joiners_and_enclosed_letters[] = {{0x200C, 0x200D},
                                                             {0x24B6, 0x24E9},
                                                             {0x1F130, 0x1F149},
                                                             {0x1F150, 0x1F169},
                                                             {0x1F170, 0x1F189}};
    return in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_NL) ||
           utf8proc_category(code) == UTF8PROC_CATEGORY_PC ||
           in_ranges(code, joiners_and_enclosed_letters, LENGTH(joiners_and_enclosed_letters));
}

bool char_is_chinese(int32_t code)
{
    static const CharRange ideographs[] = {
        {0x3400, 0x4DBF},   {0x4E00, 0x9FFF},   {0xF900, 0xFAFF},  {0x20000, 0x2A6DF},
        {0x2A700, 0x2B81F}, {0x2B920, 0x2CEAF}, {0x2F800, 0x2FA1F}};
    return in_ranges(code, ideographs, LENGTH(ideographs));
}

/* Printable Latin-1 bytes spell themselves; the others take the codes from 256 on, in order. */
enum { FIRST_LOW = 256, FIRST_HIGH = FIRST_LOW + 0x21, SOFT_HYPHEN = FIRST_HIGH + 0x22 };

int32_t byte_to_char(uint8_t byte)
{
    if (byte <= 0x20)
        return FIRST_LOW + byte;
    if (byte >= 0x7F && byte <= 0xA0)
        return FIRST_HIGH + byte - 0x7F;
    return byte == 0xAD ? SOFT_HYPHEN : byte;
}

int char_to_byte(int32_t code)
{
    if (code < FIRST_LOW)
        return byte_to_char((uint8_t)code) == code ? code : -1;
    if (code < FIRST_HIGH)
        return code - FIRST_LOW;
    if (code < SOFT_HYPHEN)
        return code - FIRST_HIGH + 0x7F;
    return code == SOFT_HYPHEN ? 0xAD : -1;
}
