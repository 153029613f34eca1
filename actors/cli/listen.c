#include <stdlib.h>

#include "actors/cli/advice.h"
#include "actors/cli/commands.h"

static const char HELP[] =
    "Usage: troupe listen RUN_DIR HOST:PORT [--key-file FILE]\n\n"
    "Opens a live run to actors of other hosts, as cluster.listen does from the start, and prints\n"
    "the command that joins it. 0.0.0.0 is every address of the run's host, and port 0 any free\n"
    "one. Traffic is encrypted, and only those get in who have the run's key: cluster.key_file,\n"
    "or else cluster.key in the run folder, which is made if it is missing.\n\n" TARGET_HELP;

Status command_listen(int argc, char **argv, Error *err)
{
    LiveRun run;
    Arguments arguments;
    TRY(live_run_parse(&run, &arguments, (Usage){.command = "listen", .takes_several = true},
                       (Flag){0}, HELP, argc, argv, err));
    if (arguments.help)
        return OK;
    if (arguments.n_operands != 2)
        return bad_input(err, "name a run and one HOST:PORT; see `troupe listen --help`");
    Status status =
        live_run_ask(&run, json_pack("{ss ss}", "command", "listen", "address", argv[1]), err);
    if (!status) {
        char *address = printable(json_member_string(run.status, "address"));
        printf("listening on %s\n", address);
        free(address);
        print_advice("To join from another host, with a copy of the key:",
                     join_command(run.status));
    }
    live_run_close(&run);
    return status;
}
