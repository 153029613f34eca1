#include <errno.h>
#include <stdio.h>

#include "actors/cli/commands.h"
#include "actors/cli/manual.h"
#include "actors/cli/rows.h"
#include "base/log.h"
#include "base/spelling.h"
#include "base/text.h"

static const Command COMMANDS[] = {
    {"run", command_run, "Train a model as a config file says"},
    {"check", command_check, "Check a run's config and data, and plan its memory"},
    {"eval", command_eval, "Evaluate a model as a run would, without training"},
    {"fetch", command_fetch, "Download all that a run needs, for nodes without a network"},
    {"status", command_status, "Show a run's step and actors, and which role to scale"},
    {"scale", command_scale, "Change how many replicas of a role a live run has"},
    {"stop", command_stop, "Have a live run finish its step, save and exit"},
    {"listen", command_listen, "Open a live run to actors of other hosts"},
    {"generate", command_generate, "Draw replies from a model"},
    {"chat", command_chat, "Talk to a model in the terminal"},
    {"score", command_score, "Print a model's log-probabilities or logits for each row of a file"},
    {"tokenize", command_tokenize, "Print the token ids of each row of a file"},
    {"export", command_export, "Write a checkpoint as a Hugging Face folder"},
    {"report", command_report, "Write a page of a run's curves and samples, or compare runs"},
    {"doctor", command_doctor, "List devices and libraries, and check every kernel"},
    {"actor", command_actor, "Start one more replica of a role, here or on another host"},
    {0},
};

static void print_help(FILE *file)
{
    fputs("Troupe trains language models from text, rewards and preferences.\n\n"
          "Usage: troupe COMMAND [arguments]\n\nCommands:\n",
          file);
    for (const Command *command = COMMANDS; command->name; command++)
        fprintf(file, "  %-10s %s\n", command->name, command->summary);
    fputs("\n`troupe COMMAND --help` describes a command; `troupe --version` prints the version.\n"
          "`troupe --help-man` prints the man page, and `troupe --bash-completion` a script for "
          "bash.\n"
          "Exit status: 0 done, 1 the run failed, 2 bad usage, config, data or model.\n",
          file);
}

static Status dispatch(int argc, char **argv, Error *err)
{
    if (argc < 2) {
        print_help(stderr);
        return bad_input(err, "no command given");
    }
    const char *name = argv[1];
    if (string_is(name, "--help") || string_is(name, "-h")) {
        print_help(stdout);
        return OK;
    }
    if (string_is(name, "--version")) {
        puts("troupe " TROUPE_VERSION);
        return OK;
    }
    if (string_is(name, "--help-man"))
        return print_man_page(COMMANDS, err);
    if (string_is(name, "--bash-completion")) {
        print_bash_completion(COMMANDS);
        return OK;
    }
    Suggestion suggestion = {.typed = name};
    suggestion_offer(&suggestion, "--help");
    suggestion_offer(&suggestion, "--version");
    for (const Command *command = COMMANDS; command->name; command++) {
        if (string_is(command->name, name))
            return command->run(argc - 2, argv + 2, err);
        suggestion_offer(&suggestion, command->name);
    }
    if (suggestion.nearest[0])
        return bad_input(err, "unknown command \"%s\"; did you mean \"%s\"?", name,
                         suggestion.nearest);
    return bad_input(err, "unknown command \"%s\"; see `troupe --help`", name);
}

int main(int argc, char **argv)
{
    Error err = {0};
    Status status = dispatch(argc, argv, &err);
    errno = EIO; /* Stands in for the cause of an earlier write's failure. */
    if ((fflush(stdout) != 0 || ferror(stdout)) && status == OK)
        status = output_failure(&err);
    if (status)
        log_error("%s", err.message);
    return (int)status;
}
