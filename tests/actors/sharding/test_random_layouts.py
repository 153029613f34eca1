"""Seeded recipes under seeded layouts, which change at a checkpoint, against one rank each.

TROUPE_LAYOUT_SEEDS=FIRST:END tries others."""

import json
import os
import random

import pytest
import torch
from safetensors.torch import load_file

from support.emulator import emulated, needs_emulator
from support.live_runs import ROOT, outcome
from support.training_checks import adamw

pytestmark = pytest.mark.unsanitized

SEEDS = range(*map(int, os.environ.get("TROUPE_LAYOUT_SEEDS", "0:6").split(":")))
TINY_MODEL = ROOT / "configs" / "tiny_model"
WORDS = ["the", "cat", "dog", "bird", "film", "song", "good", "was", "ran"]
ROLES = {
    "ppo": ["policy", "critic", "reference", "generator"],
    "dpo": ["policy", "reference"],
    "grpo": ["policy", "reference", "generator"],
    "sft": ["policy"],
    "remax": ["policy", "reference", "generator"],
    "reward_model": ["policy"],
}
LAYOUTS = [
    *({"data": data, "zero": zero} for data in (2, 3) for zero in range(4)),
    {},
    {"tensor": 2},
    {"tensor": 2, "data": 2, "zero": 3},
    {"tensor": 2, "context": 2},
    {"tensor": 2, "pipeline": 2},
    {"context": 2, "zero": 2},
    {"pipeline": 3},
    {"pipeline": 2, "virtual_stages": 2},
    {"pipeline": 2, "data": 2, "zero": 1},
]


def write_model(folder, rng):
    family = rng.choice(["llama", "qwen2", "qwen3"])
    config = json.loads((TINY_MODEL / "config.json").read_text())
    del config["architectures"]
    config |= {"model_type": family, "num_hidden_layers": 4, "num_key_value_heads": 4}
    config |= {"head_dim": 8, "intermediate_size": 41, "tie_word_embeddings": rng.random() < 0.5}
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    for file in TINY_MODEL.glob("tokenizer*"):
        (folder / file.name).write_bytes(file.read_bytes())
    return folder


def write_rows(path, rng, fields):
    def phrase():
        return "".join(f" {word}" for word in rng.choices(WORDS, k=rng.randint(1, 9)))

    path.write_text("".join(json.dumps({f: phrase() for f in fields}) + "\n" for _ in range(23)))
    return path


def trainer_settings(role, rng):
    settings = adamw(role, 1e-3, grad_clip=rng.choice([0, 0.5]), recompute=rng.random() < 0.5)
    settings[f"{role}.micro_batch_tokens"] = rng.choice(["auto", 24])
    return settings | ({f"{role}.lora.rank": 3} if rng.random() < 0.4 else {})


def recipe(folder, rng, algorithm):
    roles = ROLES[algorithm]
    fields = {"sft": ["completion"]}.get(algorithm, ["chosen", "rejected"])
    rows = write_rows(
        folder / "rows.jsonl", rng, ["prompt", *([] if "generator" in roles else fields)]
    )
    settings = {
        "algorithm": algorithm,
        "batch_size": rng.randint(2, 5),
        "threads": 1,
        "data.train": rows,
        "data.eval": rows,
        "eval.every": 1,
        "eval.max_rows": rng.randint(1, 4),
        "policy.model": write_model(folder / "start", rng),
        "policy.init": "random",
        "policy.ema": rng.choice([0, 0.5]),
        **trainer_settings("policy", rng),
    }
    if "critic" in roles:
        settings |= {**trainer_settings("critic", rng), "critic.save": True, "rl.passes": 2}
        if rng.random() < 0.5:
            settings["data.lm"] = write_rows(folder / "lm.jsonl", rng, ["text"])
    if "generator" in roles:
        settings |= {"generator.max_new_tokens": 5, "reward.rule": "length"}
        settings["rl.max_staleness"] = rng.randint(0, 1)
    return settings


def layouts(rng, roles):
    def suits(role, layout):
        if role == "generator":
            return layout.keys() <= {"tensor"}
        return role != "reference" or layout.get("zero", 0) in (0, 3)

    chosen = {role: rng.choice([x for x in LAYOUTS if suits(role, x)]) for role in roles}
    return {f"{role}.parallel.{k}": n for role, sizes in chosen.items() for k, n in sizes.items()}


def train_both(troupe, folder, rng, settings, env=None):
    (folder / "run.yaml").write_text(json.dumps(settings, default=str))
    for steps in (2, 3):
        for name, keys in [("alone", {}), ("sharded", layouts(rng, ROLES[settings["algorithm"]]))]:
            keys |= {"steps": steps, "output": folder / name}
            troupe("run", folder / "run.yaml", *(f"{k}={v}" for k, v in keys.items()), env=env)


def comparable(row):
    """A pair's margin starts as rounding noise, and a step that fp16 skips has no norm."""
    return {key: value for key, value in row.items() if "accuracy" not in key and value is not None}


def assert_same_metrics(folder, margin):
    wanted, found = (outcome(folder / name)["metrics"] for name in ("alone", "sharded"))
    for row, wanted_row in zip(found, wanted, strict=True):
        assert comparable(row) == pytest.approx(comparable(wanted_row), rel=margin, abs=margin)


def saved_pairs(folder):
    files = [p.relative_to(folder / "alone") for p in folder.glob("alone/*/*.safetensors")]
    assert files
    return [[load_file(folder / name / file) for name in ("sharded", "alone")] for file in files]


@pytest.mark.parametrize("seed", SEEDS)
def test_layouts_change_only_the_rounding(troupe, tmp_path, seed):
    rng = random.Random(seed)
    train_both(troupe, tmp_path, rng, recipe(tmp_path, rng, list(ROLES)[seed % len(ROLES)]))
    assert_same_metrics(tmp_path, 1e-4)
    for found, wanted in saved_pairs(tmp_path):
        torch.testing.assert_close(found, wanted, rtol=0, atol=2e-6)  # An update is 1e-3.


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_emulator)])
@pytest.mark.parametrize("seed", SEEDS[::3])
def test_so_too_in_16_bits(troupe, tmp_path, seed, device):
    rng, on_gpus = random.Random(seed), device == "cuda"
    precision = rng.choice(["bf16", "fp16" if on_gpus else "bf16"])
    settings = recipe(tmp_path, rng, rng.choice(["sft", "reward_model"]))
    settings |= {"precision": precision, "eval.every": 0, "batch_size": 2}
    settings["policy.offload"] = rng.choice(["none", "optimizer"])
    train_both(troupe, tmp_path, rng, settings, emulated(gpus=4) if on_gpus else None)
    assert_same_metrics(tmp_path, 8 * {"bf16": 2.0**-8, "fp16": 2.0**-11}[precision])
    last = "checkpoint-3/policy/optimizer/exp_avg.safetensors"
    found, wanted = (load_file(tmp_path / name / last) for name in ("sharded", "alone"))
    off = sum((found[name] - mean).square().sum() for name, mean in wanted.items())
    assert off <= 0.05**2 * sum(mean.square().sum() for mean in wanted.values())
