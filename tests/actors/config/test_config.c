#include "actors/config/config.h"

#include "base/memory.h"
#include "tests/captured_log.h"

#define DPO "algorithm: dpo\noutput: out\ndata.train: rows\npolicy.model: base\n"
#define PPO \
    "algorithm: ppo\noutput: out\ndata.train: rows\npolicy.model: base\nreward.rule: length\n"
#define LOAD(yaml, ...) load(yaml, (char *[]){__VA_ARGS__, NULL})

static Config config;
static Error err;

static Status load(const char *yaml, char **overrides)
{
    int n = 0;
    while (overrides[n])
        n++;
    put_text("run.yaml", yaml);
    capture_log();
    config_free(&config);
    return config_load(&config, path_join(scratch.text, "run.yaml").text, overrides, n, &err);
}

static void defaults_depend_on_the_algorithm(void **state)
{
    (void)state;
    assert_ok(LOAD(PPO, NULL));
    assert_logged(NULL);
    assert_true(config.policy.lr == 3e-6 && config.critic.lr == 1e-5);
    assert_true(config.rl.gamma == 1 && config.rl.score_clip == 0 && config.rl.whiten);
    assert_true(config.steps == 0 && config.epochs == 0 && config.batch_size == 16);
    assert_true(config.rl.minibatch_size == ALL && config.generator.cache_tokens == AUTO);
    assert_true(config.critic.optimizer.betas[0] == 0.9 &&
                config.critic.optimizer.betas[1] == 0.95);
    assert_ok(LOAD(PPO, "algorithm=remax"));
    assert_true(config.policy.lr == 1e-6 && config.rl.gamma == 0.99 && config.rl.score_clip == 5);
    assert_ok(LOAD(DPO, NULL));
    assert_true(config.policy.lr == 1e-6 && config.dpo.beta == 0.1);
    assert_ok(LOAD(PPO, "algorithm=grpo"));
    assert_true(config.rl.samples_per_prompt == 8 && rl_estimator(&config.rl) == KL_K3);
    assert_ok(LOAD(PPO, "algorithm=rloo"));
    assert_true(!config.rl.whiten && rl_estimator(&config.rl) == KL_K1);
    assert_refused(LOAD(PPO, "algorithm=rloo", "rl.samples_per_prompt=1"), "at least 2");
    assert_refused(LOAD(DPO, "dpo={loss: ipo, label_smoothing: 0.1}"), "sigmoid or simpo");
    assert_refused(LOAD(DPO, "data.eval=held", "checkpoint.best.metric=eval/reward"),
                   "one of eval/loss, eval/accuracy, eval/margin, eval/perplexity, not");
}

static void values_are_inherited(void **state)
{
    (void)state;
    assert_ok(LOAD(PPO, "threads=3", "critic.threads=auto", "rl.clip=0.3", "data.eval=held",
                   "policy={init: random, revision: v1}", "critic.model=other",
                   "generator={top_k: 5, stop: [a, b], stop_token_ids: 7}",
                   "eval.generator={temperature: 2, stop: []}"));
    assert_true(config.generator.placement.threads == 3 && config.critic.placement.threads == AUTO);
    assert_true(config.rl.clip_high == 0.3);
    assert_string_equal(config.reference.model.name, "base");
    assert_string_equal(config.reference.model.revision, "v1");
    assert_int_equal(config.reference.model.init, INIT_RANDOM);
    assert_true(!config.critic.model.revision && config.critic.model.init == INIT_PRETRAINED);
    const Sampling *eval = &config.eval.generator;
    assert_true(eval->top_k == 5 && eval->temperature == 2 && eval->stop.n == 0);
    assert_true(eval->stop_token_ids.n == 1 && eval->stop_token_ids.ids[0] == 7);
    assert_true(config.generator.sampling.temperature == 1 &&
                config.generator.sampling.stop.n == 2);
}

static void overrides_merge_and_reset(void **state)
{
    (void)state;
    const char *yaml = PPO
        "steps: 5\ndevice: cuda\npolicy: {lr: 1, optimizer: {weight_decay: 0.5}, lora: {rank: 4}}";
    assert_ok(LOAD(yaml, "policy.optimizer={name: sgd}", "policy.lr=null", "steps=7", "steps=1_000",
                   "device=cpu", "policy.lora=null", "reward=null", "reward.model=judge",
                   "policy={}"));
    assert_true(config.policy.optimizer.name == OPTIMIZER_SGD &&
                config.policy.optimizer.weight_decay == 0.5);
    assert_true(config.policy.lr == 3e-6 && config.steps == 1000 &&
                config.reward.only.rule == RULE_NONE);
    setenv("HOME", "/home/x", 1);
    assert_ok(LOAD(PPO, "policy.lr=1e-5", "seed=9223372036854775807", "data.shuffle=No",
                   "data.chat=off", "output=~/a=b", "epochs=.5"));
    assert_true(config.policy.lr == 1e-5 && config.seed == INT64_MAX && config.epochs == 0.5);
    assert_true(!config.data.shuffle && config.data.format.chat == CHAT_OFF);
    assert_string_equal(config.output, "/home/x/a=b");
    static char *const STOPS[][2] = {{"generator.stop=###", "###"},
                                     {"generator.stop=---", "---"},
                                     {"generator.stop=a #b", "a #b"},
                                     {"generator.stop=\"\\n\"", "\n"},
                                     {"generator.stop='null'", "null"}};
    for (size_t i = 0; i < LENGTH(STOPS); i++) {
        assert_ok(LOAD(PPO, STOPS[i][0]));
        assert_int_equal(config.generator.sampling.stop.n, 1);
        assert_string_equal(config.generator.sampling.stop.items[0], STOPS[i][1]);
    }
}

static void a_gpu_is_named_in_several_ways(void **state)
{
    (void)state;
    static const char *const FORMS[] = {"3", "'3'", "[3]", "0:3", "[\"0:3\"]", "0:3-3", "\n- 0:3"};
    for (size_t i = 0; i < LENGTH(FORMS); i++) {
        char *yaml = string_format(PPO "critic.devices: %s", FORMS[i]);
        assert_ok(LOAD(yaml, NULL));
        assert_true(config.critic.placement.devices.first == 3 &&
                    config.critic.placement.devices.count == 1);
        assert_int_equal(config.policy.placement.devices.count, 0);
        free(yaml);
    }
    static char *const BAD[] = {"policy.devices=-1", "policy.devices='0:'", "policy.devices=cuda:0",
                                "policy.devices=1.5", "policy.devices=99999999999"};
    for (size_t i = 0; i < LENGTH(BAD); i++)
        assert_refused(LOAD(PPO, BAD[i]), "policy.devices must be auto or ");
    assert_refused(LOAD(PPO, "policy.devices=[0: 1]"), "quote each text");
    assert_ok(
        LOAD(PPO, "device=cpu", "policy.devices=1", "policy.offload=idle", "reward.devices=0"));
    assert_logged("not used while policy.device is cpu: policy.devices, policy.offload\n");
    assert_logged("not used while reward.model is not set: reward.devices\n");
    assert_int_equal(config.policy.placement.devices.count, 0);
}

static void replicas_take_several_gpus_in_turn(void **state)
{
    (void)state;
    assert_ok(LOAD(PPO, "generator={replicas: 2, devices: ['0:5-7', 1, '0:1']}"));
    assert_logged(NULL);
    static const int EXPECTED[] = {5, 6, 7, 1, 1, 5, 6};
    for (int i = 0; i < (int)LENGTH(EXPECTED); i++)
        assert_int_equal(gpu_range_at(&config.generator.placement.devices, i), EXPECTED[i]);
    assert_ok(LOAD(PPO, "reference.devices=0:0-3"));
    assert_logged("set reference.replicas=4");
    static char *const BAD[] = {"generator.devices=3-1", "generator.devices=[auto, 1]",
                                "generator.devices=[1, auto]", "generator.devices=0-64"};
    for (size_t i = 0; i < LENGTH(BAD); i++)
        assert_refused(LOAD(PPO, BAD[i]), "generator.devices must be");
    config_free(&config);
    assert_refused(config_for_command(&config, KEYS_SCORE, (char *[]){"devices=0-1"}, 1, &err),
                   "devices names 2 GPUs");
}

static void ranks_take_gpus_of_several_nodes(void **state UNUSED)
{
    assert_ok(LOAD(PPO, "cluster.launcher=slurm", "policy.offload=optimizer",
                   "policy.parallel={data: 2, tensor: 2, zero: 3}",
                   "policy.devices=['0:62-63', '1:0-1']", "generator.parallel.tensor=2"));
    assert_logged(NULL);
    const Placement *p = &config.policy.placement;
    assert_true(config.cluster.launcher == LAUNCHER_SLURM && p->offload == OFFLOAD_OPTIMIZER);
    assert_true(parallel_equal(p->parallel, (Parallel){2, 2, 1, 1, 1, 3}));
    assert_int_equal(parallel_ranks(config.generator.placement.parallel), 2);
    assert_int_equal(placement_of_rank(p, 3).devices.first, card_at(1, 1));
    char *yaml = config_dump(&config);
    assert_non_null(strstr(yaml, "[\"0:62-63\", \"1:0-1\"]"));
    free(yaml);
}

static void a_layout_or_offload_with_nothing_to_act_on_is_named(void **state UNUSED)
{
    assert_ok(LOAD(PPO, "reward.parallel.tensor=2"));
    assert_logged("not used while reward.model is not set: reward.parallel.tensor");
    assert_ok(LOAD(PPO, "reward={rule: null, sources: [{rule: length}], parallel.data: 2}"));
    assert_logged("not used while no source is a model: reward.parallel");
    assert_int_equal(parallel_ranks(config.reward.placement.parallel), 1);
    assert_ok(LOAD(PPO, "threads=2", "reward={rule: null, sources: [{rule: length}]}",
                   "reward={device: cuda, precision: bf16, threads: 1, offload: idle}"));
    assert_logged("model: reward.device, reward.precision, reward.threads, reward.offload\n");
    assert_int_equal(config.reward.placement.threads, 2);
    assert_ok(LOAD(DPO, "data.eval=held", "eval.answers=true", "reward.replicas=2"));
    assert_logged("not used while reward.model is not set: reward.replicas\n");
    assert_int_equal(config.reward.placement.replicas, 1);
    assert_ok(LOAD(PPO, "critic={offload: optimizer, optimizer.name: sgd}"));
    assert_logged("which has no moments: critic.offload");
    assert_ok(LOAD(PPO, "device=cpu", "policy.offload=optimizer"));
    assert_logged("not used while policy.device is cpu: policy.offload");
}

static void keys_of_the_cluster_take_what_they_can_use(void **state)
{
    (void)state;
    assert_ok(LOAD(PPO "cluster: {listen: '[::]:0', key_file: k}", "checkpoint.keep=all",
                   "policy.replicas=1", "reward.replicas=2", "rl.max_staleness=2"));
    assert_logged(NULL);
    assert_true(config.checkpoint.keep == ALL && config.reward.placement.replicas == 2);
    assert_ok(LOAD(PPO "cluster:\n  listen: 10.0.0.1:22", "checkpoint={keep: 0, every: 5}"));
    assert_string_equal(config.cluster.listen, "10.0.0.1:22");
    assert_logged("not used while checkpoint.keep is 0: checkpoint.every\n");
    assert_ok(LOAD(PPO, "reward={rule: null, url: 'http://127.0.0.1', replicas: 4}"));
    assert_logged("reward.replicas; a source's `concurrency`");
    assert_int_equal(config.reward.placement.replicas, 1);
}

static void anchors_and_merges_work(void **state)
{
    (void)state;
    assert_ok(LOAD("\xEF\xBB\xBF---\r\n" PPO
                   "policy: &p {lr: &r 0.5, grad_clip: 2, optimizer: {eps: 1}}\r\n"
                   "critic: {<<: *p, grad_clip: 3, optimizer: {weight_decay: *r}}\r\n---\r\n",
                   NULL));
    assert_true(config.critic.lr == 0.5 && config.critic.grad_clip == 3);
    assert_true(config.critic.optimizer.weight_decay == 0.5 && config.critic.optimizer.eps == 1e-8);
}

static void unused_settings_warn_and_do_nothing(void **state)
{
    (void)state;
    assert_ok(LOAD(PPO, "algorithm=remax", "rl.passes=4", "critic.lr=1", "eval.every=3",
                   "rl.kl_horizon=5", "reward.threads=1"));
    assert_logged("not used by remax: rl.passes, critic.lr\n");
    assert_logged("not used while data.eval is not set: eval.every\n");
    assert_logged("not used while rl.kl_target is 0: rl.kl_horizon\n");
    assert_logged("not used while reward.model is not set: reward.threads\n");
    assert_true(config.rl.passes == 1 && config.eval.every == 0);
}

static void defaults_of_unsupported_keys_are_accepted(void **state)
{
    (void)state;
    assert_ok(LOAD(PPO "data: {header: true, system: null, chat_template: null}\ncritic: {}\n"
                       "policy: {recompute: false, offload: none, parallel: {data: 1, tensor: 1, "
                       "pipeline: 1, context: 1, expert: 1, zero: 0}}\n"
                       "reference: {replicas: 1}\ngenerator: {replicas: 1, stop: []}\n"
                       "rl: {max_staleness: 0, kl_in: reward, loss_average: token}\n"
                       "logging: {tensorboard: false, trace: false}\ncluster: {launcher: local}",
                   NULL));
    assert_logged(NULL);
}

static void unsupported_settings_are_refused_by_name(void **state)
{
    (void)state;
    static char *const CASES[][2] = {
        {"dpo.loss=orpo", "dpo.loss: orpo is"},
    };
    for (size_t i = 0; i < LENGTH(CASES); i++) {
        assert_refused(LOAD(PPO, CASES[i][0]), CASES[i][1]);
        assert_non_null(strstr(err.message, " not supported by this version"));
    }
}

static void contradictory_sampling_is_refused(void **state)
{
    (void)state;
    static char *const CASES[][3] = {
        {"num_beams=2", "temperature=0.7", "temperature is for sampling"},
        {"num_beams=2", "top_k=5", "top_k is for sampling"},
        {"num_beams=2", "top_p=0.9", "top_p is for sampling"},
        {"num_beams=4", "max_sequences=3", "max_sequences (3) is below num_beams (4)"},
        {"num_beams=1", "length_penalty=2", "length_penalty needs num_beams"},
        {"seed=1", "early_stopping=true", "early_stopping needs num_beams"},
        {"temperature=0", "top_p_decay=0.9", "temperature=0 is greedy"},
        {"temperature=0", "top_k=5", "top_k is for sampling, and temperature=0"},
        {"top_p=0.9", "top_p_min=0.5", "top_p_min needs top_p_decay"},
    };
    for (size_t i = 0; i < LENGTH(CASES); i++) {
        Config refused;
        assert_refused(config_for_command(&refused, KEYS_GENERATE, CASES[i], 2, &err), CASES[i][2]);
    }
    assert_refused(LOAD(PPO, "generator.num_beams=2"), "set eval.generator.num_beams");
    assert_refused(LOAD(PPO, "algorithm=distill"), "needs its teacher in reference.model");
}

static void limits_on_a_greedy_draw_are_named_unless_some_draw_takes_them(void **state UNUSED)
{
    assert_ok(LOAD(PPO, "generator={temperature: 0, top_k: 5}"));
    assert_logged("not used while generator.temperature is 0: generator.top_k\n");
    assert_int_equal(config.generator.sampling.top_k, 0);
    assert_ok(LOAD(PPO, "data.eval=held", "eval.generator={temperature: 0, top_p: 0.5}"));
    assert_logged("not used while eval.generator.temperature is 0: eval.generator.top_p\n");
    assert_ok(LOAD(PPO, "data.eval=held", "generator.top_k=5", "eval.generator.temperature=0"));
    assert_logged(NULL);
    assert_int_equal(config.generator.sampling.top_k, 5);
    assert_ok(LOAD(PPO, "data.eval=held", "generator={temperature: 0, top_k: 5}",
                   "eval.generator.temperature=1"));
    assert_logged(NULL);
    assert_int_equal(config.eval.generator.top_k, 5);
    assert_ok(LOAD(PPO, "algorithm=custom", "generator={temperature: 0, top_k: 5}"));
    assert_logged(NULL);
    assert_int_equal(config.generator.sampling.top_k, 5);
}

static void a_default_that_the_user_never_set_is_not_held_against_them(void **state UNUSED)
{
    assert_ok(LOAD(DPO, "data={eval: held, max_length: 64}",
                   "eval={answers: true, generator.max_new_tokens: 8}"));
    char *yaml = config_dump(&config);
    assert_ok(LOAD(yaml, "algorithm=pretrain"));
    assert_int_equal(config.data.reading.sample_by, BY_DOCUMENT);
    free(yaml);
}

static void bad_overrides_are_explained(void **state)
{
    (void)state;
    static char *const CASES[][2] = {
        {"polcy.lr=1", "override \"polcy.lr=1\": unknown key polcy.lr; did you mean policy.lr?"},
        {"lr=1", "did you mean policy.lr?"},
        {"learning_rate=1", "did you mean policy.lr?"},
        {"critic.learning_rate=1", "did you mean critic.lr?"},
        {"temperature=1", "did you mean generator.temperature?"},
        {"policy.how_fast=1", "are model, revision, init, lora, ema, lr, dropout, balance_coef,"},
        {"generator.model=x", "always runs policy.model"},
        {"policy.optimizer=sgd", "such as policy.optimizer.name"},
        {"steps", "expected key=value"},
        {"steps=0", "steps must be an integer from 1 to 1000000000, not \"0\""},
        {"steps=1.5", "an integer"},
        {"steps=4294967297", "an integer"},
        {"seed=9223372036854775808", "an integer"},
        {"policy.lr=nan", "a number"},
        {"policy.lr=1e999", "a number"},
        {"policy.lr=0,5", "a number"},
        {"generator.top_p=0", "above 0, up to 1"},
        {"policy.optimizer.betas=0.9", "two numbers"},
        {"policy.optimizer.betas=[0.9, 1]", "to below 1"},
        {"generator.stop=[a, '']", "non-empty"},
        {"generator.stop=User:", "quote text that holds a colon"},
        {"generator.stop=\"\\0\"", "NUL"},
        {"generator.stop_token_ids=[-1]", "token ids"},
        {"reward.pattern=[0-9]+", "quote it inside the argument"},
        {"data.shuffle=2", "true or false"},
        {"dpo.beta=-1", "dpo.beta must be"},
        {"output=", "output is required"},
        {"reward=null", "ppo needs a reward"},
        {"reward.model=m", "both set"},
        {"reward.sources=[{rule: exact}]", "reward.rule and reward.sources are both set"},
        {"reward={rule: null, url: somewhere}", "must start with http://"},
        {"reward={rule: null, url: 'http://me:secret@h'}", "holds a password"},
        {"reward={rule: null, url: 'http://h/?v=1&API-Key=x'}", "query_env"},
        {"reward={rule: null, url: 'http://h', protocol: openai}", "reward.template is required"},
        {"reward={rule: null, url: 'http://h', protocol: custom, body: {a: {texts}}}", "quotes"},
        {"reward={rule: null, url: 'http://h', body: {a: '{texts}', b: '{label}'}}", "one kind"},
        {"reward={rule: null, url: 'http://h', protocol: slime, batch_size: 2}", "one sample"},
        {"reward={rule: null, url: 'http://h', protocol: vllm, label: GOOD}", "position"},
        {"reward={rule: null, url: 'http://h', pointer: /a}", "needs protocol custom or slime"},
        {"reward={rule: null, url: 'http://127.0.0.1', protocol: openai, on_null: skip}",
         "gives no null"},
        {"reward={rule: null, python: reward.py}", "a file and a function"},
        {"reward={rule: null, sources: [{rule: exact}, {rule: exact}]}", "called exact"},
        {"reward={rule: null, sources: [{rule: exact, name: a/b}]}", "sources.0.name may hold"},
        {"reward={rule: null, sources: [{weight: 2}]}", "exactly one of"},
        {"reward.label=GOOD", "reward.label names an output"},
        {"reward.pattern=a", "needs reward.rule: regex"},
        {"reward.rule=regex", "needs reward.pattern"},
        {"reward={rule: regex, pattern: (}", "reward.pattern: "},
        {"generator.min_new_tokens=300", "exceeds generator.max_new_tokens (256)"},
        {"data.max_length=256", "leaves no room for a prompt"},
        {"rl={kl_coef: 0, kl_target: 6}", "needs rl.kl_coef"},
        {"critic.schedule.warmup=2.5", "whole steps"},
        {"rl={kl_in: loss, kl_estimator: k1}", "k1 has no expected gradient"},
        {"rl.dual_clip=0.5", "above 1"},
        {"rl.overlong_buffer=300", "exceeds generator.max_new_tokens (256)"},
        {"checkpoint.best.metric=eval/reward", "needs held-out rows"},
        {"checkpoint.keep=-1", "all or an integer"},
        {"policy.devices=0:0-3", "policy.devices names 4 GPUs"},
        {"critic.devices=[0, 1]", "or set critic.parallel.data=2"},
        {"reference.offload=optimizer", "only a role that trains has an optimizer"},
        {"generator.parallel.data=2", "generator.replicas=N"},
        {"policy.parallel={data: 1024, tensor: 1024, context: 1024, pipeline: 4}",
         "4294967296 ranks"},
        {"policy.devices=512:0", "512 nodes"},
        {"critic.replicas=2", "critic.replicas must be 1: a role that trains"},
        {"rl={max_staleness: 1, recompute_logprobs: false}", "set rl.recompute_logprobs=auto"},
        {"cluster.listen=7000", "0.0.0.0:7000 listens on all"},
        {"cluster.listen=:0", "0.0.0.0:0 listens on all"},
        {"cluster.listen=true", "must be HOST:PORT"},
        {"cluster.listen=node:65536", "must be HOST:PORT"},
        {"cluster.listen=*:7000", "quote it inside the argument"},
        {"resume=false", "auto, force, never or"},
    };
    for (size_t i = 0; i < LENGTH(CASES); i++)
        assert_refused(LOAD(PPO, CASES[i][0]), CASES[i][1]);
}

static void bad_files_give_the_line(void **state)
{
    (void)state;
    static const char *const CASES[][2] = {
        {"", "run.yaml: algorithm is required"},
        {"- a", "run.yaml:1: expected lines of the form"},
        {DPO "\nstepz: 1", "run.yaml:6: unknown key stepz; did you mean steps?"},
        {DPO "dpo:\n  beta: x", "run.yaml:6: dpo.beta must be"},
        {DPO "dpo: {beta: 1}\ndpo: {loss: sigmoid}", "run.yaml:6: dpo is set twice"},
        {DPO "policy:\n  model: b", "run.yaml:6: policy.model is set twice, first at"},
        {DPO "dpo:\n\tbeta: 1", "run.yaml:6: not valid YAML"},
        {DPO "seed:\xC2\xA0"
             "1\nsteps: 1",
         "no-break space"},
        {DPO "seed: caf\xE9\n", "run.yaml:5: not UTF-8"},
        {DPO "seed: !include x", "tag !include"},
        {DPO "---\nseed: 1", "run.yaml:6: a second YAML document"},
        {DPO "seed: *x", "undefined alias"},
        {"a: &a {b: *a}", "aliases nest deeper"},
        {"a: &a {<<: *a}", "aliases nest deeper"},
        {"a: [[[[[[[[[[[[[[[[[[[[", "limit of 16 levels"},
    };
    for (size_t i = 0; i < LENGTH(CASES); i++)
        assert_refused(LOAD(CASES[i][0], NULL), CASES[i][1]);
    Text bomb = {0};
    text_appendf(&bomb, "k0: &k0 1\n");
    for (int i = 0; i < 14; i++)
        text_appendf(&bomb, "k%d: &k%d {a: *k%d, b: *k%d, c: *k%d, d: *k%d}\n", i + 1, i + 1, i, i,
                     i, i);
    assert_refused(LOAD(bomb.data, NULL), "expands past the limit");
    text_free(&bomb);
}

static void commands_take_unprefixed_keys(void **state)
{
    (void)state;
    char *keys[] = {"threads=2", "temperature=0", "seed=4", "max_new_tokens=5000",
                    "generator.top_k=1"};
    config_free(&config);
    assert_ok(config_for_command(&config, KEYS_GENERATE, keys, 4, &err));
    assert_true(config.generator.placement.threads == 2 && config.seed == 4);
    assert_true(config.generator.sampling.temperature == 0 && config.generator.sampling.top_p == 1);
    config_free(&config);
    assert_refused(config_for_command(&config, KEYS_GENERATE, keys, 5, &err),
                   "did you mean top_k?");
    assert_refused(config_for_command(&config, KEYS_SCORE, keys, 2, &err),
                   "unknown key temperature");
    assert_ok(config_for_command(&config, KEYS_SCORE, keys, 1, &err));
    assert_int_equal(config.generator.placement.threads, 2);
}

static void the_reference_page_is_current(void **state)
{
    (void)state;
    Text page, expected = {0};
    FILE *file = open_memstream(&expected.data, &expected.length);
    config_print_reference(file);
    fclose(file);
    assert_ok(file_read("docs/config.md", 1 << 20, &page, &err));
    if (!string_is(page.data, expected.data))
        fail_msg("run `build/troupe run --help-markdown > docs/config.md`");
    text_free(&page);
    text_free(&expected);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(defaults_depend_on_the_algorithm),
        SCRATCH_TEST(values_are_inherited),
        SCRATCH_TEST(overrides_merge_and_reset),
        SCRATCH_TEST(a_gpu_is_named_in_several_ways),
        SCRATCH_TEST(replicas_take_several_gpus_in_turn),
        SCRATCH_TEST(ranks_take_gpus_of_several_nodes),
        SCRATCH_TEST(a_layout_or_offload_with_nothing_to_act_on_is_named),
        SCRATCH_TEST(keys_of_the_cluster_take_what_they_can_use),
        SCRATCH_TEST(anchors_and_merges_work),
        SCRATCH_TEST(unused_settings_warn_and_do_nothing),
        SCRATCH_TEST(defaults_of_unsupported_keys_are_accepted),
        SCRATCH_TEST(unsupported_settings_are_refused_by_name),
        SCRATCH_TEST(contradictory_sampling_is_refused),
        SCRATCH_TEST(limits_on_a_greedy_draw_are_named_unless_some_draw_takes_them),
        SCRATCH_TEST(a_default_that_the_user_never_set_is_not_held_against_them),
        SCRATCH_TEST(bad_overrides_are_explained),
        SCRATCH_TEST(bad_files_give_the_line),
        SCRATCH_TEST(commands_take_unprefixed_keys),
        SCRATCH_TEST(the_reference_page_is_current),
    };
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    config_free(&config);
    return failed;
}
