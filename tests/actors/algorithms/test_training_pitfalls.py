"""Cases that RLHF systems often get wrong, on models whose replies are known."""

import math
from statistics import fmean

import pytest
from safetensors.torch import load, load_file

from support.tiny_tokenizers import EOS, EOS_TEXT, byte_level, listed
from support.torch_offline import Dpo
from support.torch_online import Ppo
from support.training_checks import PAIRS, PROMPTS, assert_run_matches, dpo, ppo, remax

pytest_plugins = ["support.fixtures"]

LETTERS = listed("abq")
A, B, Q = 1, 2, 3
QUESTION = [{"prompt": "q"}]
ONLY_EOS_STOPS = {"generator.stop_token_ids": []}


def warnings(run):
    return "\n".join(line for line in run.stderr.lower().splitlines() if "warning" in line)


def assert_finite(run):
    assert all(math.isfinite(value) for row in run.metrics for value in row.values())
    assert all(tensor.isfinite().all() for tensor in load(run.weight_bytes()).values())


def assert_policy_unchanged(run):
    start, end = load_file(run.settings["policy.model"] / "model.safetensors"), run.weight_bytes()
    assert all(tensor.equal(start[name]) for name, tensor in load(end).items())


def test_score_lands_on_eos(cli, zoo):
    changes = {"steps": 1, "reward.rule": "regex", "reward.pattern": "^ab$", "rl.kl_coef": 0}
    model = zoo.reciting(LETTERS, [A, B, EOS])
    run = cli.train(QUESTION, ppo(model, ONLY_EOS_STOPS | changes))
    assert [sample["response_ids"] for sample in run.samples] == [[A, B, EOS]] * 4
    advantages = [0.9025, 0.95, 1]  # With values of 0 they are the returns too.
    assert run.series("train/loss") == pytest.approx([-fmean(advantages)])
    assert run.series("train/value_loss") == pytest.approx([fmean(a * a for a in advantages) / 2])


def test_pad_equal_to_eos_hides_no_token(cli, zoo):
    model = zoo.language_model("gpt2", pad_token_id=EOS)
    prompt = f"Hi{EOS_TEXT}Hello{EOS_TEXT}"
    run = cli.train([{"prompt": prompt, "chosen": "ab", "rejected": "b"}], dpo(model))
    assert_run_matches(Dpo(run))


def test_eos_is_trained_when_it_is_also_the_pad(cli, zoo):
    model = zoo.reciting(LETTERS, [A, B, EOS], certainty=3.0, pad_token_id=EOS)
    settings = ppo(model, ONLY_EOS_STOPS | {"steps": 1, "generator.top_k": 1})
    run = cli.train([{"prompt": f"q{EOS_TEXT}q"}], settings)
    assert run.samples[0]["prompt_ids"] == [Q, EOS, Q]
    assert run.series("train/length") == [3]
    assert_run_matches(Ppo(run))


def test_sampled_ids_are_not_encoded_again(cli, zoo):
    tokenizer = byte_level()
    script = [*(tokenizer.token_to_id(letter) for letter in "the"), EOS]
    assert len(tokenizer.encode("the").ids) < 3
    model = zoo.reciting(tokenizer, script, certainty=6.0)
    changes = {"steps": 2, "generator.top_k": 1, "reward.model": zoo.classifier("gpt2")}
    run = cli.train(QUESTION, ppo(model, ONLY_EOS_STOPS | changes))
    assert (run.samples[0]["response"], run.samples[0]["response_ids"]) == ("the", script)
    assert_run_matches(Ppo(run))


def test_a_pair_shares_one_prompt(cli, zoo):
    tokenizer, row = byte_level(), {"prompt": "Price: ", "chosen": "the 12", "rejected": "$12"}
    prompt = tokenizer.encode(row["prompt"]).ids
    assert tokenizer.encode(row["prompt"] + row["chosen"]).ids[: len(prompt)] != prompt
    assert_run_matches(Dpo(cli.train([row], dpo(zoo.language_model("gpt2")))))


def test_ids_that_the_tokenizer_lacks_are_trained_and_exported(cli, zoo):
    logits = [0.0] * 264
    logits[260] = 6.0
    run = cli.train(PROMPTS, ppo(zoo.with_fixed_logits(byte_level(258), logits), ONLY_EOS_STOPS))
    assert any(260 in sample["response_ids"] for sample in run.samples)
    assert run.series("train/logprob_gap") == [0, 0, 0]
    assert_run_matches(Ppo(run))


@pytest.mark.parametrize("algorithm", [ppo, remax])
def test_a_model_that_always_ends_at_once(cli, zoo, algorithm):
    run = cli.train(QUESTION, algorithm(zoo.reciting(LETTERS, [EOS]), ONLY_EOS_STOPS))
    replies = [(s["response"], s["response_ids"], s["reward"]) for s in run.samples]
    assert replies == [("", [EOS], 0)] * 12
    assert_finite(run)
    assert "empty" in warnings(run)
    assert "100%" in warnings(run)


def test_replies_that_nearly_all_hit_the_cap_are_reported(cli, zoo):
    model = zoo.reciting(LETTERS, [A, B, EOS])
    for cap, cut in ((2, True), (3, False)):
        run = cli.train(QUESTION, ppo(model, ONLY_EOS_STOPS | {"generator.max_new_tokens": cap}))
        assert run.series("train/truncated") == [cut] * 3
        assert ("max_new_tokens" in warnings(run)) == cut


@pytest.mark.parametrize(("count", "penalty"), [(8, 0.35), (3, 0.1), (1, 0.35)])
def test_whitening_equal_advantages_gives_zeros(cli, zoo, count, penalty):
    changes = {
        "steps": 1,
        "batch_size": count,
        "generator.max_new_tokens": 1,
        "generator.top_k": 1,
        "rl.whiten": True,
        "rl.missing_eos_penalty": penalty,
    }
    model = zoo.reciting(LETTERS, [A], certainty=1.0)
    run = cli.train(QUESTION, ppo(model, ONLY_EOS_STOPS | changes))
    assert abs(run.metrics[0]["train/loss"]) < 1e-6  # Minus the advantage that all tokens share.
    assert_finite(run)


def test_remax_learns_nothing_when_the_sample_is_the_greedy_reply(cli, zoo):
    changes = {"generator.top_k": 1, "reward.model": zoo.classifier("bert")}
    run = cli.train(PROMPTS, remax(zoo.language_model("gpt2"), changes))
    assert all(sample["reward"] == sample["baseline"] != 0 for sample in run.samples)
    assert run.series("train/grad_norm") == [0, 0, 0]
    assert_policy_unchanged(run)


def test_critic_warm_up_leaves_the_policy_alone(cli, zoo):
    changes = {"rl.critic_warmup": 3, "policy.optimizer.weight_decay": 0.1}
    assert_policy_unchanged(cli.train(PROMPTS, ppo(zoo.language_model("gpt2"), changes)))


def test_a_log_ratio_of_100_keeps_the_gradient_finite(cli, zoo):
    """Every reply is forced to "a", at a log-probability of -100. Three advantages of 0.5 outweigh
    one of -0.5, so the first pass makes "a" certain; in the second, no clip shields the odd one."""
    rows = [{"prompt": "a", "label": label} for label in "aaab"]
    changes = {
        "steps": 1,
        "policy.lr": 0.1,
        "generator.min_new_tokens": 1,
        "generator.max_new_tokens": 1,
        "reward.rule": "exact",
        "rl.passes": 2,
        "rl.missing_eos_penalty": 0.5,
    }
    model = zoo.with_fixed_logits(listed("a"), [100.0, 0.0])
    run = cli.train(rows, ppo(model, ONLY_EOS_STOPS | changes))
    passes = [-0.25, (-3 * 0.5 * 1.2 + 0.5 * math.exp(20)) / 4]
    assert run.series("train/loss") == pytest.approx([fmean(passes)])
    assert "skipped" not in warnings(run)
    assert_finite(run)


def test_repeated_skipped_updates_stop_the_run(cli, zoo):
    settings = dpo(zoo.language_model("gpt2"), {"steps": 20, "policy.lr": 1e20})
    run = cli.train(PAIRS, settings, status=1)
    assert "skipped" in warnings(run)
    assert "not finite" in run.stderr.splitlines()[-1]
    assert not (run.folder / "model").exists()


@pytest.mark.parametrize(
    ("role", "build", "cause"),
    [
        ("reference", lambda zoo: zoo.over(byte_level(280)), "tokenizer"),
        ("critic", lambda zoo: zoo.over(byte_level(280)), "tokenizer"),
        ("critic", lambda zoo: zoo.classifier("gpt2", labels=3), "one output"),
        ("critic", lambda zoo: zoo.classifier("bert"), "decoder"),
        ("reward", lambda zoo: zoo.language_model("gpt2"), "language model"),
    ],
)
def test_a_model_unfit_for_its_role_is_refused(cli, zoo, role, build, cause):
    settings = ppo(zoo.language_model("gpt2"), {f"{role}.model": build(zoo)})
    message = cli.train(PROMPTS, settings, status=2).stderr
    assert f"{role}: {settings[f'{role}.model']}" in message
    assert cause in message


def test_rewards_stay_with_their_samples(cli, zoo):
    rows = [{"prompt": "q" * (1 + i % 5), "label": "ab" if i % 3 else "ba"} for i in range(12)]
    changes = {"reward.rule": "exact", "data.shuffle": True, "rl.samples_per_prompt": 2}
    run = cli.train(rows, remax(zoo.reciting(LETTERS, [A, B, EOS]), ONLY_EOS_STOPS | changes))
    seen = [(sample["prompt"], sample["label"]) for sample in run.samples]
    assert sorted(seen) == sorted((row["prompt"], row["label"]) for row in rows * 2)
    assert all(s["reward"] == s["baseline"] == (s["label"] == "ab") for s in run.samples)
