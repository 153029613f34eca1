#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>

#include "actors/cli/commands.h"
#include "actors/roles/serve.h"
#include "base/memory.h"

static const char HELP[] =
    "Usage: troupe actor ROLE --join RUN_DIR|HOST:PORT [--key-file FILE] [key=value ...]\n\n"
    "Adds one replica to a live run; ROLE is generator, reference or reward. It gets its\n"
    "settings, and any model files that this host lacks, from the run, whose results stay\n"
    "the same. Ctrl-C lets it finish its work and leave; a second quits at once. If the run\n"
    "falls silent, it waits 30 minutes for it to come back.\n\n"
    "  --join      The run's folder, or the address that `troupe status` shows.\n"
    "  --key-file  A copy of the run's key, which an address needs.\n\n"
    "Keys, with or without the role's prefix:\n"
    "  model               A copy of the run's model, as a folder or a Hub name, to use\n"
    "                      instead of fetching it into $XDG_CACHE_HOME/troupe.\n"
    "  threads             CPU threads; by default every core.\n"
    "  devices             The GPU to compute on; by default the first.\n"
    "  micro_batch_tokens  Tokens in one pass; by default the run's.\n"
    "  max_sequences       Replies that a generator decodes at once; by default the run's.\n"
    "  cache_tokens        The size of a generator's KV cache; by default the run's.\n"
    "  device, precision   Must be the run's.\n";

static Status serve_as_guest(Engagement engagement, const Arguments *arguments, Error *err)
{
    if (engagement.role == POLICY || engagement.role == CRITIC)
        return bad_input(err,
                         "a run starts its %s itself; only a generator, reference or reward can "
                         "join it",
                         role_name(engagement.role));
    GuestSettings settings;
    engagement.guest = &settings;
    Status status = guest_settings_parse(&settings, engagement.role, arguments->overrides,
                                         arguments->n_overrides, err);
    if (status == OK)
        status = actor_serve(&engagement, err);
    guest_settings_free(&settings);
    return status;
}

static Status serve(int argc, char **argv, char *const *command_line, Error *err)
{
    Engagement e = {.command_line = command_line};
    const Flag flags[] = {{.name = "--join", .value = &e.target, .required = true},
                          {.name = "--key-file", .value = &e.key_file},
                          {0}};
    const Usage usage = {
        .command = "actor", .operand = "ROLE", .flags = flags, .takes_overrides = true};
    Arguments arguments;
    TRY(arguments_parse(&arguments, &usage, argc, argv, err));
    if (arguments.help) {
        fputs(HELP, stdout);
        return OK;
    }
    while (e.role < N_ROLES && !string_is(arguments.operand, role_name(e.role)))
        e.role++;
    if (e.role == N_ROLES)
        return bad_input(err, "unknown role \"%s\"; see `troupe actor --help`", arguments.operand);
    prctl(PR_SET_NAME, "troupe"); /* It may have been started as /proc/self/exe. */
    if (!starts_with(e.target, "ipc://"))
        return serve_as_guest(e, &arguments, err);
    if (arguments.n_overrides || e.key_file)
        return bad_input(err, "%s is for the run's own actors; join by its folder", e.target);
    return actor_serve(&e, err);
}

Status command_actor(int argc, char **argv, Error *err)
{
    /* Copied first, as parsing reorders it. */
    char **command_line = NEW(char *, argc + 3);
    command_line[0] = (char *)"troupe";
    command_line[1] = (char *)"actor";
    for (int i = 0; i < argc; i++)
        command_line[i + 2] = argv[i];
    Status status = serve(argc, argv, command_line, err);
    free(command_line);
    return status;
}
