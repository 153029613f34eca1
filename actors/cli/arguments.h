/* Command lines of the form `OPERAND [--flag value | --flag=value ...] [key=value ...]`. */
#pragma once

#include <stdbool.h>

#include "base/error.h"

/* Has either `value` or `is_set`. */
typedef struct {
    const char *name; /* With its dashes. */
    const char **value;
    bool *is_set;
    bool required;
    bool alone; /* Like --help, needs no other argument. */
} Flag;

typedef struct {
    const char *command;
    const char *operand; /* Its name in messages: MODEL or CONFIG. */
    const Flag *flags;   /* Ends with {0}; may be NULL. */
    bool takes_overrides;
    bool takes_several; /* Operands, which are moved to the front of argv. */
} Usage;

/* Points into argv. */
typedef struct {
    bool help; /* If set, nothing else was checked: print the help and return. */
    const char *operand;
    char **overrides;
    int n_overrides, n_operands;
} Arguments;

/* Fills the flags' variables, which must start as NULL or false. Reorders argv. */
Status arguments_parse(Arguments *out, const Usage *usage, int argc, char **argv, Error *err);
