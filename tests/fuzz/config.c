/* A "config.yaml", and "overrides" one to a line. What loads must come back from its dump. */
#include "actors/config/config.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "tests/fuzz/bundle.h"
#include "tests/fuzz/targets.h"

static void check_round_trip(const Config *config)
{
    Error err;
    Config copy;
    char *dump = config_dump(config);
    if (config_parse(&copy, dump, &err))
        broken("%s, in:\n%s", err.message, dump);
    char *again = config_dump(&copy);
    if (!string_is(dump, again))
        broken("%s\ncame back as\n%s", dump, again);
    free(again);
    free(dump);
    config_free(&copy);
}

void fuzz_config(Slice input)
{
    Slice lines = bundle_find(input, "overrides");
    Text text = text_from(lines.bytes, lines.length);
    char *overrides[16], *rest = text.data;
    int n = 0;
    while (n < (int)LENGTH(overrides) && (overrides[n] = strtok_r(NULL, "\n", &rest)))
        n++;
    Error err;
    Config config;
    Slice yaml = bundle_find(input, "config.yaml");
    if (!yaml.bytes) {
        if (config_for_command(&config, KEYS_GENERATE, overrides, n, &err) == OK)
            config_free(&config);
    } else if (config_load(&config, scratch_put("config.yaml", yaml).text, overrides, n, &err) ==
               OK) {
        check_round_trip(&config);
        config_free(&config);
    }
    text_free(&text);
}
