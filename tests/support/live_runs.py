"""Tiny runs that tests disturb, and what must come out the same all the same."""

import json
import os
import subprocess
from pathlib import Path

import psutil

from support.watched_runs import read_rows, wait_until

ROOT = Path(__file__).resolve().parents[2]
TINY = ["configs/ppo_tiny.yaml", "steps=5", "batch_size=6", "threads=1", "policy.ema=0.5"]
TINY += ["eval.every=2", "eval.max_rows=3", "checkpoint.every=2"]
PPO = [*TINY, "reward.rule=length", "reward.pattern=null", "critic.save=true", "rl.kl_target=0.1"]
PPO += ["rl.kl_horizon=30", "rl.minibatch_size=3", "checkpoint.best.metric=eval/reward"]


def dpo(folder):
    pairs = folder / "pairs.jsonl"
    words = ["cat", "dog", "bird", "fish", "film", "song", "good"]
    rows = [{"prompt": f"the {w}", "chosen": " was good", "rejected": f" {w} ran"} for w in words]
    pairs.write_text("".join(json.dumps(row) + "\n" for row in rows))
    sources = [f"data.train={pairs}", f"data.eval={pairs}"]
    return [*TINY, "algorithm=dpo", *sources, "checkpoint.best.metric=eval/loss"]


def outcome(folder):
    """All of a run's results that do not depend on the clock."""
    found = {p.parent.name: p.read_bytes() for p in folder.glob("*/model.safetensors")}
    found["metrics"] = [
        {key: value for key, value in row.items() if not key.startswith(("time/", "perf/"))}
        for row in read_rows(folder)
    ]
    return found | {p.name: p.read_text() for p in folder.glob("*samples.jsonl")}


class LiveRun:
    def __init__(self, program, output, settings, env=None):
        self.program, self.output = program, output
        self._errors = output.with_name(output.name + ".stderr")
        with self._errors.open("w") as errors:
            self.process = subprocess.Popen(
                [program, "run", *settings, f"output={output}"],
                cwd=ROOT,
                env={**os.environ, **(env or {})},
                stderr=errors,
                start_new_session=True,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    @property
    def errors(self):
        return self._errors.read_text()

    def command(self, name, *arguments):
        command = [self.program, name, self.output, *arguments]
        return subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)

    def await_status(self, condition):
        """Returns the first status of the live run that meets the condition."""
        seen = []

        def is_met():
            assert self.process.poll() is None, self.errors
            seen[:] = [json.loads(self.command("status", "--json").stdout or "{}")]
            return seen[0].get("actors") and condition(seen[0])

        wait_until(is_met)
        return seen[0]

    def finish(self, status=0):
        assert self.process.wait(timeout=300) == status, self.errors
        return self.errors


def actors_of(status, role):
    return [actor for actor in status["actors"] if actor["role"] == role]


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
