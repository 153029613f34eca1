#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "actors/cli/commands.h"
#include "actors/cluster/launcher.h"
#include "actors/roles/rank_variables.h"
#include "actors/roles/serve.h"
#include "base/memory.h"
#include "protocol/endpoint.h"

static const char HELP[] =
    "Usage: troupe actor ROLE --join RUN_DIR|HOST:PORT [--key-file FILE] [key=value ...]\n\n"
    "Adds one replica to a live run; ROLE is generator, reference or reward. It gets its\n"
    "settings, and any model files that this host lacks, from the run, whose results stay\n"
    "the same. Ctrl-C lets it finish its work and leave; a second quits at once. If the run\n"
    "falls silent, it waits 30 minutes for it to come back.\n\n"
    "A run with cluster.launcher: external waits for all its actors to be started so, the\n"
    "policy and the critic too, and prints the commands. Start a sharded actor's ranks with\n"
    "mpiexec or srun. They read the run's own files, and take only threads and devices.\n\n"
    "  --join      The run's folder, or the address that `troupe status` shows.\n"
    "  --key-file  A copy of the run's key, which an address needs.\n"
    "  --replica   Which of the awaited replicas it is; by default the first.\n"
    "  --rank      Its rank, where a sharded actor on GPUs is started one process at a time.\n\n"
    "Keys, with or without the role's prefix:\n"
    "  model               A copy of the run's model, as a folder or a Hub name, to use\n"
    "                      instead of fetching it into $XDG_CACHE_HOME/troupe.\n"
    "  threads             CPU threads; by default every core.\n"
    "  devices             The GPU to compute on; by default the first.\n"
    "  micro_batch_tokens  Tokens in one pass; by default the run's.\n"
    "  max_sequences       Replies that a generator decodes at once; by default the run's.\n"
    "  cache_tokens        The size of a generator's KV cache; by default the run's.\n"
    "  device, precision   Must be the run's.\n";

/* What only the scheduler passes, to the ranks that it starts. */
typedef struct {
    const char *launch, *logs, *run_host, *run_address;
} OwnFlags;

static Status read_number(const char *flag, const char *text, uint64_t most, uint64_t *out,
                          Error *err)
{
    char *end;
    errno = 0;
    *out = strtoull(text, &end, 10);
    if (*text < '0' || *text > '9' || *end || errno || *out > most)
        return bad_input(err, "%s takes a whole number from 0 to %llu, not \"%s\"", flag,
                         (unsigned long long)most, text);
    return OK;
}

static Status read_place(Hello *hello, const char *rank, const char *replica, Error *err)
{
    uint64_t number;
    if (replica) {
        TRY(read_number("--replica", replica, MAX_REPLICAS - 1, &number, err));
        hello->replica = (int)number + 1;
    }
    if (!rank)
        return rank_variables_read(hello, err);
    TRY(read_number("--rank", rank, MAX_RANKS - 1, &number, err));
    hello->rank = (int)number;
    return OK;
}

static Status serve_by_hand(Engagement engagement, const Arguments *arguments, Error *err)
{
    GuestSettings settings;
    engagement.guest = &settings;
    Status status = guest_settings_parse(&settings, engagement.hello.role, arguments->overrides,
                                         arguments->n_overrides, err);
    if (status == OK)
        status = actor_serve(&engagement, err);
    guest_settings_free(&settings);
    return status;
}

/* Does for a rank under a starter what the scheduler does for its own children. */
static Status settle_in(const OwnFlags *own, int rank, Error *err)
{
    signal(SIGINT, SIG_IGN);
    signal(SIGTERM, SIG_IGN);
    signal(SIGHUP, SIG_IGN);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (!own->logs)
        return OK;
    int log = log_open(rank_log(own->logs, rank).text, err);
    if (log < 0)
        return FAILED;
    dup2(log, STDOUT_FILENO);
    dup2(log, STDERR_FILENO);
    close(log);
    return OK;
}

static Status serve_as_own(Engagement e, const OwnFlags *own, Error *err)
{
    TRY(read_number("--launch", own->launch, UINT64_MAX, &e.hello.launch, err));
    e.hello.is_own = true;
    if (e.hello.ranks)
        TRY(settle_in(own, e.hello.rank, err));
    if (own->run_address && !string_is(own->run_host, this_host().text))
        e.target = own->run_address;
    return actor_serve(&e, err);
}

static Status serve(int argc, char **argv, char *const *command_line, Error *err)
{
    Engagement e = {.command_line = command_line};
    OwnFlags own = {0};
    const char *rank = NULL, *replica = NULL;
    const Flag flags[] = {{.name = "--join", .value = &e.target, .required = true},
                          {.name = "--key-file", .value = &e.key_file},
                          {.name = "--replica", .value = &replica},
                          {.name = "--rank", .value = &rank},
                          {.name = "--launch", .value = &own.launch},
                          {.name = "--logs", .value = &own.logs},
                          {.name = "--run-host", .value = &own.run_host},
                          {.name = "--run-address", .value = &own.run_address},
                          {0}};
    const Usage usage = {
        .command = "actor", .operand = "ROLE", .flags = flags, .takes_overrides = true};
    Arguments arguments;
    TRY(arguments_parse(&arguments, &usage, argc, argv, err));
    if (arguments.help) {
        fputs(HELP, stdout);
        return OK;
    }
    e.hello.role = role_named(arguments.operand);
    if (e.hello.role == N_ROLES)
        return bad_input(err, "unknown role \"%s\"; see `troupe actor --help`", arguments.operand);
    prctl(PR_SET_NAME, "troupe"); /* It may have been started as /proc/self/exe. */
    TRY(read_place(&e.hello, rank, replica, err));
    bool is_private = starts_with(e.target, "ipc://");
    if (is_private && own.launch && !arguments.n_overrides)
        return serve_as_own(e, &own, err);
    if (is_private)
        return bad_input(err, "%s is for the run's own actors; join by its folder", e.target);
    if (own.launch || own.logs || own.run_host || own.run_address)
        return bad_input(err, "that flag is for the run's own actors; see `troupe actor --help`");
    return serve_by_hand(e, &arguments, err);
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
