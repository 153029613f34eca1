/* Characters of valid UTF-8, classed as the `tokenizers` library classes them. */
#pragma once

#include <stdint.h>

#include "engines/text/slice.h"

size_t utf8_valid_length(Slice text); /* Where the first invalid byte is, or the length. */
/* The character after or before *at, which moves across it. */
int32_t utf8_next(Slice text, size_t *at);
int32_t utf8_previous(Slice text, size_t *at);
size_t grapheme_end(Slice text, size_t at); /* Of the extended cluster that starts at `at`. */
void utf8_append(Text *out, int32_t code);
void utf8_append_lowercase(Text *out, int32_t code);

/* The far end of the white space that starts, or ends, at `at`. */
size_t skip_spaces(Slice text, size_t at);
size_t skip_spaces_back(Slice text, size_t at);
Slice slice_trimmed(Slice text); /* Without white space at either end. */

bool char_is_space(int32_t code);
bool char_is_control(int32_t code); /* Also format and private-use characters. */
bool char_is_number(int32_t code);
bool char_is_punctuation(int32_t code); /* Also ASCII symbols. */
bool char_is_mark(int32_t code);
bool char_is_nonspacing_mark(int32_t code);
bool char_is_word(int32_t code);
bool char_is_chinese(int32_t code);

/* Byte-level vocabularies spell each byte with a printable character. */
int32_t byte_to_char(uint8_t byte);
int char_to_byte(int32_t code); /* -1 if it spells none. */
