#include "actors/config/changes.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "actors/config/items.h"
#include "base/files.h"
#include "base/memory.h"
#include "engines/store/listing.h"

enum { SHOWN_BYTES = 60, SHARED_BYTES_SHOWN = 20 };

typedef enum {
    ALTERS_RESULTS,
    ALTERS_UNSHOWN, /* The same, but the value may hold what should stay out of logs. */
    ALTERS_ROUNDING,
    IS_FREE,
    NAMES_FILES,
    NAMES_SERVICES,
    NAMES_FUNCTION,
    NAMES_COMMAND,
} Effect;

/* The first match counts. A key that is not here alters results, so a new one is safe by default.
 */
/* clang-format off */
static const struct {
    Effect effect;
    const char *patterns;
} EFFECTS[] = {
    {IS_FREE, "output|resume|steps|epochs|tokens|logging.*|cluster.*|checkpoint.@(every|minutes|keep)|"
              "eval.@(every|at_start)|critic.save"},
    {ALTERS_ROUNDING, "?(*.)@(device|precision)|@(policy|critic).micro_batch_tokens|"
                      "*.parallel.*|rl.recompute_logprobs|distill.piece_tokens"},
    {IS_FREE, "?(*.)threads|*.@(devices|offload|replicas|micro_batch_tokens|recompute)|"
              "generator.@(max_sequences|cache_tokens)"},
    {IS_FREE, "reward.?(sources.)@(name|token_env|headers_env|query_env|interpreter|timeout|"
              "concurrency|batch_size|max_attempts|max_reply_bytes|max_failed)"},
    {NAMES_FILES, "*.@(model|revision|lora.adapter)|data.chat_template|"
                  "data.@(train|eval|lm)?(.@(path|hub|subset|split|chosen|rejected))"},
    {NAMES_SERVICES, "reward.?(sources.)url"},
    {NAMES_FUNCTION, "reward.?(sources.)python"},
    {NAMES_COMMAND, "reward.?(sources.)command"},
    {ALTERS_UNSHOWN, "reward.?(sources.)body"},
};
/* clang-format on */

/* One key in one of the two runs. */
typedef struct {
    const Key *key;
    const Config *config;
} Side;

static Effect effect_of(const Key *key)
{
    Effect effect = ALTERS_RESULTS;
    for (size_t i = 0; i < LENGTH(EFFECTS) && effect == ALTERS_RESULTS; i++) {
        char *pattern = string_format("@(%s)", EFFECTS[i].patterns);
        if (fnmatch(pattern, key->name, FNM_EXTMATCH) == 0)
            effect = EFFECTS[i].effect;
        free(pattern);
    }
    return effect;
}

static char *text_of(const Key *key, const Config *config)
{
    Text text = {0};
    value_format(key, config, &text);
    return text.data;
}

static bool follows_parent(Side side)
{
    return value_follows_parent(side.key, side.config) &&
           value_is_used(side.key->parent, side.config);
}

static const char *url_path(const char *url)
{
    const char *host = strstr(url, "://") + 3;
    return host + strcspn(host, "/?");
}

/* Host and port say where a service runs today; the rest says what it is asked. */
static bool has_paths_of(const StringList *urls, const StringList *others)
{
    for (int i = 0; i < others->n; i++) {
        bool found = false;
        for (int k = 0; k < urls->n; k++)
            found |= string_is(url_path(urls->items[k]), url_path(others->items[i]));
        if (!found)
            return false;
    }
    return true;
}

static const char *after_last(const char *string, char mark)
{
    const char *at = string ? strrchr(string, mark) : NULL;
    return at ? at + 1 : string;
}

/* The program, or an interpreter's script, may have moved. */
static bool is_same_command(const StringList *before, const StringList *after)
{
    for (int i = 0; i < before->n && before->n == after->n; i++) {
        const char *old = before->items[i], *new = after->items[i];
        if (!string_is(old, new) &&
            !(i < 2 && is_file(new) && string_is(after_last(old, '/'), after_last(new, '/'))))
            return false;
    }
    return before->n == after->n;
}

/* Of two values that differ. */
static Effect weigh(Side before, Side after)
{
    const void *old = field_of(before.key, before.config), *new = field_of(after.key, after.config);
    Effect effect = effect_of(after.key);
    if (effect == NAMES_SERVICES)
        return has_paths_of(old, new) && has_paths_of(new, old) ? effect : ALTERS_RESULTS;
    if (effect == NAMES_COMMAND)
        return is_same_command(old, new) ? IS_FREE : ALTERS_UNSHOWN;
    if (effect == NAMES_FUNCTION)
        return string_is(after_last(*(char *const *)old, ':'), after_last(*(char *const *)new, ':'))
                   ? IS_FREE
                   : ALTERS_RESULTS;
    return effect;
}

static bool is_within_character(char byte)
{
    return (byte & 0xC0) == 0x80;
}

/* Of a long value, the part where it begins to differ from the other. */
static void append_excerpt(Text *line, const char *value, const char *other)
{
    size_t length = strlen(value), start = 0;
    while (value[start] && value[start] == other[start])
        start++;
    start = length > SHOWN_BYTES && start > SHARED_BYTES_SHOWN ? start - SHARED_BYTES_SHOWN : 0;
    size_t end = MIN(length, start + SHOWN_BYTES);
    while (is_within_character(value[start]))
        start--;
    while (is_within_character(value[end]))
        end++;
    text_appendf(line, "%s%.*s%s", start ? "..." : "", (int)(end - start), value + start,
                 end < length ? "..." : "");
}

static void add_change(Changes *changes, Effect effect, const char *name, const char *old,
                       const char *new)
{
    if (effect == IS_FREE || effect == NAMES_FILES)
        return;
    Text line = {0};
    text_appendf(&line, "%s: %s", name, effect == ALTERS_UNSHOWN ? "changed" : "");
    if (effect != ALTERS_UNSHOWN) {
        append_excerpt(&line, old, new);
        text_appendf(&line, " -> ");
        append_excerpt(&line, new, old);
    }
    names_add(effect == ALTERS_ROUNDING  ? &changes->rounding
              : effect == NAMES_SERVICES ? &changes->services
                                         : &changes->results,
              line.data);
    text_free(&line);
}

/* A key that one run does not use, or that both inherit, has its cause in another. */
static void compare_key(Changes *changes, const char *name, Side before, Side after)
{
    if (!value_is_used(before.key, before.config) || !value_is_used(after.key, after.config))
        return;
    char *old = text_of(before.key, before.config), *new = text_of(after.key, after.config);
    if (!string_is(old, new) && !(follows_parent(before) && follows_parent(after)))
        add_change(changes, weigh(before, after), name, old, new);
    free(old);
    free(new);
}

static void compare_items(Changes *changes, const KeyTable *table, const Key *list,
                          const Config *before, const Config *after)
{
    int n_old = items_of(list, before).n, n_new = items_of(list, after).n;
    char old[32], new[32];
    snprintf(old, sizeof old, "%d listed", n_old);
    snprintf(new, sizeof new, "%d listed", n_new);
    if (n_old != n_new)
        add_change(changes, effect_of(list), list->name, old, new);
    for (int i = 0; i < MIN(n_old, n_new); i++) {
        KeyTable *olds = item_table(table, list, before, i);
        KeyTable *news = item_table(table, list, after, i);
        for (int k = 0; k < news->n; k++) {
            char *name = item_key_name(list, i, &news->keys[k]);
            compare_key(changes, name, (Side){&olds->keys[k], before},
                        (Side){&news->keys[k], after});
            free(name);
        }
        free(olds);
        free(news);
    }
}

Changes config_changes(const Config *before, const Config *after)
{
    Changes changes = {0};
    KeyTable *table = key_table_create(KEYS_RUN);
    for (const Key *key = table->keys; key < table->keys + table->n; key++) {
        if (key->spec->type == TYPE_ITEMS)
            compare_items(&changes, table, key, before, after);
        else if (key->spec->type != TYPE_UNSUPPORTED)
            compare_key(&changes, key->name, (Side){key, before}, (Side){key, after});
    }
    free(table);
    return changes;
}

void changes_free(Changes *changes)
{
    string_list_free(&changes->results);
    string_list_free(&changes->rounding);
    string_list_free(&changes->services);
}
