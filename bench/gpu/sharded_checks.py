"""Actors of two ranks against one rank: on two cards, or on one where there is no second."""

import json
import os
import random
import subprocess
from dataclasses import dataclass
from functools import partial

from bench.gpu.context import Check, Context, Settings, require, write_lines
from bench.gpu.shapes import Shape, prompts, write_model
from bench.measure import Row, read_steps

# Neither the vocabulary nor the MLP's width divides, and the head is tied.
MODEL = Shape("qwen3", 256, 4, 4, 2, 601, 1003)
TINY_MODEL = Shape("qwen3", 32, 4, 2, 2, 41, 61)
LAYOUTS: dict[str, Settings] = {
    "data": {"policy.parallel": {"data": 2}},
    "zero 1": {"policy.parallel": {"data": 2, "zero": 1}},
    "zero 2": {"policy.parallel": {"data": 2, "zero": 2}},
    "zero 3": {"policy.parallel": {"data": 2, "zero": 3}, "policy.recompute": True},
    "zero 1, offload": {"policy.parallel": {"data": 2, "zero": 1}, "policy.offload": "optimizer"},
    "tensor": {"policy.parallel": {"tensor": 2}},
    "pipeline": {"policy.parallel": {"pipeline": 2}},
    "virtual stages": {"policy.parallel": {"pipeline": 2, "virtual_stages": 2}},
    "context": {"policy.parallel": {"context": 2}},
}
PPO_LAYOUTS: Settings = {
    "policy.parallel": {"tensor": 2},
    "generator.parallel": {"tensor": 2},
    "critic.parallel": {"data": 2, "zero": 3},
    "reference.parallel": {"pipeline": 2},
}
# Relative, of means over many tokens. In bf16 it is four roundings; a rank's lost share of a
# gradient would move the norm by tens of per cent.
MARGINS = {"fp32": 1e-4, "bf16": 4 * 2.0**-8}


@dataclass(frozen=True)
class Run:
    steps: list[Row]
    weights: bytes


def visible_gpus(context: Context) -> list[str]:
    if not context.on_gpu:
        return ["0"]
    if named := os.environ.get("CUDA_VISIBLE_DEVICES"):
        return named.split(",")
    query = ["nvidia-smi", "--query-gpu=index", "--format=csv,noheader"]
    return subprocess.check_output(query, text=True).split()


class ShardedChecks:
    def __init__(self, context: Context) -> None:
        self.context = context
        gpus = visible_gpus(context)[:2]
        self.environment = {"CUDA_VISIBLE_DEVICES": ",".join(gpus)}
        self.place = "MPI" if context.device == "cpu" else "two cards"
        if context.device != "cpu" and len(gpus) == 1:
            self.environment["TROUPE_RANKS_SHARE_GPU"] = "1"
            self.place = "one card"
        shape = TINY_MODEL if context.tiny else MODEL
        self.model = write_model(context.folder(), shape)
        lengths = random.Random(0).choices(range(1, 9 if context.tiny else 150), k=48)
        texts = [row["prompt"] for row in prompts(shape, lengths)]
        rows = [{"prompt": text, "response": f" {texts[i - 1]}"} for i, text in enumerate(texts)]
        self.rows = write_lines(context.folder() / "rows.jsonl", rows)

    def sft(self, precision: str) -> Settings:
        """An odd batch in several passes. Under SGD a wrongly scaled gradient shows in the loss."""
        return {
            "algorithm": "sft",
            "steps": 2 if self.context.tiny else 4,
            "batch_size": 3 if self.context.tiny else 11,
            "precision": self.context.precision(precision),
            "data.train": self.rows,
            "data.max_length": 24 if self.context.tiny else 384,
            "policy.model": self.model,
            "policy.init": "random",
            "policy.lr": 0.1,
            "policy.optimizer": {"name": "sgd"},
            "policy.micro_batch_tokens": 24 if self.context.tiny else 384,
        }

    def ppo(self, precision: str) -> Settings:
        return self.sft(precision) | {
            "algorithm": "ppo",
            "policy.lr": 1e-4,
            "policy.optimizer": {"name": "adamw"},
            "generator.max_new_tokens": 3 if self.context.tiny else 40,
            "reward": {"rule": "length"},
        }

    def train(self, settings: Settings) -> Run:
        config = self.context.config({"threads": 1, **settings})
        self.context.call(self.context.program, "run", config, environment=self.environment)
        folder = config.with_name("run")
        run = Run(read_steps(folder), (folder / "model/model.safetensors").read_bytes())
        self.context.results.log("\n".join(map(json.dumps, run.steps)))
        require(len(run.steps) == settings["steps"], f"only {len(run.steps)} steps")
        return run

    def shared(self, settings: Settings) -> Run:
        run: Run = self.context.once(repr(settings), partial(self.train, settings))
        return run

    def follows_one_rank(self, settings: Settings, layout: Settings, keys: list[str]) -> str:
        sharded, alone = self.shared(settings | layout), self.shared(settings)
        worst, key = max(
            (abs(got[key] - wanted[key]) / abs(wanted[key]), key)
            for got, wanted in zip(sharded.steps, alone.steps, strict=True)
            for key in [f"train/{key}" for key in keys]
        )
        message = f"{self.place}; largest relative difference {worst:.1e}, in {key}"
        return require(worst < MARGINS[str(settings["precision"])], message)

    def no_gap(self, settings: Settings) -> str:
        gaps = [row["train/logprob_gap"] for row in self.shared(settings).steps]
        return require(all(gap == 0 for gap in gaps), f"{self.place}; at most {max(gaps):.2g}")

    def repeats(self, settings: Settings) -> str:
        same = self.train(settings).weights == self.shared(settings).weights
        return require(same, f"{self.place}; {'the same' if same else 'other'} bytes")


def checks(context: Context) -> list[Check]:
    run = ShardedChecks(context)
    follows, ppo = run.follows_one_rank, run.ppo("bf16") | PPO_LAYOUTS
    ppo_keys = ["reward", "entropy", "grad_norm", "value_loss", "value_grad_norm"]
    return [
        *(
            Check(f"SFT {bits}: {name}", partial(follows, run.sft(bits), s, ["loss", "grad_norm"]))
            for bits in MARGINS
            for name, s in LAYOUTS.items()
        ),
        Check("PPO fp32: four layouts", partial(follows, run.ppo("fp32"), PPO_LAYOUTS, ppo_keys)),
        Check("PPO bf16: no gap", partial(run.no_gap, ppo)),
        Check("PPO bf16: one seed repeats", partial(run.repeats, ppo)),
    ]
