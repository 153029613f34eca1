/* The man page and the shell's completion, both made from the table of commands. */
#pragma once

#include "base/error.h"

typedef struct {
    const char *name;
    Status (*run)(int argc, char **argv, Error *err);
    const char *summary;
} Command;

/* `commands` ends with {0}. */
Status print_man_page(const Command *commands, Error *err);
void print_bash_completion(const Command *commands);
