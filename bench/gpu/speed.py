"""Workload G. Troupe runs first and then the peer, each with the card to itself."""

import importlib.util
import json
import statistics
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from bench.gpu.context import Context, Settings, parse_lines, require, write_lines
from bench.gpu.shapes import WorkloadG, prompts, write_model
from bench.measure import BenchmarkError, Row
from bench.workloads import Inputs

PEER_PACKAGES = {"TRL": "trl", "vLLM": "vllm"}


def medians(rows: list[Row]) -> dict[str, float]:
    phases = [key for key in rows[0] if key.startswith("time/")]
    return {key: statistics.median(row[key] for row in rows[1:]) for key in phases}


class Timer:
    def __init__(self, context: Context, workload: WorkloadG) -> None:
        self.context, self.workload = context, workload

    @cached_property
    def inputs(self) -> Inputs:
        inputs, workload = Inputs(self.context.folder()), self.workload
        write_model(Path(inputs.model("policy")), workload.shape)
        write_model(Path(inputs.model("reward")), workload.shape, labels=1)
        lengths = [workload.prompt_tokens] * workload.sequences
        write_lines(inputs.prompts, prompts(workload.shape, lengths))
        return inputs

    def settings(self, algorithm: str, rows: int, prompt: int, reply: int) -> Settings:
        return {
            "algorithm": algorithm,
            "steps": self.context.args.steps,
            "batch_size": rows,
            "precision": self.context.precision("bf16"),
            "data.train": self.inputs.prompts,
            "policy": {"model": self.inputs.model("policy"), "init": "random"},
            "reward": {"rule": "length"},
            "generator.min_new_tokens": reply,
            "generator.max_new_tokens": reply,
            "generator.max_sequences": self.workload.sequences,
            # Room for every sequence at once, with ReMax's greedy ones and partly filled pages.
            "generator.cache_tokens": rows * (1 + (algorithm == "remax")) * (prompt + reply + 64),
        }

    def ppo_settings(self) -> Settings:
        w = self.workload
        reward = {"model": self.inputs.model("reward"), "init": "random"}
        return self.settings("ppo", w.sequences, w.prompt_tokens, w.new_tokens) | {"reward": reward}

    def troupe(self, name: str, settings: Settings) -> None:
        context, group, name = self.context, self.workload.name, f"{name}, Troupe"
        if context.args.only == "peer":
            return
        with context.recording_failure(group, name):
            # `sampling` and `ppo` read one run.
            rows = context.once(
                repr(settings), lambda: context.steps_of(settings, *context.args.set)
            )
            full = all(row["train/length"] == settings["generator.max_new_tokens"] for row in rows)
            require(full, "a reply ended early")
            require(all(row["train/loss"] is not None for row in rows), "a loss is not finite")
            figures = medians(rows) | {"gap": max(row["train/logprob_gap"] for row in rows)}
            context.record(group, name, "pass", " ".join(context.args.set), **figures)

    def peer(self, name: str, peer: str) -> None:
        """A peer may try several settings. The fastest counts, even if a later one fails."""
        context, args, group = self.context, self.context.args, self.workload.name
        job, name = f"{name} {peer}", f"{name}, {peer}"
        if args.only == "troupe":
            return
        if peer in PEER_PACKAGES and not importlib.util.find_spec(PEER_PACKAGES[peer]):
            context.record(group, name, "not installed", "")
            return
        found, problem = write_lines(context.folder() / "found.jsonl", []), ""
        fields = {"workload": group, "inputs": str(self.inputs.folder), "found": str(found)}
        fields |= {"device": context.torch_device, "steps": args.steps, "eager": args.eager}
        with context.recording_failure(group, name):
            try:
                context.python("peers", job, json.dumps(fields))
            except BenchmarkError as error:
                if not found.stat().st_size:
                    raise
                problem = f"; a further setting failed: {error}"
            context.results.log(found.read_text(encoding="utf-8"))
            best = min(parse_lines(found.read_text(encoding="utf-8")), key=lambda r: r["seconds"])
            context.record(group, name, "pass", best.pop("setting") + problem, **best)

    def training(self) -> None:
        """After a prompt of one token, ReMax's update is the work of a language-model step."""
        w = self.workload
        settings = self.settings("remax", w.training_rows, 1, w.training_length - 1)
        rows = prompts(w.shape, [1] * w.training_rows)
        settings["data.train"] = write_lines(self.context.folder() / "starts.jsonl", rows)
        self.troupe("training", settings)
        self.peer("training", "transformers")

    def sampling(self) -> None:
        w = self.workload
        self.troupe("sampling", self.ppo_settings())
        self.troupe("prompts", self.settings("ppo", w.sequences, w.prompt_tokens, 1))
        self.peer("sampling", "transformers")
        self.peer("sampling", "vLLM")

    def ppo(self) -> None:
        self.troupe("ppo", self.ppo_settings())
        self.peer("ppo", "TRL")


PARTS: dict[str, Callable[[Timer], None]] = {
    "training": Timer.training,
    "sampling": Timer.sampling,
    "ppo": Timer.ppo,
}
