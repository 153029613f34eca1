"""Whole commands with `precision: bf16` on the CPU."""

import pytest

from support.precision_checks import check_dpo, check_ppo, check_scores
from support.tiny_models import ENCODERS, FAMILIES
from support.training_checks import PROMPTS, adamw, ppo

pytest_plugins = ["support.fixtures"]

BF16 = {"device": "cpu", "precision": "bf16"}


@pytest.mark.parametrize("name", ["qwen3", "gpt2-inner"])
def test_ppo_follows_pytorch_with_no_gap(cli, zoo, name):
    check_ppo(cli, zoo, name, BF16)


def test_dpo_follows_fp32(cli, zoo):
    check_dpo(cli, zoo, "qwen2", BF16)


@pytest.mark.parametrize("name", [*FAMILIES, *ENCODERS])
def test_scores_are_as_close_as_those_of_transformers(cli, zoo, name):
    check_scores(cli, zoo, name, [BF16])


@pytest.mark.parametrize("changes", [{}, {"policy.lora.rank": 3, "critic.lora.rank": 3}])
def test_instructions_and_threads_change_no_bit(cli, zoo, changes):
    settings = ppo(zoo.language_model("qwen3"), adamw("policy", 1e-3) | BF16 | changes)
    portable = cli.train(PROMPTS, settings | {"threads": 1}, env={"TROUPE_KERNELS": "portable"})
    assert portable.series("train/logprob_gap") == [0, 0, 0]
    assert portable.weight_bytes() == cli.train(PROMPTS, settings).weight_bytes()


def test_the_reference_kernels_refuse_it(troupe):
    words = ["generate", "configs/tiny_model", "--prompt=the", "device=cpu", "precision=bf16"]
    errors = troupe(*words, env={"TROUPE_KERNELS": "reference"}, status=2).stderr
    assert "the reference kernels have no bf16" in errors
