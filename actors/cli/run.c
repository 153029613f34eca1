#include <stdlib.h>
#include <string.h>

#include "actors/cli/commands.h"
#include "actors/cli/recipes.h"
#include "actors/scheduler/driver.h"
#include "actors/scheduler/folder/resume.h"
#include "base/log.h"
#include "engines/store/checkpoint.h"

static const char HELP[] =
    "Usage: troupe run CONFIG [key=value ...]\n\n"
    "Starts the scheduler and its actors, and trains as the YAML file CONFIG says.\n"
    "CONFIG may also be the name of a recipe below, from any working directory.\n"
    "Ctrl-C finishes the step, saves and exits; the same command then resumes.\n\n"
    "  key=value        Overrides a key of CONFIG; the value is YAML\n"
    "  --help-markdown  Prints the keys as a reference page\n\n";

static bool is_same_folder(const char *a, const char *b)
{
    return path_is_inside(a, b) && path_is_inside(b, a);
}

/* A run's own config.yaml holds the paths that it was given, wherever the folder is now. */
static void warn_if_displaced(const Arguments *arguments, const Config *config)
{
    Path folder;
    json_t *record;
    Error ignored;
    if (!realpath(arguments->operand, folder.text) || !ends_with(folder.text, "/config.yaml"))
        return;
    *strrchr(folder.text, '/') = '\0';
    if (run_record_read(&record, folder.text, &ignored))
        return;
    const char *directory = json_member_string(record, "directory");
    if (directory && !is_same_folder(directory, "."))
        log_warning("this run was started in %s, and its relative paths now start at another "
                    "working directory",
                    directory);
    json_decref(record);
    bool names_output = false;
    for (int i = 0; i < arguments->n_overrides; i++)
        names_output |= starts_with(arguments->overrides[i], "output=");
    if (!names_output && !is_same_folder(folder.text, config->output) &&
        !is_checkpoint(folder.text))
        log_warning("output is %s; to continue the run that this config lies in, pass output=%s",
                    config->output, folder.text);
}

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
        print_recipes();
        config_print_keys(stdout, KEYS_RUN);
        return OK;
    }
    Config config;
    TRY(config_from_arguments(&config, &arguments, err));
    warn_if_displaced(&arguments, &config);
    Status status = drive_run(&config, err);
    config_free(&config);
    return status;
}
