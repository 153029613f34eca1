/* Lists of maps, through data.train. */
#include "actors/config/config.h"
#include "base/memory.h"
#include "tests/captured_log.h"

typedef struct {
    const char *train;
    char *override;
    const char *expected;
} Case;

static Status load(const Case *c, Config *config, Error *err)
{
    char *yaml = string_format("algorithm: dpo\noutput: out\npolicy.model: m\ndata:\n  train: %s\n",
                               c->train);
    put_text("c.yaml", yaml);
    free(yaml);
    capture_log();
    return config_load(config, path_join(scratch.text, "c.yaml").text, &c->override,
                       c->override != NULL, err);
}

static void overrides_change_an_item_or_replace_all(void **state UNUSED)
{
    static const Case CASES[] = {
        {"[a]", NULL, "train: \"a\"\n"},
        {"a", "data.train.max_rows=5", "train:\n    - {path: \"a\", max_rows: 5}\n"},
        {"[{hub: a/b, split: x}]", "data.train.split=null", "- {hub: \"a/b\"}\n"},
        {"{hub: a/b, split: x}", "data.train.hub=c/d", "- {hub: \"c/d\", split: \"x\"}\n"},
        {"{hub: a/b, split: x}", "data.train=c", "train: \"c\"\n"},
        {"{path: a, weight: 2}", "data.train={hub: a/b}", "- {hub: \"a/b\"}\n"},
        {"[a, {path: b, weight: 2}]", "data.train.hub=a/b",
         "train:\n    - {hub: \"a/b\"}\n  split"},
        {"[a, b, c]", "data.train=[{path: d}]", "train: \"d\"\n"},
        {"[a, b]", "data.train.1.weight=3", "- {path: \"a\"}\n    - {path: \"b\", weight: 3}\n"},
        {"[&x {path: a, weight: 2}, {<<: *x, path: b}]", NULL, "{path: \"b\", weight: 2}\n"},
        {"[a, {path: b, header: true}]", "data.header=false",
         "{path: \"a\"}\n    - {path: \"b\", header: true}"},
        {"{path: a, fields: {chosen: 1}}", "data.fields.prompt=q",
         "{path: \"a\", fields.chosen: \"1\"}"},
        {"a", "data={split: '9,1', eval: null}", "max_rows: 256"},
        {"a", "data={split: '100,0,0', eval: null}", "split: null"},
    };
    for (const Case *c = CASES; c < CASES + LENGTH(CASES); c++) {
        Error err;
        Config config;
        assert_ok(load(c, &config, &err));
        assert_logged(NULL);
        char *dump = config_dump(&config);
        if (!strstr(dump, c->expected))
            fail_msg("%s lacks %s", dump, c->expected);
        free(dump);
        config_free(&config);
    }
}

static void faults_name_the_line(void **state UNUSED)
{
    static const Case CASES[] = {
        {"\n  - a\n  - {pth: b}", NULL,
         "c.yaml:7: unknown key data.train.pth; did you mean data.train.path?"},
        {"\n  - a\n  - {weight: 2}", NULL,
         "c.yaml:7: each source of data.train needs exactly one of path, hub and chosen"},
        {"{path: a, hub: b}", NULL, "exactly one"},
        {"[a, null]", NULL, "exactly one"},
        {"[[a, b]]", NULL, "data.train.path must be a non-empty string, not a list"},
        {"{path: a, weight: 0}", NULL, "c.yaml:5: data.train.weight must be"},
        {"[]", NULL, "data.train is required"},
        {"[a, b]", "data.train.max_rows=5", "say which, as in data.train.0.max_rows"},
        {"[a, b]", "data.train.2.weight=1", "has no item 2"},
        {"a", "data.split=0.1", "data.split must give the shares"},
        {"a", "data={split: '9,1', eval: b}", "both give held-out rows"},
    };
    for (const Case *c = CASES; c < CASES + LENGTH(CASES); c++) {
        Error err;
        Config config;
        assert_refused(load(c, &config, &err), c->expected);
    }
}

static void unused_keys_warn(void **state UNUSED)
{
    Error err;
    Config config;
    assert_ok(load(&(Case){"{path: a, revision: v1}", "data.lm.hub=a/b"}, &config, &err));
    assert_logged("not used while data.train.hub is not set: data.train.revision\nwarning: not "
                  "used by dpo: data.lm\n");
    assert_true(config.data.lm.n == 0 && !config.data.train.items[0].revision);
    config_free(&config);
    assert_ok(load(&(Case){"a", "data.fields.margin=m"}, &config, &err));
    assert_logged("not used by dpo: data.fields.margin\n");
    config_free(&config);
}

int main(void)
{
    const struct CMUnitTest tests[] = {SCRATCH_TEST(overrides_change_an_item_or_replace_all),
                                       SCRATCH_TEST(faults_name_the_line),
                                       SCRATCH_TEST(unused_keys_warn)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
