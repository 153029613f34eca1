"""Cases that RLHF systems often get wrong, on models whose replies are known."""

import math
from statistics import fmean

import pytest
import torch
from safetensors.torch import load, load_file

from support.rewards import RewardServer
from support.tiny_models import editing_tensors
from support.tiny_tokenizers import EOS, EOS_TEXT, byte_level, listed, prompt_of, save_tokenizer
from support.torch_offline import Dpo, Sft
from support.torch_online import Ppo
from support.training_checks import (
    EXAMPLES,
    PAIRS,
    PROMPTS,
    adamw,
    assert_run_matches,
    dpo,
    offline,
    ppo,
    remax,
)

pytestmark = pytest.mark.unsanitized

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


def test_a_value_and_a_reward_do_not_depend_on_a_long_neighbour(cli, zoo):
    critic, reward = zoo.classifier("gpt2"), zoo.classifier("gpt2", seed=2)
    changes = {"steps": 1, "critic.model": critic, "reward.model": reward, "generator.top_k": 1}
    changes |= {"generator.max_new_tokens": 2, "data.max_prompt_length": 500}
    settings = ppo(zoo.language_model("gpt2"), changes)
    short, long = {"prompt": prompt_of(3)}, {"prompt": prompt_of(498)}
    alone = cli.train([short], settings | {"batch_size": 1})
    beside = cli.train([long, short], settings | {"batch_size": 2})
    assert beside.samples[1]["reward"] == alone.samples[0]["reward"]
    assert_run_matches(Ppo(beside))  # Which takes each row's values alone.


def test_the_service_gets_empty_replies_as_empty_text(cli, zoo):
    with RewardServer(lambda _: {"score": 1}) as service:
        reward = {"url": service.url, "protocol": "custom", "body": {"text": "{response}"}}
        changes = {"steps": 1, "reward.rule": None, "reward": reward | {"pointer": "/score"}}
        assert_finite(
            cli.train(QUESTION, ppo(zoo.reciting(LETTERS, [EOS]), ONLY_EOS_STOPS | changes))
        )
    assert service.bodies[-1] == {"text": ""}


@pytest.mark.parametrize("shards", [1, 2, 4])
def test_dpo_starts_at_ln_2_on_any_number_of_shards(cli, zoo, shards):
    layouts = {f"{role}.parallel.tensor": shards for role in ("policy", "reference")}
    run = cli.train(PAIRS, dpo(zoo.language_model("llama-tied"), layouts | {"steps": 1}))
    assert run.series("train/loss") == pytest.approx([math.log(2)], abs=1e-7)  # One rounding.
    assert run.series("train/margin") == [0]


def test_dpo_starts_near_ln_2_with_unlike_layouts(cli, zoo):
    changes = {"steps": 1, "policy.parallel.tensor": 2}
    run = cli.train(PAIRS, dpo(zoo.language_model("llama-tied"), changes))
    # Beta times a sum of some twenty log-probabilities, each good to 1e-5.
    assert run.series("train/loss") == pytest.approx([math.log(2)], abs=2e-5)


@pytest.mark.parametrize("shards", [1, 2, 3])
def test_a_head_wider_than_its_tokenizer_is_the_same_on_any_shards(cli, zoo, editable, shards):
    tokenizer = listed(["a", "b", *(f"x{i}" for i in range(254))])
    shape = {"vocab_size": 264, "n_embd": 36, "n_head": 6}
    model = editable(zoo.language_model("gpt2", **shape))
    save_tokenizer(tokenizer, model)
    with editing_tensors(model) as tensors:
        tensors["transformer.wte.weight"][260] = 3 * tensors["transformer.ln_f.bias"]
    rows = [{"prompt": "ab", "completion": "ba"}]
    run = cli.train(rows, offline("sft", model, {"steps": 1, "policy.parallel.tensor": shards}))
    assert_run_matches(Sft(run))
    assert len(load(run.weight_bytes())["transformer.wte.weight"]) == 264


@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_one_token_of_loss_4_and_three_of_loss_0_give_1(cli, zoo, editable, ranks):
    model = editable(zoo.reciting(listed("abqz"), [A, B, EOS]))
    with editing_tensors(model) as tensors:
        # After "z", EOS has a chance of e^-4 against four other tokens.
        tensors["model.embed_tokens.weight"][4] = tensors["model.embed_tokens.weight"][B].roll(1)
        tensors["lm_head.weight"][EOS, 3] = math.log(4 / math.expm1(4)) * (1.001 / 40) ** 0.5
    rows = [{"text": "z"}, {"text": "qab"}]
    changes = {"steps": 1, "batch_size": 2, "policy.parallel.data": ranks}
    run = cli.train(rows, offline("sft", model, changes))
    assert run.series("train/loss") == pytest.approx([1.0], abs=1e-5)


def test_uneven_rows_and_then_a_single_row_finish_on_two_ranks(cli, zoo):
    rows = [{"text": prompt_of(length - 1)} for length in (500, 5, 5, 5, 5)]
    changes = {"steps": None, "epochs": 1, "policy.micro_batch_tokens": 512}
    settings = offline("sft", zoo.language_model("gpt2"), changes)
    one, two = (cli.train(rows, settings | {"policy.parallel.data": n}) for n in (1, 2))
    assert len(two.metrics) == 2
    # The same terms in another order.
    assert two.series("train/grad_norm") == pytest.approx(one.series("train/grad_norm"), rel=1e-5)
    torch.testing.assert_close(
        load(two.weight_bytes()), load(one.weight_bytes()), rtol=0, atol=3e-7
    )


@pytest.mark.parametrize("shards", [1, 3])
def test_a_checkpoint_of_two_shards_goes_on_with_one_or_three(cli, zoo, tmp_path, shards):
    model = zoo.language_model("gpt2", vocab_size=301, n_embd=36, n_head=6)
    settings = offline("sft", model, {**adamw("policy", 1e-3), "output": tmp_path / "run"})
    cli.train(EXAMPLES, settings | {"steps": 1, "policy.parallel.tensor": 2})
    run = cli.train(EXAMPLES, settings | {"steps": 3, "policy.parallel.tensor": shards})
    assert "checkpoint-1" in run.stderr
    run.folder = settings["output"]
    assert_run_matches(Sft(run))


def test_the_gap_is_zero_on_the_first_step_after_a_resume(cli, zoo, tmp_path):
    rows = [{"prompt": prompt_of(40) + ending} for ending in (" one", " two", " three")]
    settings = ppo(
        zoo.language_model("llama"), {**adamw("policy", 0.01), "output": tmp_path / "run"}
    )
    cli.train(rows, settings | {"steps": 2})
    run = cli.train(rows, settings | {"steps": 4})
    assert "checkpoint-2" in run.stderr
    run.folder = settings["output"]
    assert run.series("train/logprob_gap") == [0] * 4
