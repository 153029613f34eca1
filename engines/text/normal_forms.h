/* Unicode normalization of valid UTF-8. */
#pragma once

#include "engines/text/unicode.h"

typedef enum { FORM_NFC, FORM_NFD, FORM_NFKC, FORM_NFKD } NormalForm;

void utf8_append_normalized(Text *out, Slice text, NormalForm form);
