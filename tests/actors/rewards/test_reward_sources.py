"""Sources that add up, and samples that have no score."""

import json

import pytest

from support.commands import parse_lines
from support.emulator import emulated, needs_emulator
from support.rewards import ROWS, RewardServer, echo_labels, settings
from support.tiny_tokenizers import EOS

pytest_plugins = ["support.fixtures"]

FUNCTION = {"python": "examples/reward_function.py:score"}


def scorer(has_score):
    def answer(body):
        known = has_score(body["label"], body["response"])
        return len(body["response"]) + body["label"] / 4 if known else None

    return answer


def train(commands, rows, has_score, **changes):
    with RewardServer(scorer(has_score)) as server:
        reward = {"url": server.url, "protocol": "slime", "max_failed": 1}
        config = settings(reward, steps=1, batch_size=len(rows), rl__kl_coef=0.1, **changes)
        return commands.train(rows, config)


def assert_same_update(run, expected):
    assert run.weight_bytes() == expected.weight_bytes()
    for key in ("train/loss", "train/grad_norm", "train/value_loss", "train/baseline"):
        assert run.metrics[0].get(key) == expected.metrics[0].get(key)


@pytest.mark.parametrize("algorithm", ["ppo", "reinforce_pp"])
def test_an_unscored_sample_is_as_if_it_had_not_been_drawn(commands, algorithm):
    run = train(commands, ROWS, lambda label, _: label < 4, algorithm=algorithm)
    without = train(commands, ROWS[:4], lambda *_: True, algorithm=algorithm)
    assert_same_update(run, without)
    assert run.series("train/reward") == without.series("train/reward")
    assert run.series("train/reward_failed") == [2]


@pytest.mark.parametrize("algorithm", ["grpo", "rloo"])
def test_a_group_is_made_of_its_scored_replies(commands, algorithm):
    three = train(
        commands, ROWS[:1], lambda *_: True, algorithm=algorithm, rl__samples_per_prompt=3
    )
    known = {sample["response"] for sample in three.samples}
    lone = []

    def has_score(label, response):
        lone.extend([response] * label)
        return response in known if label == 0 else len(lone) == 1

    run = train(commands, ROWS[:2], has_score, algorithm=algorithm, rl__samples_per_prompt=4)
    assert run.series("train/reward_failed") == [1 + 3] and run.series("train/left_out") == [5 / 8]
    assert_same_update(run, three)


def test_a_missing_remax_baseline_excludes_its_prompt(commands):
    whole = train(commands, ROWS[:4], lambda *_: True, algorithm="remax")
    drawn = whole.samples[3]["response"]
    run = train(commands, ROWS[:4], lambda n, text: n < 3 or text == drawn, algorithm="remax")
    assert run.samples[3]["reward"] is not None and run.samples[3]["baseline"] is None
    assert_same_update(run, train(commands, ROWS[:3], lambda *_: True, algorithm="remax"))


@pytest.mark.parametrize("algorithm", ["ppo", "remax"])
def test_a_step_without_any_score_changes_nothing(commands, algorithm):
    run = train(commands, ROWS, lambda *_: False, algorithm=algorithm)
    assert run.series("train/reward") == [None] and "train/loss" not in run.metrics[0]


def test_one_null_and_zero_average_a_half(commands):
    def answer(body):
        return {"rewards": [[1, None, 0][label] for label in body["labels"]]}

    with RewardServer(answer) as server:
        run = commands.train(ROWS[:3], settings({"url": server.url}, batch_size=3))
    assert run.series("train/reward") == [0.5] * 2 and run.series("train/reward_failed") == [1] * 2


def test_a_source_may_say_that_it_does_not_apply(commands):
    def answer(body):
        return {"rewards": [label if label % 2 else None for label in body["labels"]]}

    with RewardServer(answer) as server:
        sources = [{"rule": "length"}, {"url": server.url, "on_null": "skip"}]
        run = commands.train(ROWS, settings({"sources": sources}, steps=1))
    for s in run.samples:
        assert s["reward"] == len(s["response"]) + int(s["label"]) * (int(s["label"]) % 2)
    assert run.series("train/reward/openrlhf") == [3] and run.series("train/reward_failed") == [0]


def test_models_services_functions_and_rules_add_up_by_weight(commands, troupe, zoo):
    policy = {"model": zoo.language_model("gpt2")}
    models = {
        "by_ids": {"model": zoo.classifier("llama", pad_token_id=EOS)},
        "by_text": {"model": zoo.classifier("distilbert", labels=3), "label": "LABEL_1"},
    }
    weights = {"length": -0.25, "by_ids": 2, "openrlhf": 0.5, "score": 1, "by_text": 3}
    with RewardServer(echo_labels) as server:
        sources = [{"rule": "length"}, models["by_ids"] | {"name": "by_ids"}, {"url": server.url}]
        sources += [FUNCTION, models["by_text"] | {"name": "by_text"}]
        sources = [s | {"weight": w} for s, w in zip(sources, weights.values(), strict=True)]
        best = {"best": {"metric": "eval/reward/score/brief"}}
        changes = {"policy": policy, "steps": 1, "data__split": "50,50"}
        run = commands.train(ROWS * 2, settings({"sources": sources}, checkpoint=best, **changes))
        again = run.folder.with_name("again")
        repeated = troupe("run", run.folder / "config.yaml", f"output={again}")
        plan = json.loads(troupe("check", run.folder / "config.yaml", "--json").stdout)
    assert "not used" not in repeated.stderr
    assert (again / "model" / "model.safetensors").read_bytes() == run.weight_bytes()

    parameters = 0
    for name, reward in models.items():
        alone = commands.train(ROWS * 2, settings(reward, **changes))
        assert [s["rewards"][name] for s in run.samples] == [s["reward"] for s in alone.samples]
        own = json.loads(troupe("check", alone.folder / "config.yaml", "--json").stdout)
        parameters += sum(a["parameters"] for a in own["actors"] if a["role"] == "reward")
    assert [a["parameters"] for a in plan["actors"] if a["role"] == "reward"] == [parameters]

    for s in run.samples:
        assert s["rewards"]["length"] == len(s["response"])
        assert s["reward"] == pytest.approx(sum(w * s["rewards"][n] for n, w in weights.items()))
    last = parse_lines((run.folder / "metrics.jsonl").read_text())[-1]
    for scope in ("train", "eval"):
        total = sum(w * last[f"{scope}/reward/{name}"] for name, w in weights.items())
        assert last[f"{scope}/reward"] == pytest.approx(total, abs=1e-5)
    assert "eval/reward/score/brief" in last and (run.folder / "best").is_dir()


@needs_emulator
def test_two_models_share_an_emulated_gpu(commands, zoo):
    models = [zoo.classifier("llama", num_hidden_layers=1), zoo.classifier("bert")]
    sources = [{"model": model, "name": f"m{i}"} for i, model in enumerate(models)]

    def scores(device):
        reward = {"sources": sources, "device": device, "precision": "fp32"}
        config = settings(reward, steps=1, batch_size=2, device="cpu")
        run = commands.train(ROWS, config, emulated())
        return [score for sample in run.samples for score in sample["rewards"].values()]

    # Both are float32, with sums in other orders.
    assert scores("cuda") == pytest.approx(scores("cpu"), abs=1e-4)
