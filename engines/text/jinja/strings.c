/* The methods of Python's str. */
#include <string.h>
#include <utf8proc.h>

#include "engines/text/jinja/builtins.h"
#include "engines/text/jinja/operators.h"
#include "engines/text/jinja/printing.h"

enum { LEFT = 1, RIGHT = 2, SHARP_S = 0xDF };
static const size_t NOWHERE = SIZE_MAX;

static Slice own_text(const Call *call)
{
    return as_string(call->rt, call->self);
}

static Slice text_argument(const Call *call, size_t index)
{
    return as_string(call->rt, argument(call, index));
}

static size_t find_first(Slice text, Slice part)
{
    const char *found = memmem(text.bytes, text.length, part.bytes, part.length);
    return found ? (size_t)(found - text.bytes) : NOWHERE;
}

static size_t find_last(Runtime *rt, Slice text, Slice part)
{
    for (size_t end = text.length + 1; end-- > part.length;) {
        runtime_scan(rt, part);
        if (slice_ends_with(slice_part(text, 0, end), part))
            return end - part.length;
    }
    return NOWHERE;
}

static bool is_cased(int32_t code)
{
    utf8proc_category_t category = utf8proc_category(code);
    return category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LT;
}

static bool starts_word(Casing casing, int32_t previous)
{
    if (casing == CASE_TITLE_FILTER)
        return previous < 0 || python_is_space(previous) ||
               (previous > 0 && previous < 0x80 && strchr("-({[<", previous));
    return casing != CASE_LOWER && (previous < 0 || (casing == CASE_TITLE && !is_cased(previous)));
}

Value recased(Runtime *rt, Slice text, Casing casing)
{
    Builder out = {rt};
    int32_t previous = -1;
    runtime_spend(rt, text.length / 4);
    for (size_t at = 0; at < text.length;) {
        int32_t code = utf8_next(text, &at);
        bool as_upper = casing == CASE_UPPER || casing == CASE_TITLE_FILTER;
        if (casing != CASE_UPPER && !starts_word(casing, previous))
            builder_char(&out, utf8proc_tolower(code));
        else if (code == SHARP_S)
            builder_put(&out, as_upper ? "SS" : "Ss");
        else
            builder_char(&out, as_upper ? utf8proc_toupper(code) : utf8proc_totitle(code));
        previous = code;
    }
    return make_built(&out);
}

static Value change_case(const Call *call)
{
    return recased(call->rt, own_text(call), (Casing)call->builtin->variant);
}

static Value strip(const Call *call)
{
    Value given = argument_or(call, 0, make_none());
    Slice text = own_text(call), characters = {0};
    if (given.kind != VALUE_NONE)
        characters = as_string(call->rt, given);
    runtime_spend(call->rt, text.length * (characters.length / 64));
    int sides = call->builtin->variant;
    return make_string(
        slice_strip(text, characters.bytes ? &characters : NULL, sides & LEFT, sides & RIGHT));
}

static bool has_at_side(const Call *call, Slice part)
{
    return (call->builtin->variant == LEFT ? slice_starts_with : slice_ends_with)(call->self.string,
                                                                                  part);
}

static Value has_affix(const Call *call)
{
    Value given = argument(call, 0);
    List options = given.kind == VALUE_TUPLE ? *given.list : (List){&given, 1};
    for (size_t i = 0; i < options.n; i++)
        if (has_at_side(call, as_string(call->rt, options.items[i])))
            return make_bool(true);
    return make_bool(false);
}

static Value remove_affix(const Call *call)
{
    Slice text = call->self.string, affix = text_argument(call, 0);
    size_t start = call->builtin->variant == LEFT ? affix.length : 0;
    if (!has_at_side(call, affix))
        return call->self;
    return make_string(slice_part(text, start, start + text.length - affix.length));
}

/* Where the run of other characters than white space at that side of the text ends. */
static size_t word_edge(Slice text, bool from_right)
{
    size_t at = from_right ? text.length : 0;
    for (size_t next = at; from_right ? at > 0 : at < text.length; at = next)
        if (python_is_space(from_right ? utf8_previous(text, &next) : utf8_next(text, &next)))
            break;
    return at;
}

static Value split(const Call *call)
{
    Runtime *rt = call->rt;
    Value given = argument_or(call, 0, make_none()), parts = make_list(rt, VALUE_LIST);
    bool by_space = given.kind == VALUE_NONE, backward = call->builtin->variant == RIGHT;
    Slice rest = own_text(call), separator = by_space ? slice_from("") : as_string(rt, given);
    if (!by_space && !separator.length)
        runtime_fail(rt, "the separator is empty");
    for (int64_t left = as_integer(rt, argument_or(call, 1, make_int(-1)));; left -= left > 0) {
        if (by_space && !(rest = slice_strip(rest, NULL, !backward, backward)).length)
            break;
        size_t at = by_space   ? word_edge(rest, backward)
                    : backward ? find_last(rt, rest, separator)
                               : find_first(rest, separator);
        if (left == 0 || at == NOWHERE) {
            list_push(rt, parts.list, make_string(rest));
            break;
        }
        Slice before = slice_part(rest, 0, at);
        Slice after = slice_part(rest, at + separator.length, rest.length);
        list_push(rt, parts.list, make_string(backward ? after : before));
        rest = backward ? before : after;
    }
    return backward ? get_slice(rt, parts, make_none(), make_none(), make_int(-1)) : parts;
}

Value split_lines(Runtime *rt, Slice text, bool keep_ends)
{
    Value lines = make_list(rt, VALUE_LIST);
    for (size_t start = 0, at = 0; at < text.length;) {
        size_t end = at;
        int32_t code = utf8_next(text, &at);
        bool breaks = (code >= '\n' && code <= '\r') || (code >= 0x1C && code <= 0x1E) ||
                      code == 0x85 || code == 0x2028 || code == 0x2029;
        at += code == '\r' && at < text.length && text.bytes[at] == '\n';
        if (!breaks && at < text.length)
            continue;
        Slice line = slice_part(text, start, breaks && !keep_ends ? end : at);
        list_push(rt, lines.list, make_string(line));
        start = at;
    }
    return lines;
}

static Value splitlines(const Call *call)
{
    return split_lines(call->rt, own_text(call), argument_is_true(call, 0));
}

static Value partition(const Call *call)
{
    Slice text = own_text(call), separator = text_argument(call, 0);
    if (!separator.length)
        runtime_fail(call->rt, "the separator is empty");
    bool backward = call->builtin->variant == RIGHT;
    size_t at = backward ? find_last(call->rt, text, separator) : find_first(text, separator);
    size_t start = at != NOWHERE ? at : backward ? 0 : text.length;
    size_t cuts[] = {0, start, start + (at == NOWHERE ? 0 : separator.length), text.length};
    Value parts = make_list(call->rt, VALUE_TUPLE);
    for (int i = 0; i < 3; i++)
        list_push(call->rt, parts.list, make_string(slice_part(text, cuts[i], cuts[i + 1])));
    return parts;
}

/* Replaces at most `limit` matches, unless that is negative, and returns how many. */
static int64_t substitute(Builder *out, Slice rest, Slice old, Slice replacement, int64_t limit)
{
    int64_t n = 0;
    for (size_t at; n != limit && (at = find_first(rest, old)) != NOWHERE;) {
        runtime_spend(out->rt, 1);
        builder_add(out, slice_part(rest, 0, at));
        builder_add(out, replacement);
        n++;
        size_t next = at + old.length;
        if (!old.length && !rest.length)
            break;
        if (!old.length) {
            utf8_next(rest, &next);
            builder_add(out, slice_part(rest, 0, next));
        }
        rest = slice_part(rest, next, rest.length);
    }
    builder_add(out, rest);
    return n;
}

static Value replace(const Call *call)
{
    Builder out = {call->rt};
    substitute(&out, own_text(call), text_argument(call, 0), text_argument(call, 1),
               as_integer(call->rt, argument_or(call, 2, make_int(-1))));
    return make_built(&out);
}

static Value count(const Call *call)
{
    Builder unused = {call->rt};
    return make_int(
        substitute(&unused, own_text(call), text_argument(call, 0), slice_from(""), -1));
}

static Value find(const Call *call)
{
    Runtime *rt = call->rt;
    Slice text = own_text(call), part = text_argument(call, 0);
    Value start = argument_or(call, 1, make_none()), end = argument_or(call, 2, make_none());
    Slice window = get_slice(rt, call->self, start, end, make_none()).string;
    size_t at =
        call->builtin->variant == RIGHT ? find_last(rt, window, part) : find_first(window, part);
    if (at == NOWHERE && ends_with(call->builtin->name, "index"))
        runtime_fail(rt, "the substring is not found");
    if (at == NOWHERE)
        return make_int(-1);
    Slice before = slice_part(text, 0, (size_t)(window.bytes - text.bytes) + at);
    return make_int((int64_t)length_of(rt, make_string(before)));
}

static Value join(const Call *call)
{
    List items = as_items(call->rt, argument(call, 0));
    Builder out = {call->rt};
    for (size_t i = 0; i < items.n; i++) {
        if (i)
            builder_add(&out, call->self.string);
        builder_add(&out, as_string(call->rt, items.items[i]));
    }
    return make_built(&out);
}

static Value format(const Call *call)
{
    return format_braces(call->rt, own_text(call), &call->positional, &call->named);
}

enum { DIGITS = 1, LETTERS = 2, SPACES = 4 };

static Value consists_of(const Call *call)
{
    Slice text = own_text(call);
    for (size_t at = 0; at < text.length;) {
        int32_t code = utf8_next(text, &at);
        utf8proc_category_t category = utf8proc_category(code);
        bool is_letter = category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LO;
        int class = category == UTF8PROC_CATEGORY_ND ? DIGITS
                    : is_letter                      ? LETTERS
                                                     : python_is_space(code) * SPACES;
        if (!(class & call->builtin->variant))
            return make_bool(false);
    }
    return make_bool(text.length);
}

static Value is_in_case(const Call *call)
{
    Slice text = own_text(call);
    bool lower = slice_equals(recased(call->rt, text, CASE_LOWER).string, text);
    bool upper = slice_equals(recased(call->rt, text, CASE_UPPER).string, text);
    return make_bool(lower != upper && upper == (call->builtin->variant == CASE_UPPER));
}

const Builtin STRING_METHODS[] = {
    {"strip", strip, "chars", LEFT | RIGHT},
    {"lstrip", strip, "chars", LEFT},
    {"rstrip", strip, "chars", RIGHT},
    {"startswith", has_affix, "prefix", LEFT},
    {"endswith", has_affix, "suffix", RIGHT},
    {"removeprefix", remove_affix, "prefix", LEFT},
    {"removesuffix", remove_affix, "suffix", RIGHT},
    {"split", split, "sep maxsplit", LEFT},
    {"rsplit", split, "sep maxsplit", RIGHT},
    {"splitlines", splitlines, "keepends"},
    {"partition", partition, "sep", LEFT},
    {"rpartition", partition, "sep", RIGHT},
    {"replace", replace, "old new count"},
    {"count", count, "sub"},
    {"find", find, "sub start end", LEFT},
    {"rfind", find, "sub start end", RIGHT},
    {"index", find, "sub start end", LEFT},
    {"rindex", find, "sub start end", RIGHT},
    {"join", join, "iterable"},
    {"format", format},
    {"lower", change_case, "", CASE_LOWER},
    {"upper", change_case, "", CASE_UPPER},
    {"capitalize", change_case, "", CASE_CAPITALIZE},
    {"title", change_case, "", CASE_TITLE},
    {"isdigit", consists_of, "", DIGITS},
    {"isalpha", consists_of, "", LETTERS},
    {"isalnum", consists_of, "", DIGITS | LETTERS},
    {"isspace", consists_of, "", SPACES},
    {"islower", is_in_case, "", CASE_LOWER},
    {"isupper", is_in_case, "", CASE_UPPER},
    {0},
};
