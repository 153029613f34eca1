"""What must agree to the bit: generator and policy, and runs that differ only in placement."""

import os

import pytest
import torch
from safetensors.torch import load

from support.tiny_models import FAMILIES
from support.tiny_tokenizers import prompt_of
from support.training_checks import PAIRS, PROMPTS, adamw, dpo, ppo, remax

pytestmark = pytest.mark.unsanitized

pytest_plugins = ["support.fixtures"]

SHORT_AND_LONG = [{"prompt": prompt_of(length)} for length in (3, 200, 16, 63)]
SAMPLING = [
    {"generator.temperature": 0.6, "rl.samples_per_prompt": 3},
    {"generator.temperature": 1.5, "generator.top_p": 0.9, "policy.micro_batch_tokens": 64},
    {"generator.top_k": 10, "generator.min_new_tokens": 5, "generator.max_sequences": 2},
    {"generator.temperature": 0.8, "generator.micro_batch_tokens": 32, "generator.threads": 2},
]


def assert_no_gap(run):
    assert run.series("train/logprob_gap") == [0] * run.settings["steps"]
    assert run.series("train/kl")[0] == 0
    assert run.series("train/kl")[-1] != 0  # The weights did move.


@pytest.mark.parametrize("recompute", [False, True])
@pytest.mark.parametrize(("name", "sampling"), list(zip(FAMILIES, SAMPLING, strict=True)))
def test_ppo_gap_is_zero(cli, zoo, name, sampling, recompute):
    changes = {**sampling, "generator.max_new_tokens": 20, "rl.recompute_logprobs": recompute}
    run = cli.train(SHORT_AND_LONG, ppo(zoo.language_model(name), changes))
    assert_no_gap(run)
    assert run.series("train/clip_fraction") == [0, 0, 0]


@pytest.mark.parametrize("sampling", SAMPLING[:2])
def test_remax_gap_is_zero(cli, zoo, sampling):
    assert_no_gap(cli.train(SHORT_AND_LONG, remax(zoo.language_model("gpt2"), sampling)))


def test_gap_stays_zero_under_a_shared_prefix_and_large_updates(cli, zoo):
    rows = [{"prompt": prompt_of(40) + ending} for ending in (" one", " two", " three")]
    changes = {**adamw("policy", 0.01), "steps": 20, "rl.passes": 2, "rl.minibatch_size": 2}
    assert_no_gap(cli.train(rows, ppo(zoo.language_model("llama"), changes)))


def train(cli, zoo, algorithm, changes=(), env=None):
    settings = {**adamw("policy", 1e-3, grad_clip=1.0), "data.shuffle": True, "batch_size": 8}
    if algorithm is ppo:
        settings |= {"rl.passes": 2, "rl.minibatch_size": 3, "rl.whiten": True}
    # Wide enough that the kernels split the work between threads.
    model = zoo.language_model("qwen3", hidden_size=136, intermediate_size=264)
    rows = PAIRS if algorithm is dpo else PROMPTS + SHORT_AND_LONG
    return cli.train(rows, algorithm(model, {**settings, "steps": 2, **dict(changes)}), env)


@pytest.mark.parametrize("algorithm", [ppo, remax, dpo])
def test_the_seed_alone_decides_the_weights(cli, zoo, algorithm):
    first = train(cli, zoo, algorithm)
    for changes in ({}, {"threads": 2}, {"policy.recompute": True, "critic.recompute": True}):
        again = train(cli, zoo, algorithm, changes)
        for name in ["model", "critic"] if algorithm is ppo else ["model"]:
            assert again.weight_bytes(name) == first.weight_bytes(name), changes
    assert train(cli, zoo, algorithm, {"seed": 1}).weight_bytes() != first.weight_bytes()


@pytest.mark.parametrize("passes", [1, 2])
def test_one_critic_pass_for_values_and_update_changes_no_bit(cli, zoo, passes):
    """Trainers that have all cores take turns, and only then are the two passes one."""
    changes = {"rl.passes": passes, "rl.minibatch_size": "all", "rl.value_clip": 0.01}
    changes |= {"rl.gamma": 0.9, "critic.micro_batch_tokens": 64, "steps": 3}
    apart, fused = (train(cli, zoo, ppo, changes | {"threads": n}) for n in (1, "auto"))
    for name in ("model", "critic"):
        assert fused.weight_bytes(name) == apart.weight_bytes(name)
    assert fused.series("train/value_loss") == apart.series("train/value_loss")

    def work(run):
        return sum(row["perf/flops_per_second"] * row["time/step"] for row in run.metrics)

    assert work(fused) < 0.97 * work(apart) or len(os.sched_getaffinity(0)) == 1


@pytest.mark.parametrize("name", ["gpt2", "qwen3"])
def test_portable_kernels_train_to_the_same_bits(cli, zoo, name):
    settings = ppo(zoo.language_model(name), {**adamw("policy", 1e-3), "rl.entropy_coef": 0.1})
    portable = cli.train(PROMPTS, settings, env={"TROUPE_KERNELS": "portable"})
    assert portable.weight_bytes() == cli.train(PROMPTS, settings).weight_bytes()


def test_evaluation_leaves_training_alone(cli, zoo):
    settings = ppo(zoo.language_model("gpt2"))
    plain = cli.train(PROMPTS, settings)
    evaluation = {"data.eval": plain.settings["data.train"], "eval.every": 1}
    assert cli.train(PROMPTS, settings | evaluation).weight_bytes() == plain.weight_bytes()


@pytest.mark.parametrize(("algorithm", "rows"), [(ppo, PROMPTS), (remax, PROMPTS), (dpo, PAIRS)])
def test_micro_batch_size_changes_rounding_only(cli, zoo, algorithm, rows):
    settings = algorithm(zoo.language_model("gpt2"), {"steps": 1})
    small, large = (
        cli.train(rows, settings | {"policy.micro_batch_tokens": tokens}) for tokens in (16, 4096)
    )
    # The same terms in another order: a few ulps of weights near 1. The update is about 1e-2.
    assert small.series("train/loss") == pytest.approx(large.series("train/loss"), rel=1e-6)
    weights = load(small.weight_bytes()), load(large.weight_bytes())
    torch.testing.assert_close(*weights, rtol=0, atol=3e-7)
