#include "actors/cli/config_command.h"

#include "actors/cli/arguments.h"
#include "actors/cli/recipes.h"

Status command_on_config(const char *name, const char *help, ConfigAction action, int argc,
                         char **argv, Error *err)
{
    const Usage usage = {.command = name, .operand = "CONFIG", .takes_overrides = true};
    Arguments arguments;
    TRY(arguments_parse(&arguments, &usage, argc, argv, err));
    if (arguments.help) {
        fputs(help, stdout);
        return OK;
    }
    Config config;
    TRY(config_from_arguments(&config, &arguments, err));
    Status status = action(&config, err);
    config_free(&config);
    return status;
}
