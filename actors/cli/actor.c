#include <stdio.h>
#include <sys/prctl.h>

#include "actors/cli/commands.h"
#include "actors/roles/serve.h"

static const char HELP[] =
    "Usage: troupe actor ROLE --join ADDRESS\n\n"
    "Serves one role of a run: policy, reference, reward, critic or generator.\n"
    "`troupe run` starts its actors with this command, and admits no others.\n";

Status command_actor(int argc, char **argv, Error *err)
{
    const char *address = NULL;
    const Flag flags[] = {{.name = "--join", .value = &address, .required = true}, {0}};
    const Usage usage = {.command = "actor", .operand = "ROLE", .flags = flags};
    Arguments arguments;
    TRY(arguments_parse(&arguments, &usage, argc, argv, err));
    if (arguments.help) {
        fputs(HELP, stdout);
        return OK;
    }
    for (Role role = 0; role < N_ROLES; role++) {
        if (string_is(arguments.operand, role_name(role))) {
            prctl(PR_SET_NAME, "troupe"); /* It was started as /proc/self/exe. */
            return actor_serve(role, address, err);
        }
    }
    return bad_input(err, "unknown role \"%s\"; see `troupe actor --help`", arguments.operand);
}
