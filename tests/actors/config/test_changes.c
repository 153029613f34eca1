/* Which differences between two runs' settings count. */
#include "actors/config/changes.h"
#include "base/memory.h"
#include "tests/captured_log.h"

#define SERVICE "reward={rule: null, url: 'http://a:1/score'}"
#define SOURCES "reward={rule: null, sources: [{rule: length}, {python: 'a/r.py:f'}]}"

/* Both runs have `shared`; the later one has `override` too. At most one line is expected. */
typedef struct {
    char *shared, *override;
    const char *result, *rounding, *service;
} Case;

static void expect(const StringList *lines, const char *line)
{
    assert_string_equal(lines->n ? lines->items[0] : "", line ? line : "");
    assert_in_range(lines->n, 0, 1);
}

/* The earlier run is read from a short text, as if its release had lacked every other key. */
static void check(const Case *c)
{
    put_text("c.yaml", "{algorithm: ppo, output: o, policy.model: m, data: {train: a, eval: b}, "
                       "reward.rule: length}");
    Path path = path_join(scratch.text, "c.yaml");
    char *overrides[] = {c->shared ? c->shared : "seed=0", c->override};
    Config before, after;
    Error err;
    assert_int_equal(config_load(&before, path.text, overrides, 1, &err), OK);
    assert_int_equal(config_load(&after, path.text, overrides, 2, &err), OK);
    Changes changes = config_changes(&before, &after);
    expect(&changes.results, c->result);
    expect(&changes.rounding, c->rounding);
    expect(&changes.services, c->service);
    changes_free(&changes);
    config_free(&before);
    config_free(&after);
}

static void each_change_is_named_once_and_free_ones_not_at_all(void **state UNUSED)
{
    static const Case CASES[] = {
        {NULL, "rl.clip=0.3", "rl.clip: 0.2 -> 0.3"},
        {NULL, "batch_size=2", "batch_size: 16 -> 2"},
        {NULL, "data.header=false", "data.header: true -> false"},
        {NULL, "data.train.max_rows=5", "data.train.0.max_rows: null -> 5"},
        {NULL, "eval.generator.top_k=5", "eval.generator.top_k: 0 -> 5"},
        {NULL, "policy.optimizer.name=sgd", "policy.optimizer.name: adamw -> sgd"},
        {NULL, "device=cpu", .rounding = "device: auto -> cpu"},
        {NULL, "critic.micro_batch_tokens=9", .rounding = "critic.micro_batch_tokens: auto -> 9"},
        {NULL, "reference={micro_batch_tokens: 9, replicas: 2, offload: idle, devices: 1}"},
        {NULL, "policy.parallel.data=2", .rounding = "policy.parallel.data: 1 -> 2"},
        {NULL, "cluster.launcher=slurm"},
        {NULL, "policy={model: n, revision: r, threads: 1}"},
        {NULL, "data.train={hub: a/b, split: x}"},
        {NULL, "eval={every: 3, at_start: false}"},
        {SERVICE, "reward={timeout: 1, concurrency: 1, token_env: T, max_failed: 0}"},
        {SERVICE, "reward.url=http://b:2/score",
         .service = "reward.url: [\"http://a:1/score\"] -> [\"http://b:2/score\"]"},
        {SERVICE, "reward.url=http://a:1/other",
         "reward.url: [\"http://a:1/score\"] -> [\"http://a:1/other\"]"},
        {SERVICE, "reward.body={key: secret}", "reward.body: changed"},
        {"reward={rule: null, command: [c, x]}", "reward.command=[c, secret]",
         "reward.command: changed"},
        {SOURCES, "reward.sources.1={python: 'b/r.py:f', max_attempts: 1}"},
        {SOURCES, "reward.sources.1.python=a/r.py:g",
         "reward.sources.1.python: \"a/r.py:f\" -> \"a/r.py:g\""},
        {SOURCES, "reward.sources=[{rule: length}]", "reward.sources: 2 listed -> 1 listed"},
    };
    for (size_t i = 0; i < LENGTH(CASES); i++)
        check(&CASES[i]);
}

static void a_long_value_is_shown_where_it_differs(void **state UNUSED)
{
#define TEN "ééééé"
#define LONG "data.system=" TEN TEN TEN TEN TEN TEN TEN "."
    check(&(Case){LONG "a", LONG "b", "data.system: ..." TEN TEN ".a\" -> ..." TEN TEN ".b\""});
}
int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(each_change_is_named_once_and_free_ones_not_at_all),
        SCRATCH_TEST(a_long_value_is_shown_where_it_differs)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
