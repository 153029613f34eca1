#include "actors/cli/arguments.h"

#include <stdio.h>
#include <string.h>

#include "base/spelling.h"
#include "base/text.h"

#define misuse(usage, err, format, ...) \
    bad_input(err, format "; see `troupe %s --help`", __VA_ARGS__, (usage)->command)

static Status find_flag(const Usage *usage, const char *word, const Flag **out, Error *err)
{
    char name[64];
    snprintf(name, sizeof name, "%.*s", (int)strcspn(word, "="), word);
    Suggestion suggestion = {.typed = name};
    suggestion_offer(&suggestion, "--help");
    for (*out = usage->flags; *out && (*out)->name; ++*out) {
        if (string_is((*out)->name, name))
            return OK;
        suggestion_offer(&suggestion, (*out)->name);
    }
    if (suggestion.nearest[0])
        return bad_input(err, "unknown option %s; did you mean %s?", name, suggestion.nearest);
    return misuse(usage, err, "unknown option %s", name);
}

/* Sets *took_next if the flag's value was the next word. */
static Status read_flag(const Usage *usage, const char *word, const char *next, bool *took_next,
                        Error *err)
{
    const Flag *flag;
    TRY(find_flag(usage, word, &flag, err));
    const char *equals = strchr(word, '=');
    if (flag->is_set) {
        *flag->is_set = true;
        return equals ? misuse(usage, err, "%s takes no value", flag->name) : OK;
    }
    if (*flag->value)
        return misuse(usage, err, "%s is given twice", flag->name);
    *took_next = !equals;
    *flag->value = equals ? equals + 1 : next;
    return *flag->value ? OK : misuse(usage, err, "%s needs a value", flag->name);
}

static Status check_complete(const Arguments *arguments, const Usage *usage, Error *err)
{
    const char *missing = arguments->operand ? NULL : usage->operand;
    for (const Flag *flag = usage->flags; flag && flag->name; flag++) {
        bool given = flag->is_set ? *flag->is_set : *flag->value != NULL;
        if (given && flag->alone)
            return OK;
        if (!given && flag->required && !missing)
            missing = flag->name;
    }
    return missing ? misuse(usage, err, "%s is missing", missing) : OK;
}

Status arguments_parse(Arguments *out, const Usage *usage, int argc, char **argv, Error *err)
{
    *out = (Arguments){.overrides = argv};
    bool flags_ended = false;
    for (int i = 0; i < argc; i++) {
        char *word = argv[i];
        if (flags_ended || word[0] != '-' || !word[1]) {
            if (!out->operand || usage->takes_several) {
                argv[out->n_operands++] = word;
                out->operand = argv[0];
            } else if (usage->takes_overrides && strchr(word, '=')) {
                out->overrides[out->n_overrides++] = word;
            } else {
                return misuse(usage, err, "unexpected argument \"%s\"%s", word,
                              usage->takes_overrides ? " (settings are written key=value)" : "");
            }
        } else if (string_is(word, "--")) {
            flags_ended = true;
        } else if (string_is(word, "--help") || string_is(word, "-h")) {
            out->help = true;
            return OK;
        } else {
            bool took_next = false;
            TRY(read_flag(usage, word, i + 1 < argc ? argv[i + 1] : NULL, &took_next, err));
            i += took_next;
        }
    }
    return check_complete(out, usage, err);
}
