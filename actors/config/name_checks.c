#include "actors/config/name_checks.h"

#include <string.h>

#include "base/spelling.h"

enum { SURE_DISTANCE = 2 };

static const char *last_part(const char *name)
{
    const char *dot = strrchr(name, '.');
    return dot ? dot + 1 : name;
}

/* Offers a key and the sections that hold it. */
static void offer_with_sections(Suggestion *suggestion, const Key *key)
{
    Key section = *key;
    suggestion_offer(suggestion, key->name);
    for (char *dot; (dot = strrchr(section.name, '.'));) {
        *dot = '\0';
        suggestion_offer(suggestion, section.name);
    }
}

/* Lists the names directly beneath a section, given with its dot; "" is the top. */
static void list_section(const KeyTable *table, const char *section, size_t length, Text *out)
{
    const char *previous = "";
    for (const Key *key = table->keys; key < table->keys + table->n; key++) {
        if (key->spec->type == TYPE_UNSUPPORTED || strncmp(key->name, section, length) != 0)
            continue;
        const char *name = key->name + length;
        size_t n = strcspn(name, ".");
        if (strncmp(name, previous, n + 1) != 0)
            text_appendf(out, "%s%.*s", out->length ? ", " : "", (int)n, name);
        previous = name;
    }
}

static bool is_for_one_algorithm(const Key *key)
{
    return key->algorithms < EVERY_ALGORITHM && !(key->algorithms & (key->algorithms - 1));
}

static Status refuse_unknown(const KeyTable *table, const char *name, Error *err)
{
    if (string_is(name, "generator.model"))
        return bad_input(err,
                         "unknown key generator.model: the generator always runs policy.model");
    bool is_bare = last_part(name) == name;
    bool means_rate = string_is(name, "lr") || string_is(last_part(name), "learning_rate");
    if (means_rate && key_find(table, "policy.lr"))
        return bad_input(err, "unknown key %s; did you mean %s.lr?", name,
                         starts_with(name, "critic.") ? "critic" : "policy");
    Suggestion suggestion = {.typed = name};
    const Key *namesake = NULL; /* The right key in the wrong section; a common one, if any is. */
    for (const Key *key = table->keys; key < table->keys + table->n; key++) {
        offer_with_sections(&suggestion, key);
        if ((!namesake || is_for_one_algorithm(namesake)) && key->spec->type != TYPE_UNSUPPORTED &&
            string_is(last_part(key->name), last_part(name)))
            namesake = key;
    }
    if (suggestion.nearest[0] && suggestion.distance <= SURE_DISTANCE && !(is_bare && namesake))
        return bad_input(err, "unknown key %s; did you mean %s?", name, suggestion.nearest);
    Text hint = {0}, neighbours = {0};
    const char *guess = namesake ? namesake->name : suggestion.nearest;
    list_section(table, name, (size_t)(last_part(name) - name), &neighbours);
    if (!neighbours.length)
        list_section(table, "", 0, &neighbours);
    if (guess[0])
        text_appendf(&hint, "; did you mean %s? The keys", guess);
    else
        text_appendf(&hint, "; the keys");
    error_set(err, "unknown key %s%s at that level are %s", name, hint.data, neighbours.data);
    text_free(&neighbours);
    text_free(&hint);
    return BAD_INPUT;
}

static Status check_unsupported(const Key *key, const Setting *setting, Error *err)
{
    bool exact = string_is(key->name, setting->key);
    if (setting->shape == SHAPE_NULL || (exact && value_is_harmless(key->spec, setting)))
        return OK;
    if (key->spec->unsupported_forms)
        return bad_input(err, "%s must be %s: %s", key->name, key->spec->fallback,
                         key->spec->unsupported_forms);
    if (key->spec->fallback)
        return bad_input(err, "%s other than %s is not supported by this version", key->name,
                         key->spec->fallback);
    return bad_input(err, "%s is not supported by this version", key->name);
}

static Status check_name(const KeyTable *table, const Setting *setting, Error *err)
{
    const Key *member = NULL;
    for (const Key *key = table->keys; key < table->keys + table->n; key++) {
        bool exact = string_is(setting->key, key->name);
        if (exact || key_is_beneath(setting->key, key->name)) {
            if (key->spec->type == TYPE_UNSUPPORTED)
                return check_unsupported(key, setting, err);
            if (key->spec->type == TYPE_VARIABLES || key->spec->type == TYPE_ITEMS)
                return OK;
            Config scratch = {0}; /* A map where a value belongs is refused before it is stored. */
            return exact ? OK : value_read(key, setting, &scratch, err);
        }
        if (!member && key_is_beneath(key->name, setting->key))
            member = key;
    }
    if (!member)
        return refuse_unknown(table, setting->key, err);
    if (setting->shape == SHAPE_NULL || setting->shape == SHAPE_EMPTY_MAP)
        return OK;
    return bad_input(err, "%s is a section, not a value; set a key in it, such as %s", setting->key,
                     member->name);
}

Status check_names(const KeyTable *table, const Settings *settings, Error *err)
{
    for (size_t i = 0; i < settings->n; i++)
        if (!settings->items[i].in_list && check_name(table, &settings->items[i], err) != OK)
            return error_wrap(BAD_INPUT, err, "%s", settings->items[i].where);
    return OK;
}
