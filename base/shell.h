/* Commands that are shown for the user to run. */
#pragma once

#include "base/text.h"

/* Appends a space and one word, quoted if need be. */
void shell_append_word(Text *command, const char *word);
