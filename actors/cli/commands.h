/* The program's commands. Each gets the arguments that follow its name. */
#pragma once

#include "actors/cli/arguments.h"

Status command_tokenize(int argc, char **argv, Error *err);
