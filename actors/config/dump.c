/* A whole config as YAML. */
#include <stdlib.h>
#include <string.h>

#include "actors/config/items.h"

/* Opens the sections of `name` that `previous` is not in, then writes its last part. */
static void dump_name(const char *name, const char *previous, Text *out)
{
    int indent = 0;
    const char *part = name;
    for (const char *dot; (dot = strchr(part, '.')); part = dot + 1, indent += 2)
        if (strncmp(name, previous, (size_t)(dot - name) + 1) != 0)
            text_appendf(out, "%*s%.*s:\n", indent, "", (int)(dot - part), part);
    text_appendf(out, "%*s%s:", indent, "", part);
}

/* A role that has the run's own device, precision or threads goes on following it. */
static bool repeats_the_run(const Key *key, const Config *config)
{
    return key->parent && !strchr(key->parent->name, '.') &&
           !memcmp(field_of(key, config), field_of(key->parent, config),
                   field_size(key->spec->type));
}

char *config_dump(const Config *config)
{
    KeyTable *table = key_table_create(KEYS_RUN);
    Text yaml = {0};
    const char *previous = "";
    for (const Key *key = table->keys; key < table->keys + table->n; key++) {
        if (!value_is_used(key, config) || repeats_the_run(key, config) ||
            (key->spec->omits_default && value_is_default(key, config)))
            continue;
        dump_name(key->name, previous, &yaml);
        if (key->spec->type == TYPE_ITEMS) {
            items_format(table, key, config, &yaml);
        } else {
            text_appendf(&yaml, " ");
            value_format(key, config, &yaml);
        }
        text_appendf(&yaml, "\n");
        previous = key->name;
    }
    free(table);
    return yaml.data;
}
