#include "actors/cli/commands.h"
#include "actors/scheduler/driver.h"

static const char HELP[] =
    "Usage: troupe run CONFIG [key=value ...]\n\n"
    "Starts the scheduler and its actors, and trains as the YAML file CONFIG says.\n"
    "Ctrl-C finishes the step, saves the model and exits.\n\n"
    "  key=value        Overrides a key of CONFIG; the value is YAML\n"
    "  --help-markdown  Prints the keys as a reference page\n\n";

Status command_run(int argc, char **argv, Error *err)
{
    bool markdown = false;
    const Flag flags[] = {{.name = "--help-markdown", .is_set = &markdown, .alone = true}, {0}};
    const Usage usage = {
        .command = "run", .operand = "CONFIG", .flags = flags, .takes_overrides = true};
    Arguments arguments;
    TRY(arguments_parse(&arguments, &usage, argc, argv, err));
    if (markdown) {
        config_print_reference(stdout);
        return OK;
    }
    if (arguments.help) {
        fputs(HELP, stdout);
        config_print_keys(stdout);
        return OK;
    }
    Config config;
    TRY(config_load(&config, arguments.operand, arguments.overrides, arguments.n_overrides, err));
    Status status = drive_run(&config, err);
    config_free(&config);
    return status;
}
