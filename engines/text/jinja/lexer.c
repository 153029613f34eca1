#include "engines/text/jinja/lexer.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "base/memory.h"

typedef struct {
    Runtime *rt;
    const char *start, *at, *end; /* A NUL follows the end, and none comes before it. */
    Lexeme *lexemes;
    size_t n, capacity;
} Lexer;

static Slice between(const char *start, const char *end)
{
    return (Slice){start, (size_t)(end - start)};
}

static void move_to(Lexer *lexer, const char *place)
{
    for (; lexer->at < place; lexer->at++)
        lexer->rt->line += *lexer->at == '\n';
}

static void emit(Lexer *lexer, LexemeKind kind, Slice text, Value literal)
{
    lexer->lexemes = runtime_grow(lexer->rt, lexer->lexemes, &lexer->capacity, lexer->n,
                                  lexer->n + 1, sizeof(Lexeme));
    lexer->lexemes[lexer->n++] = (Lexeme){kind, lexer->rt->line, text, literal};
}

static void take(Lexer *lexer, LexemeKind kind, const char *end, Value literal)
{
    emit(lexer, kind, between(lexer->at, end), literal);
    move_to(lexer, end);
}

static const char *past_spaces(const Lexer *lexer, const char *at)
{
    return slice_strip(between(at, lexer->end), NULL, true, false).bytes;
}

/* Takes the text before the tag that opens at `tag`, and the opening. */
static void open_tag(Lexer *lexer, const char *tag)
{
    Slice text = between(lexer->at, tag);
    const char *line = tag;
    while (line > lexer->at && line[-1] != '\n')
        line--;
    bool starts_line = line == lexer->start || line[-1] == '\n';
    if (tag[2] == '-')
        text = slice_strip(text, NULL, false, true);
    else if (tag[2] != '+' && tag[1] != '{' && starts_line && past_spaces(lexer, line) == tag)
        text = between(lexer->at, line);
    if (text.length)
        emit(lexer, LEXEME_TEXT, text, make_string(text));
    move_to(lexer, tag + 2 + (tag[2] == '-' || tag[2] == '+'));
}

/* If `closing` is at `at`, where the text after it and its trimmed white space starts. */
static const char *past_closing(const Lexer *lexer, const char *at, const char *closing)
{
    bool is_block = closing[0] != '}';
    if (*at == '-' && starts_with(at + 1, closing))
        return past_spaces(lexer, at + 3);
    if (*at == '+' && is_block && starts_with(at + 1, closing))
        return at + 3;
    return starts_with(at, closing) ? at + 2 + (is_block && at[2] == '\n') : NULL;
}

static const char *read_code(Lexer *lexer, const char *at, int base, int n_digits, Builder *out)
{
    char digits[9] = {0};
    int n = 0;
    for (; n < n_digits && (base == 8 ? at[n] >= '0' && at[n] <= '7' : isxdigit(at[n] & 0xFF)); n++)
        digits[n] = at[n];
    long code = strtol(digits, NULL, base);
    if ((base == 16 && n < n_digits) || code > INT32_MAX ||
        !utf8proc_codepoint_valid((int32_t)code))
        runtime_fail(lexer->rt, "a string has an escape that is no character");
    builder_char(out, (int32_t)code);
    return at + n;
}

/* `at` follows a backslash. */
static const char *read_escape(Lexer *lexer, const char *at, Builder *out)
{
    static const char LETTERS[] = "\\'\"abfnrtv", MEANINGS[] = "\\'\"\a\b\f\n\r\t\v";
    const char *letter = memchr(LETTERS, *at, sizeof LETTERS - 1);
    if (*at >= '0' && *at <= '7')
        return read_code(lexer, at, 8, 3, out);
    if (*at == 'x' || *at == 'u' || *at == 'U')
        return read_code(lexer, at + 1, 16, *at == 'x' ? 2 : *at == 'u' ? 4 : 8, out);
    if (*at == 'N')
        runtime_fail(lexer->rt, "the escape \\N is not supported");
    if (*at != '\n')
        builder_char(out, letter ? MEANINGS[letter - LETTERS] : '\\');
    return at + (letter || *at == '\n');
}

static void lex_string(Lexer *lexer)
{
    Builder text = {lexer->rt};
    const char *at = lexer->at + 1;
    while (*at != *lexer->at) {
        if (!*at)
            runtime_fail(lexer->rt, "a string has no closing quote");
        if (*at == '\\')
            at = read_escape(lexer, at + 1, &text);
        else
            builder_add(&text, (Slice){at++, 1});
    }
    take(lexer, LEXEME_LITERAL, at + 1, make_built(&text));
}

static const char *past_digits(const char *at)
{
    return at + strspn(at, "0123456789_");
}

static void lex_number(Lexer *lexer)
{
    const char *whole = past_digits(lexer->at), *end = whole;
    if (lexer->at[-1] != '.') { /* a.0.1 is two subscripts. */
        if (*end == '.' && isdigit(end[1] & 0xFF))
            end = past_digits(end + 1);
        if (*end == 'e' || *end == 'E') {
            const char *exponent = end + 1 + (end[1] == '+' || end[1] == '-');
            end = isdigit(*exponent & 0xFF) ? past_digits(exponent) : end;
        }
    }
    Builder digits = {lexer->rt};
    for (const char *at = lexer->at; at < end; at++)
        builder_add(&digits, (Slice){at, *at != '_'});
    const char *text = builder_slice(&digits).bytes;
    errno = 0;
    Value number =
        end == whole ? make_int(strtoll(text, NULL, 10)) : make_float(strtod(text, NULL));
    if (errno)
        runtime_fail(lexer->rt, "the number %.40s is out of range", text);
    take(lexer, LEXEME_LITERAL, end, number);
}

/* Returns the change in the number of open brackets. */
static int lex_symbol(Lexer *lexer)
{
    static const char *const PAIRS[] = {"//", "**", "==", "!=", "<=", ">="};
    const char *at = lexer->at;
    size_t length = strchr("+-*/%~<>=.:|,()[]{}", *at) != NULL;
    for (size_t i = 0; i < LENGTH(PAIRS); i++)
        length = starts_with(at, PAIRS[i]) ? 2 : length;
    if (!length) {
        utf8_next(between(at, lexer->end), &length);
        runtime_fail(lexer->rt, "unexpected character '%.*s'", (int)length, at);
    }
    take(lexer, LEXEME_SYMBOL, at + length, make_none());
    return (strchr("([{", *at) != NULL) - (strchr(")]}", *at) != NULL);
}

static void lex_tag(Lexer *lexer, const char *opening, const char *closing)
{
    int line = lexer->rt->line;
    emit(lexer, LEXEME_SYMBOL, slice_from(opening), make_none());
    for (int brackets = 0;;) {
        move_to(lexer, past_spaces(lexer, lexer->at));
        const char *at = lexer->at, *after = brackets > 0 ? NULL : past_closing(lexer, at, closing);
        if (after) {
            emit(lexer, LEXEME_SYMBOL, slice_from(closing), make_none());
            move_to(lexer, after);
            return;
        }
        if (!*at) {
            lexer->rt->line = line;
            runtime_fail(lexer->rt, "'%s' or a bracket after it is not closed", opening);
        }
        if (*at == '"' || *at == '\'') {
            lex_string(lexer);
        } else if (isdigit(*at & 0xFF)) {
            lex_number(lexer);
        } else if (isalpha(*at & 0xFF) || *at == '_') {
            while (isalnum(*at & 0xFF) || *at == '_')
                at++;
            take(lexer, LEXEME_NAME, at, make_none());
        } else {
            brackets += lex_symbol(lexer);
        }
    }
}

static void skip_comment(Lexer *lexer)
{
    const char *at = lexer->at, *after;
    while (!(after = past_closing(lexer, at, "#}")))
        if (!*at++)
            runtime_fail(lexer->rt, "a comment is not closed");
    move_to(lexer, after);
}

/* If the tag at `tag` holds just that word, where its closing is. */
static const char *tag_of_word(const Lexer *lexer, const char *tag, const char *word)
{
    const char *at = past_spaces(lexer, tag + 2 + (tag[2] == '-' || tag[2] == '+'));
    if (!starts_with(at, word))
        return NULL;
    at = past_spaces(lexer, at + strlen(word));
    return past_closing(lexer, at, "%}") ? at : NULL;
}

static void lex_raw(Lexer *lexer, const char *closing)
{
    move_to(lexer, *closing == '%' ? closing + 2 : past_closing(lexer, closing, "%}"));
    for (const char *tag = lexer->at; *tag; tag++) {
        if (starts_with(tag, "{%") && (closing = tag_of_word(lexer, tag, "endraw"))) {
            open_tag(lexer, tag);
            move_to(lexer, past_closing(lexer, closing, "%}"));
            return;
        }
    }
    runtime_fail(lexer->rt, "'raw' has no 'endraw'");
}

/* Every line ending becomes \n, and the last is dropped. */
static Slice normalized(Runtime *rt, Slice source)
{
    Builder out = {rt};
    size_t valid = utf8_valid_length(source);
    for (size_t i = 0; i < source.length; i++) {
        if (i == valid || !source.bytes[i])
            runtime_fail(rt, "the template is not UTF-8 text; save it as UTF-8");
        bool is_return = source.bytes[i] == '\r';
        i += is_return && i + 1 < source.length && source.bytes[i + 1] == '\n';
        builder_add(&out, is_return ? slice_from("\n") : slice_part(source, i, i + 1));
        rt->line += is_return || source.bytes[i] == '\n';
    }
    rt->line = 1;
    if (out.length && out.bytes[out.length - 1] == '\n')
        out.bytes[--out.length] = '\0';
    return builder_slice(&out);
}

const Lexeme *lex_template(Runtime *rt, Slice source)
{
    source = normalized(rt, source);
    Lexer lexer = {rt, source.bytes, source.bytes, source.bytes + source.length};
    for (const char *tag = lexer.at; (tag = strchr(tag, '{')); tag = MAX(tag + 1, lexer.at)) {
        if (tag[1] != '{' && tag[1] != '%' && tag[1] != '#')
            continue;
        const char *raw = tag[1] == '%' ? tag_of_word(&lexer, tag, "raw") : NULL;
        open_tag(&lexer, tag);
        if (raw)
            lex_raw(&lexer, raw);
        else if (tag[1] == '#')
            skip_comment(&lexer);
        else
            lex_tag(&lexer, tag[1] == '{' ? "{{" : "{%", tag[1] == '{' ? "}}" : "%}");
    }
    take(&lexer, LEXEME_TEXT, lexer.end, make_string(between(lexer.at, lexer.end)));
    take(&lexer, LEXEME_END, lexer.end, make_none());
    return lexer.lexemes;
}
