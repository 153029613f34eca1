/* A command of the form `troupe NAME CONFIG [key=value ...]`, with no flags. */
#pragma once

#include "actors/config/config.h"

typedef Status (*ConfigAction)(const Config *config, Error *err);

Status command_on_config(const char *name, const char *help, ConfigAction action, int argc,
                         char **argv, Error *err);
