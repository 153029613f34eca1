/* A template's source as lexemes, with trim_blocks and lstrip_blocks applied. */
#pragma once

#include "engines/text/jinja/value.h"

typedef enum {
    LEXEME_TEXT,
    LEXEME_SYMBOL, /* Operators, and the tags' delimiters without their - and +. */
    LEXEME_NAME,
    LEXEME_LITERAL,
    LEXEME_END,
} LexemeKind;

typedef struct {
    LexemeKind kind;
    int line;
    Slice text;
    Value literal;
} Lexeme;

/* Ends with LEXEME_END. The result does not point into `source`. */
const Lexeme *lex_template(Runtime *rt, Slice source);
