#include <stdlib.h>
#include <string.h>

#include "actors/cli/advice.h"
#include "actors/cli/commands.h"
#include "base/files.h"
#include "base/log.h"
#include "base/memory.h"
#include "engines/store/checkpoint.h"

static const char HELP[] =
    "Usage: troupe status RUN_DIR [--json] [--key-file FILE]\n\n"
    "Shows a run's step and actors, how busy each role is, which one to scale, and the command\n"
    "that joins another host. Of a run that is not live, shows its last step and checkpoint.\n\n"
    "  --json           Print one JSON object\n" TARGET_HELP;

static void print_member(const json_t *object, const char *key, int width)
{
    char *shown = printable(json_member_string(object, key));
    printf("%-*s", width, shown);
    free(shown);
}

static void print_heading(const json_t *status)
{
    print_member(status, "state", 0);
    printf(", step %lld", member_integer(status, "step"));
    if (member_integer(status, "steps") > 0)
        printf(" of %lld", member_integer(status, "steps"));
    if (json_is_integer(json_object_get(status, "checkpoint")))
        printf(", checkpoint-%lld", member_integer(status, "checkpoint"));
    else
        printf(", no checkpoint");
    if (member_integer(status, "pid")) {
        printf("\nscheduler: pid %lld on ", member_integer(status, "pid"));
        print_member(status, "host", 0);
    }
    if (json_member_string(status, "address")) {
        printf(", listening on ");
        print_member(status, "address", 0);
    }
    putchar('\n');
}

static bool is_guest(const json_t *actor)
{
    return json_is_true(json_object_get(actor, "guest"));
}

static void print_actors(const json_t *actors)
{
    printf("\nactor      replica  rank      pid  state     serving     requests  restarts  host\n");
    for (size_t i = 0; i < json_array_size(actors); i++) {
        const json_t *actor = json_array_get(actors, i);
        print_member(actor, "role", 11);
        printf("%7lld  %4lld  %7lld  ", member_integer(actor, "replica"),
               member_integer(actor, "rank"), member_integer(actor, "pid"));
        print_member(actor, "state", 10);
        print_member(actor, "serving", 12);
        printf("%8lld  %8lld  ", member_integer(actor, "requests"),
               member_integer(actor, "restarts"));
        print_member(actor, "host", 0);
        puts(is_guest(actor) ? " (joined)" : "");
    }
}

static void print_roles(const json_t *roles, const json_t *actors)
{
    printf("\nrole       replicas  joined  busy  waiting\n");
    for (size_t i = 0; i < json_array_size(roles); i++) {
        const json_t *role = json_array_get(roles, i);
        int guests = 0;
        for (size_t j = 0; j < json_array_size(actors); j++)
            guests += is_guest(json_array_get(actors, j)) &&
                      json_equal(json_object_get(json_array_get(actors, j), "role"),
                                 json_object_get(role, "role"));
        print_member(role, "role", 11);
        printf("%8lld  %6d  %3.0f%%  %7lld\n", member_integer(role, "replicas"), guests,
               100 * json_number_value(json_object_get(role, "busy")),
               member_integer(role, "waiting"));
    }
}

static void print_awaited(const json_t *awaited)
{
    if (json_array_size(awaited))
        printf("\nThe run waits for these to be started:\n");
    for (size_t i = 0; i < json_array_size(awaited); i++) {
        printf("  ");
        print_member(json_array_get(awaited, i), "command", 0);
        putchar('\n');
    }
}

static void print_table(const LiveRun *run)
{
    const json_t *actors = json_object_get(run->status, "actors"),
                 *roles = json_object_get(run->status, "roles");
    print_heading(run->status);
    if (json_array_size(actors))
        print_actors(actors);
    if (json_array_size(roles))
        print_roles(roles, actors);
    print_awaited(json_object_get(run->status, "awaited"));
    const char *role = role_to_add(run->status);
    if (!role)
        return;
    putchar('\n');
    char *purpose = string_format(
        "Of the roles that scale, the %s is waited for most. To add a replica:", role);
    print_advice(purpose, scale_command(run));
    free(purpose);
    print_advice("To join from another host, with a copy of the key:", join_command(run->status));
    print_advice("To let other hosts join:", listen_command(run));
}

static bool is_run_folder(const char *folder)
{
    static const char *const signs[] = {".lock", "config.yaml", "metrics.jsonl", "address.json"};
    for (size_t i = 0; i < LENGTH(signs); i++)
        if (is_file(path_join(folder, signs[i]).text))
            return true;
    return false;
}

static Status find_status(LiveRun *run, Error *err)
{
    const char *folder = run->target;
    if (!is_folder(folder))
        return live_run_ask(run, json_pack("{ss}", "command", "status"), err);
    if (!is_run_folder(folder) || is_checkpoint(folder))
        return bad_input(err, "%s is no run folder; name the `output` of a run", folder);
    RunPresence before = run_presence(folder);
    if (before == RUN_HERE || before == RUN_ELSEWHERE) {
        Status status = live_run_ask(run, json_pack("{ss}", "command", "status"), err);
        /* A scheduler that was killed on another host leaves its address, but not its lock. */
        bool abandoned = before == RUN_ELSEWHERE && !run_is_locked(folder) &&
                         (run->gone || !run_listens(folder));
        if (!status || (!abandoned && run_presence(folder) == before))
            return status;
        if (abandoned)
            log_warning("%s; its lock is free, so it seems to have been killed", err->message);
    }
    RunPresence now = run_presence(folder);
    const char *state = now == RUN_ENDING                           ? "stopping"
                        : now == RUN_ABSENT || now == RUN_ELSEWHERE ? "not running"
                                                                    : "starting";
    json_decref(run->status);
    run->status = recorded_status(folder, state);
    return OK;
}

static void print_json(json_t *status)
{
    char *join = join_command(status);
    json_object_set_new(status, "join", join ? json_string(join) : json_null());
    free(join);
    json_dumpf(status, stdout, JSON_ENSURE_ASCII | JSON_REAL_PRECISION(6));
    putchar('\n');
}

Status command_status(int argc, char **argv, Error *err)
{
    LiveRun run;
    Arguments arguments;
    bool as_json = false;
    TRY(live_run_parse(&run, &arguments, (Usage){.command = "status"},
                       (Flag){.name = "--json", .is_set = &as_json}, HELP, argc, argv, err));
    if (arguments.help)
        return OK;
    Status status = find_status(&run, err);
    if (!status && as_json)
        print_json(run.status);
    else if (!status)
        print_table(&run);
    live_run_close(&run);
    return status;
}
