/* The configs that ship with the program, which run by name from any working directory. */
#pragma once

#include "actors/cli/arguments.h"
#include "actors/config/config.h"

/* As config_load. An operand that is no file may name a recipe. */
Status config_from_arguments(Config *out, const Arguments *arguments, Error *err);
/* A paragraph for --help. */
void print_recipes(void);
