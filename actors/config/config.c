#include "actors/config/config.h"

#include <stdlib.h>
#include <string.h>

#include "actors/config/checks.h"
#include "actors/config/items.h"
#include "actors/config/name_checks.h"
#include "actors/config/variables.h"
#include "base/files.h"
#include "base/log.h"

static Status resolve_key(const Key *key, const Settings *settings, const char *source,
                          Config *config, Error *err)
{
    if (key->spec->type == TYPE_UNSUPPORTED)
        return OK;
    if (key->spec->type == TYPE_ITEMS) {
        TRY(items_create(key, settings, config, err));
        bool is_missing = key->spec->required && !items_of(key, config).n;
        return is_missing ? bad_input(err, "%s: %s is required", source, key->name) : OK;
    }
    const Setting *setting = settings_find(settings, key->name);
    if (key->spec->type == TYPE_VARIABLES && (!setting || setting->shape == SHAPE_EMPTY_MAP)) {
        if (value_is_used(key, config))
            *(char **)field_of(key, config) = variables_gather(settings, key->name);
        return OK;
    }
    if (setting) {
        if (value_read(key, setting, config, err) != OK)
            return error_wrap(BAD_INPUT, err, "%s", setting->where);
        if (value_is_used(key, config))
            return OK;
        /* An unused setting is checked, but must not reach code that algorithms share. */
        value_free(key, config);
    }
    if (key->spec->required)
        return bad_input(err, "%s: %s is required", source, key->name);
    const Key *unless = key->parent_unless;
    if (key->parent &&
        !(unless && value_is_used(unless, config) && settings_find(settings, unless->name)))
        value_inherit(key, config);
    else
        value_set_default(key, config);
    return OK;
}

static bool is_set(const Key *key, const Settings *settings, const Config *config)
{
    if (key->spec->type == TYPE_ITEMS)
        return items_of(key, config).n > 0;
    for (size_t i = 0; i < settings->n && key->spec->type == TYPE_VARIABLES; i++)
        if (key_is_beneath(settings->items[i].key, key->name) && settings->items[i].variable)
            return true;
    return settings_find(settings, key->name);
}

/* One warning for each cause: `cause` is the key whose value leaves the others unused, or NULL for
 * the algorithm. */
static void warn_unused(const KeyTable *table, const Settings *settings, const Config *config,
                        const Key *cause)
{
    Text names = {0};
    const char *value = NULL;
    for (const Key *key = table->keys; key < table->keys + table->n; key++) {
        if (key->spec->type == TYPE_UNSUPPORTED || !is_set(key, settings, config) ||
            value_is_used(key, config))
            continue;
        bool in_algorithm = key->algorithms & run_bits(config);
        const Key *conditional = in_algorithm ? value_unused_by(key, config) : NULL;
        if ((conditional ? conditional->unused_if_key : NULL) != cause)
            continue;
        text_appendf(&names, "%s%s", names.length ? ", " : "", key->name);
        value = conditional ? conditional->unused_if_value : NULL;
    }
    if (names.length && cause)
        log_warning("not used while %s is %s: %s", cause->name,
                    string_is(value, "null") ? "not set" : value, names.data);
    else if (names.length)
        log_warning("not used by %s: %s", algorithm_name(config->algorithm), names.data);
    text_free(&names);
}

static bool is_a_condition(const KeyTable *table, const Key *cause)
{
    for (const Key *key = table->keys; key < table->keys + table->n; key++)
        if (key->unused_if_key == cause)
            return true;
    return false;
}

static void warn_of_all_unused(const KeyTable *table, const Settings *settings,
                               const Config *config)
{
    warn_unused(table, settings, config, NULL);
    for (const Key *cause = table->keys; cause < table->keys + table->n; cause++)
        if (is_a_condition(table, cause))
            warn_unused(table, settings, config, cause);
}

static Status resolve_item(const KeyTable *table, const Key *list, int index,
                           const Settings *settings, const char *source, Config *config, Error *err)
{
    KeyTable *keys = item_table(table, list, config, index);
    Settings own = {0};
    Error incomplete;
    Status completeness = item_settings(list, settings, index, &own, &incomplete);
    Status status = check_names(keys, &own, err); /* A misspelt name is the likelier cause. */
    if (status == OK && (status = completeness))
        *err = incomplete;
    for (int i = 0; i < keys->n && status == OK; i++)
        status = resolve_key(&keys->keys[i], &own, source, config, err);
    if (status == OK)
        warn_of_all_unused(keys, &own, config);
    settings_free(&own);
    free(keys);
    return status;
}

static Status resolve(const KeyTable *table, KeyScope scope, const Settings *settings,
                      const char *source, Config *config, Error *err)
{
    /* Another algorithm's file is refused for its algorithm, not for that algorithm's keys. */
    if (scope == KEYS_RUN && settings_find(settings, "algorithm"))
        TRY(resolve_key(key_find(table, "algorithm"), settings, source, config, err));
    TRY(check_names(table, settings, err));
    /* It decides whether the generator's keys, which come first, are used. */
    if (scope == KEYS_RUN)
        TRY(resolve_key(key_find(table, "eval.answers"), settings, source, config, err));
    for (int i = 0; i < table->n; i++)
        TRY(resolve_key(&table->keys[i], settings, source, config, err));
    /* Items come last, as any other key may give them a default. */
    for (const Key *key = table->keys; key < table->keys + table->n; key++)
        for (int i = 0; key->spec->type == TYPE_ITEMS && i < items_of(key, config).n; i++)
            TRY(resolve_item(table, key, i, settings, source, config, err));
    TRY(scope == KEYS_RUN ? check_run(config, settings, source, err)
                          : check_generate(config, settings, err));
    warn_of_all_unused(table, settings, config);
    for (const Key *key = table->keys; key < table->keys + table->n; key++)
        if (key->spec->type == TYPE_ITEMS && !value_is_used(key, config))
            items_free(table, key, config);
    return OK;
}

static Status build(Config *out, KeyScope scope, const char *source, const Text *yaml,
                    char *const *overrides, int n_overrides, Error *err)
{
    memset(out, 0, sizeof *out);
    out->generator.placement.parallel = PARALLEL_ALONE; /* It lacks most of these keys. */
    out->data.train.key = "data.train";
    out->data.eval.key = "data.eval";
    out->data.lm.key = "data.lm";
    Settings settings = {0};
    KeyTable *table = key_table_create(scope);
    Status status = yaml ? settings_add_yaml(&settings, source, yaml, err) : OK;
    for (int i = 0; i < n_overrides && status == OK; i++)
        status = settings_add_override(&settings, overrides[i], err);
    if (status == OK)
        status = resolve(table, scope, &settings, source, out, err);
    default_lora_rate(&out->policy, settings_find(&settings, "policy.lr"));
    if (config_has_critic(out))
        default_lora_rate(&out->critic, settings_find(&settings, "critic.lr"));
    if (status)
        config_free(out);
    free(table);
    settings_free(&settings);
    return status;
}

Status config_load(Config *out, const char *path, char *const *overrides, int n_overrides,
                   Error *err)
{
    Text yaml;
    memset(out, 0, sizeof *out);
    TRY(file_read(path, MAX_CONFIG_BYTES, &yaml, err));
    Status status = build(out, KEYS_RUN, path, &yaml, overrides, n_overrides, err);
    text_free(&yaml);
    return status;
}

Status config_parse(Config *out, const char *yaml, Error *err)
{
    Text text = text_from(yaml, strlen(yaml));
    Status status = build(out, KEYS_RUN, "config", &text, NULL, 0, err);
    text_free(&text);
    return status;
}

/* A command takes a string prompt as it is written, unless it is told otherwise. */
Status config_for_command(Config *out, KeyScope scope, char *const *overrides, int n_overrides,
                          Error *err)
{
    TRY(build(out, scope, "overrides", NULL, overrides, n_overrides, err));
    out->data.format.chat = CHAT_OFF;
    return OK;
}

void config_free(Config *config)
{
    KeyTable *table = key_table_create(KEYS_RUN);
    for (const Key *key = table->keys; key < table->keys + table->n; key++) {
        if (key->spec->type == TYPE_ITEMS)
            items_free(table, key, config);
        else
            value_free(key, config);
    }
    free(config->data.input_field); /* The one key that a run lacks. */
    config->data.input_field = NULL;
    free(table);
}
