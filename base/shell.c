#include "base/shell.h"

#include <string.h>

void shell_append_word(Text *command, const char *word)
{
    static const char plain[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+.,/:@%";
    if (*word && !word[strspn(word, plain)]) {
        text_appendf(command, " %s", word);
        return;
    }
    text_appendf(command, " '");
    for (; *word; word++)
        text_append(command, *word == '\'' ? "'\\''" : word, *word == '\'' ? 4 : 1);
    text_appendf(command, "'");
}
