/* Actors get their settings as config_dump's text, so it must carry every bit. */
#include <math.h>

#include "actors/config/items.h"
#include "base/memory.h"
#include "base/random.h"
#include "tests/captured_log.h"

static uint64_t draw(uint64_t n)
{
    static uint64_t counter;
    return random_bits(1, counter++) % n;
}

/* A YAML string in double quotes. */
static void append_string(Text *out)
{
    static const char *const PIECES[] = {
        "a",     " ",     "\\n",   "\\r",     "\\t",     "\\\"",    "\\\\",        "'",       "#",
        ": ",    "null",  "~",     "1e3",     "[",       "*",       "%",           "---",     "\\e",
        "\\x7F", "\\x85", "\\xA0", "\\u2028", "\\uFEFF", "\\uFFFF", "\\U0001F642", "\xC3\xA9"};
    text_appendf(out, "\"");
    for (uint64_t n = 1 + draw(4); n > 0; n--)
        text_appendf(out, "%s", PIECES[draw(LENGTH(PIECES))]);
    text_appendf(out, "\"");
}

static void append_number(const Range *range, Text *out)
{
    double fraction = ldexp((double)(1 + draw(1ULL << 52)), -53 - (int)(draw(2) * draw(1000)));
    text_appendf(out, "%.17g", range->min + fraction);
}

static void append_variables(Text *out)
{
    text_appendf(out, "{on: off, n: %d, x: 1e-5, deep: {list: [0.1, null, {a: ", (int)draw(9));
    append_string(out);
    text_appendf(out, "}], empty: {}}, text: ");
    append_string(out);
    text_appendf(out, "}");
}

static void append_item(const KeySpec *spec, Text *out)
{
    uint64_t n_choices = 1;
    while (spec->choices && spec->choices[n_choices])
        n_choices++;
    if (spec->word && draw(2))
        text_appendf(out, "%s", spec->word);
    else if (string_is(spec->name, "split"))
        text_appendf(out, "\"%d,2\"", 1 + (int)draw(99));
    else if (string_is(spec->name, "cluster.listen"))
        text_appendf(out, "\"%s:%d\"", draw(2) ? "*" : "[::1]", (int)draw(65536));
    else if (spec->choices)
        text_appendf(out, "%s", spec->choices[draw(n_choices)]);
    else if (spec->type == TYPE_INT || spec->type == TYPE_TOKENS)
        text_appendf(out, "%d",
                     (int)spec->range.min +
                         (int)draw(starts_with(spec->name, "parallel.") ? 4 : 200));
    else if (spec->type == TYPE_GPUS)
        text_appendf(out, draw(2) ? "\"0:%d\"" : "[%d, \"0:2-4\", 1]", (int)draw(8));
    else if (spec->type == TYPE_INT64)
        text_appendf(out, "%llu", (unsigned long long)draw(INT64_MAX));
    else if (spec->type == TYPE_BOOL)
        text_appendf(out, "%s", draw(2) ? "true" : "false");
    else if (spec->type == TYPE_NUMBER || spec->type == TYPE_NUMBER_PAIR)
        append_number(&spec->range, out);
    else if (spec->type == TYPE_VARIABLES)
        append_variables(out);
    else
        append_string(out);
}

static void append_maps(const KeyTable *table, const Key *list, Text *out)
{
    KeyTable *keys = key_table_for_item(table, list, NULL);
    text_appendf(out, "%s: [", list->name);
    for (uint64_t n = 1 + draw(3); n > 0; n--) {
        text_appendf(out, "{%s: ", list->spec->items->one_of[draw(2)]);
        append_string(out);
        for (const Key *key = keys->keys + 2; key < keys->keys + keys->n; key++) {
            if (draw(6) || string_is(key->spec->name, "chosen")) /* It excludes those two. */
                continue;
            text_appendf(out, ", %s: ", key->name + strlen(list->name) + 1);
            append_item(key->spec, out);
        }
        text_appendf(out, "}, ");
    }
    text_appendf(out, "]\n");
    free(keys);
}

/* Few mixes of a source's keys are valid, so these are written out, with a random text for each @.
 */
static void append_reward_source(Text *out, int kind)
{
    static const char *const FORMS[] = {
        "model: @, label: @, revision: @, init: random, lora.adapter: @",
        "rule: length, weight: -0.1",
        "command: [@, @], timeout: 0.3, concurrency: 2, max_attempts: 1, on_null: skip",
        "python: a.py:f, interpreter: @, batch_size: 3, max_reply_bytes: 999",
        ("url: [http://a, http://b], protocol: vllm, served_model: @, token_env: @, "
         "headers_env: {A: @}"),
        "url: http://a, protocol: custom, pointer: /a, body: {x: [{y: '{texts}'}, 1, @], z: '1'}",
    };
    for (const char *at = FORMS[kind]; *at; at++) {
        if (*at == '@')
            append_string(out);
        else
            text_append(out, at, 1);
    }
}

static void append_reward(Text *out)
{
    bool is_list = draw(2);
    text_appendf(out, "reward: {%s", is_list ? "sources: [" : "");
    for (int kind = (int)draw(6); kind >= 0; kind = is_list ? kind - 1 : -1) {
        text_appendf(out, "%s", is_list ? "{" : "");
        append_reward_source(out, kind);
        text_appendf(out, "%s", is_list ? "}, " : "");
    }
    text_appendf(out, "%s}\n", is_list ? "]" : "");
}

static bool is_of_reward_source(const Key *key)
{
    size_t start = offsetof(Config, reward.only);
    return key->offset >= start && key->offset < offsetof(Config, reward.placement);
}

static char *random_yaml(const KeyTable *table)
{
    Text yaml = {0};
    append_reward(&yaml);
    for (const Key *key = table->keys; key < table->keys + table->n; key++) {
        KeyType type = key->spec->type;
        bool is_teacher =
            string_is(key->name, "reference.model") && strstr(yaml.data, "algorithm: distill");
        if (type == TYPE_UNSUPPORTED || is_of_reward_source(key) ||
            (!key->spec->required && !is_teacher && draw(3)))
            continue;
        if (type == TYPE_ITEMS) {
            append_maps(table, key, &yaml);
            continue;
        }
        bool is_list = type == TYPE_STRINGS || type == TYPE_TOKENS || type == TYPE_NUMBER_PAIR;
        text_appendf(&yaml, "%s: %s", key->name, is_list ? "[" : "");
        for (uint64_t n = type == TYPE_NUMBER_PAIR ? 2 : is_list ? draw(3) : 1; n > 0; n--) {
            append_item(key->spec, &yaml);
            text_appendf(&yaml, "%s", n > 1 ? ", " : "");
        }
        text_appendf(&yaml, "%s\n", is_list ? "]" : "");
    }
    return yaml.data;
}

/* Compares what the field points to, then clears it so that the rest can be compared as bytes. */
static void compare_and_clear(KeyType type, void *a, void *b)
{
    size_t size = 0;
    if (type == TYPE_STRING || type == TYPE_PATH || type == TYPE_VARIABLES) {
        char *first = *(char **)a, *second = *(char **)b;
        if (first != second && !string_is(first, second))
            fail_msg("%s came back as %s", first, second);
        size = sizeof(char *);
    } else if (type == TYPE_STRINGS) {
        const StringList *first = a, *second = b;
        assert_int_equal(first->n, second->n);
        for (int i = 0; i < first->n; i++)
            assert_string_equal(first->items[i], second->items[i]);
        size = sizeof(StringList);
    } else if (type == TYPE_TOKENS) {
        assert_true(tokens_equal(a, b));
        size = sizeof(Tokens);
    } else if (type == TYPE_ITEMS) {
        size = sizeof(void *);
    }
    memset(a, 0, size);
    memset(b, 0, size);
}

static void assert_same_item(const KeyTable *table, const Key *list, const Config *first,
                             const Config *second, int index)
{
    size_t size = list->spec->items->size;
    char *a = alloc_copy((char *)items_of(list, first).items + index * size, 1, size);
    char *b = alloc_copy((char *)items_of(list, second).items + index * size, 1, size);
    KeyTable *keys = key_table_for_item(table, list, NULL);
    for (const Key *key = keys->keys; key < keys->keys + keys->n; key++)
        compare_and_clear(key->spec->type, a + key->offset, b + key->offset);
    assert_memory_equal(a, b, size);
    free(keys);
    free(a);
    free(b);
}

static void assert_same(const KeyTable *table, const Config *first, const Config *second)
{
    Config copies[2];
    memcpy(&copies[0], first, sizeof(Config));
    memcpy(&copies[1], second, sizeof(Config));
    for (const Key *key = table->keys; key < table->keys + table->n; key++)
        compare_and_clear(key->spec->type, (char *)&copies[0] + key->offset,
                          (char *)&copies[1] + key->offset);
    assert_memory_equal(&copies[0], &copies[1], sizeof(Config));
    for (const Key *key = table->keys; key < table->keys + table->n; key++)
        for (int i = 0; key->spec->items && i < items_of(key, first).n; i++)
            assert_same_item(table, key, first, second, i);
}

/* Random settings often contradict each other, so each line that an error names is taken out. */
static Status parse_what_agrees(Config *config, char *yaml)
{
    Error err;
    while (config_parse(config, yaml, &err)) {
        char *line = yaml;
        long number = strtol(err.message + strlen("config:"), NULL, 10);
        if (number < 1)
            return BAD_INPUT;
        while (--number)
            line = strchr(line, '\n') + 1;
        *line = '#';
    }
    return OK;
}

static void a_dump_loads_to_the_same_config(void **state)
{
    (void)state;
    KeyTable *table = key_table_create(KEYS_RUN);
    int n_valid[N_ALGORITHMS] = {0};
    for (int attempt = 0; attempt < 20 * N_ALGORITHMS; attempt++) {
        Error err;
        Config first, second;
        char *yaml = random_yaml(table);
        Status status = parse_what_agrees(&first, yaml);
        free(yaml);
        if (status)
            continue;
        n_valid[first.algorithm]++;
        char *dump = config_dump(&first);
        capture_log();
        assert_ok(config_parse(&second, dump, &err));
        assert_logged(NULL);
        assert_same(table, &first, &second);
        free(dump);
        config_free(&first);
        config_free(&second);
    }
    for (int i = 0; i < N_ALGORITHMS; i++)
        assert_in_range(n_valid[i], 10, 200);
    free(table);
}

int main(void)
{
    const struct CMUnitTest tests[] = {SCRATCH_TEST(a_dump_loads_to_the_same_config)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
