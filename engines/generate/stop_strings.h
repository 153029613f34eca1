/* Stop strings, which may span tokens or end inside one. */
#pragma once

#include "engines/text/tokenizer.h"

/* If the reply's last token completes a stop string, gives how many bytes at the end of the decoded
 * reply start with it. Otherwise 0. */
size_t stop_string_tail(const Tokenizer *tokenizer, const Tokens *reply, const StringList *stops);
