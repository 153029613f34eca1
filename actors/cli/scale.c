#include <stdlib.h>
#include <string.h>

#include "actors/cli/commands.h"
#include "actors/cli/live_run.h"
#include "base/spelling.h"

static const char HELP[] =
    "Usage: troupe scale RUN_DIR ROLE=N ... [--key-file FILE]\n\n"
    "Sets how many replicas of the generator, reference or reward a live run keeps itself; those\n"
    "started with `troupe actor` come on top. New ones work as soon as they have loaded, and\n"
    "surplus ones finish their chunk first. The run refuses what does not fit in "
    "memory.\n\n" TARGET_HELP;

typedef struct {
    Role role;
    int replicas;
} Wish;

static Status parse_role(Role *role, const char *word, Error *err)
{
    char name[64];
    snprintf(name, sizeof name, "%.*s", (int)strcspn(word, "="), word);
    if (ends_with(name, ".replicas")) /* As the config spells it. */
        *strrchr(name, '.') = '\0';
    Suggestion suggestion = {.typed = name};
    for (*role = 0; *role < N_ROLES; ++*role) {
        if (string_is(name, role_name(*role)))
            return OK;
        suggestion_offer(&suggestion, role_name(*role));
    }
    if (suggestion.nearest[0])
        return bad_input(err, "unknown role \"%s\"; did you mean \"%s\"?", name,
                         suggestion.nearest);
    return bad_input(err, "unknown role \"%s\"; name the generator, reference or reward", name);
}

static Status parse_wishes(Wish wishes[N_ROLES], char **words, int n, Error *err)
{
    if (n == 0)
        return bad_input(err, "ROLE=N is missing; see `troupe scale --help`");
    bool named[N_ROLES] = {0};
    for (int i = 0; i < n; i++) {
        Role role;
        TRY(parse_role(&role, words[i], err));
        const char *count = strchr(words[i], '=');
        size_t digits = count ? strspn(++count, "0123456789") : 0;
        if (digits == 0 || digits > 9 || count[digits])
            return bad_input(err, "\"%s\" needs a whole number of replicas, as in %s=2", words[i],
                             role_name(role));
        if (named[role])
            return bad_input(err, "the %s is named twice", role_name(role));
        named[role] = true;
        wishes[i] = (Wish){role, (int)strtol(count, NULL, 10)};
    }
    return OK;
}

static Status ask_for(LiveRun *run, const Wish *wishes, int n, Error *err)
{
    for (const Wish *wish = wishes; wish < wishes + n; wish++) {
        const char *role = role_name(wish->role);
        TRY(live_run_ask(
            run,
            json_pack("{ss ss si}", "command", "scale", "role", role, "replicas", wish->replicas),
            err));
        printf("%s: %d replica%s\n", role, wish->replicas, wish->replicas == 1 ? "" : "s");
    }
    return OK;
}

Status command_scale(int argc, char **argv, Error *err)
{
    LiveRun run;
    Arguments arguments;
    TRY(live_run_parse(&run, &arguments, (Usage){.command = "scale", .takes_several = true},
                       (Flag){0}, HELP, argc, argv, err));
    if (arguments.help)
        return OK;
    Wish wishes[N_ROLES];
    int n = arguments.n_operands - 1;
    TRY(parse_wishes(wishes, argv + 1, n, err));
    Status status = ask_for(&run, wishes, n, err);
    live_run_close(&run);
    return status;
}
