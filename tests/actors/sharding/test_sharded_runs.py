"""Whole runs with sharded actors, against PyTorch on the same samples."""

import json
from statistics import fmean

import pytest

from support.tiny_tokenizers import EOS
from support.torch_offline import Dpo, Sft
from support.torch_online import Ppo
from support.training_checks import (
    EXAMPLES,
    PAIRS,
    PROMPTS,
    adamw,
    assert_run_matches,
    dpo,
    layout,
    offline,
    ppo,
)
from support.watched_runs import read_rows

pytest_plugins = ["support.fixtures"]


EIGHT = layout("policy", data=2, tensor=2, pipeline=2)


def test_sft_on_data_tensor_and_pipeline(cli, zoo):
    """A batch of one row leaves a data rank with none."""
    changes = {**EIGHT, "batch_size": 1, "policy.parallel.zero": 1, "policy.recompute": True}
    settings = offline("sft", zoo.language_model("gpt2-inner"), changes)
    assert_run_matches(Sft(cli.train(EXAMPLES, settings)))


def test_dpo_with_context_ranks_and_a_sharded_reference(cli, zoo):
    changes = layout("policy", context=2, zero=2) | layout("reference", data=2, zero=3)
    run = cli.train(PAIRS, dpo(zoo.language_model("qwen3"), changes))
    assert_run_matches(Dpo(run))
    assert run.series("train/margin")[0] == 0


def test_ppo_on_data_tensor_and_pipeline(cli, zoo):
    changes = {**EIGHT, **layout("generator", tensor=2), "steps": 2, "batch_size": 3}
    run = cli.train(PROMPTS, ppo(zoo.language_model("qwen2"), changes))
    assert_run_matches(Ppo(run))
    assert run.series("train/logprob_gap") == [0, 0]


def test_a_checkpoint_continues_under_another_layout(cli, zoo, tmp_path):
    changes = {**adamw("policy", 1e-3, grad_clip=1.0), "output": tmp_path / "run"}
    settings = offline("sft", zoo.language_model("llama"), changes)
    cli.train(EXAMPLES, settings | layout("policy", tensor=2) | {"steps": 2})
    run = cli.train(EXAMPLES, settings | layout("policy", data=2, zero=3) | {"steps": 4})
    assert "checkpoint-2" in run.stderr
    run.folder = settings["output"]
    assert_run_matches(Sft(run))


@pytest.mark.unsanitized
def test_ppo_learns_with_five_layouts(troupe, zoo, tmp_path):
    """The tiny recipe, with a trace of a reward model so that the reward actor has one to shard."""
    sources = [
        {"name": "rule", "rule": "regex", "pattern": r"^( \w+){0,3} good$"},
        {"model": str(zoo.classifier("llama", pad_token_id=EOS)), "weight": 0.001},
    ]
    settings = {
        "reward": json.dumps({"sources": sources}),
        "output": tmp_path / "run",
        **layout("policy", data=2, zero=3),
        **layout("critic", pipeline=2),
        **layout("reference", context=2),
        **layout("reward", data=2),
        **layout("generator", tensor=2),
    }
    words = [f"{key}={value}" for key, value in settings.items()]
    troupe("run", "configs/ppo_tiny.yaml", "reward=null", "data.eval=null", "threads=1", *words)
    rows = read_rows(tmp_path / "run")
    assert rows[0]["train/reward/rule"] < 0.1
    assert fmean(row["train/reward/rule"] for row in rows[-5:]) > 0.9
    assert max(row["train/logprob_gap"] for row in rows) < 1e-4
