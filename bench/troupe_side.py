"""Troupe on a workload, with its defaults wherever the workload is silent."""

from dataclasses import dataclass
from pathlib import Path

import yaml

from bench.workloads import Inputs, Workload


@dataclass(frozen=True)
class Troupe:
    workload: Workload
    inputs: Inputs
    program: Path
    overrides: list[str]

    def config(self, output: Path, steps: int) -> dict[str, object]:
        workload, inputs = self.workload, self.inputs
        shared = {
            "algorithm": workload.algorithm,
            "output": str(output),
            "steps": steps,
            "batch_size": workload.batch_size,
            "device": "cpu",
            "precision": "fp32",
            "checkpoint": {"keep": 0},  # The peer saves none either.
            "data": {"train": str(inputs.prompts), "shuffle": False},
            "policy": {"model": inputs.model("policy"), "lr": workload.learning_rate},
            "reference": {"model": inputs.model("reference")},
        }
        online: dict[str, object] = {
            "reward": {"rule": "length"},
            "generator": {
                "min_new_tokens": workload.new_tokens,
                "max_new_tokens": workload.new_tokens,
                "temperature": 1.0,
            },
            "rl": {
                "passes": 1,
                "minibatch_size": "all",
                "kl_coef": workload.kl_coef,
                "samples_per_prompt": workload.samples_per_prompt,
            },
        }
        if "reward" in workload.models:
            online["reward"] = {"model": inputs.model("reward")}
        if "critic" in workload.models:
            online["critic"] = {"model": inputs.model("critic"), "lr": workload.learning_rate}
        return {**shared} if workload.pair_lengths else {**shared, **online}

    def command(self, output: Path, steps: int) -> list[str]:
        path = output.with_suffix(".yaml")
        path.write_text(yaml.safe_dump(self.config(output, steps)), encoding="utf-8")
        return [str(self.program), "run", str(path), *self.overrides]

    def environment(self) -> dict[str, str]:
        return {}
