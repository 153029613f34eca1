"""On the CPU, frozen weights that are stored as bf16 stay so, and no bit of a result changes."""

import json
import shutil

import pytest
import torch

from support.tiny_models import FAMILIES, editing_tensors
from support.training_checks import PAIRS, PROMPTS, adamw, dpo, ppo

pytestmark = pytest.mark.unsanitized

pytest_plugins = ["support.fixtures"]

# Deep enough for two blocks of a sum, and wide enough for whole and partial tiles.
WIDE = {"hidden_size": 72, "intermediate_size": 530}


@pytest.fixture
def twins(tmp_path):
    """Copies of a model with the same values, stored as bf16 and as fp32."""

    def make(model, but=None):
        folders = []
        for dtype in (torch.bfloat16, torch.float32):
            folders.append(shutil.copytree(model, tmp_path / f"{model.name}-{dtype}"))
            with editing_tensors(folders[-1]) as tensors:
                for name in tensors.keys() - {but}:
                    tensors[name] = tensors[name].bfloat16().to(dtype)
        return folders

    return make


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("kernels", [{}, {"TROUPE_KERNELS": "portable"}])
def test_generating_and_scoring(cli, zoo, twins, name, kernels):
    models = twins(zoo.language_model(name, **({"n_inner": 530} if name == "gpt2" else WIDE)))
    rows = [{"ids": list(range(1, length))} for length in (3, 9, 140)]
    narrow, wide = (cli.score(model, rows, kernels, threads=2) for model in models)
    assert narrow == wide
    prompts = [row["prompt"] for row in PROMPTS]
    narrow, wide = (cli.generate(model, prompts, kernels, max_new_tokens=5) for model in models)
    assert narrow == wide


@pytest.mark.parametrize("reward", ["bert", "gpt2"])
@pytest.mark.parametrize("lora", [{}, {"policy.lora.rank": 2, "critic.lora.rank": 3}])
def test_ppo(cli, zoo, twins, reward, lora):
    policies = twins(zoo.language_model("qwen2", **WIDE))
    narrow, wide = (
        cli.train(PROMPTS, ppo(policy, {"reward.model": judge, **adamw("policy", 1e-2), **lora}))
        for policy, judge in zip(policies, twins(zoo.classifier(reward)), strict=True)
    )
    assert narrow.series("train/logprob_gap") == [0, 0, 0]
    assert narrow.series("train/kl")[-1] != 0
    assert narrow.samples == wide.samples
    for name in ("model", "critic"):
        assert narrow.weight_bytes(name) == wide.weight_bytes(name)


@pytest.mark.parametrize("layout", [{"tensor": 2}, {"data": 2, "zero": 1}, {"data": 2, "zero": 3}])
def test_a_sharded_base(cli, zoo, twins, layout):
    changes = {"policy.lora.rank": 2, "policy.parallel": layout}
    narrow, wide = (cli.train(PAIRS, dpo(m, changes)) for m in twins(zoo.language_model("llama")))
    assert narrow.weight_bytes() == wide.weight_bytes()


@pytest.mark.parametrize(("but", "share"), [(None, 0.5), ("model.norm.weight", 1)])
def test_the_plan_halves_them_unless_a_tensor_is_wider(troupe, zoo, twins, but, share):
    def reference_bytes(model):
        settings = [f"policy.model={model}", "policy.init=pretrained", "--json"]
        actors = json.loads(troupe("check", "configs/ppo_tiny.yaml", *settings).stdout)["actors"]
        return next(actor["state_bytes"] for actor in actors if actor["role"] == "reference")

    narrow, wide = map(reference_bytes, twins(zoo.language_model("llama"), but))
    assert narrow == share * wide
