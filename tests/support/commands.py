"""The program's commands, from Python values to Python values."""

import itertools
import json
from dataclasses import dataclass
from pathlib import Path


def parse_lines(text):
    return [json.loads(line) for line in text.split("\n") if line]


def _nested(settings):
    tree = {}
    for key, value in settings.items():
        *sections, name = key.split(".")
        node = tree
        for section in sections:
            node = node.setdefault(section, {})
        node[name] = value
    return tree


@dataclass
class Run:
    """A finished training run."""

    folder: Path
    settings: dict
    rows: list
    stderr: str

    @property
    def metrics(self):
        return [row for row in self._lines("metrics.jsonl") if row["step"] > 0]

    @property
    def evaluations(self):
        return [row for row in self._lines("metrics.jsonl") if "time/eval" in row]

    @property
    def answers(self):
        return self._lines("eval_samples.jsonl")

    @property
    def samples(self):
        return self._lines("samples.jsonl")

    def series(self, key):
        return [row[key] for row in self.metrics]

    def weight_bytes(self, name="model"):
        return (self.folder / name / "model.safetensors").read_bytes()

    def _lines(self, name):
        return parse_lines((self.folder / name).read_text(encoding="utf-8"))


class Commands:
    def __init__(self, troupe, scratch):
        self._troupe = troupe
        self._paths = (scratch / f"call{i}" for i in itertools.count())

    def score(self, model, rows, env=None, **keys):
        return self._rows("score", model, rows, env, keys)

    def generate(self, model, prompts, env=None, **keys):
        return self._rows("generate", model, [{"prompt": p} for p in prompts], env, keys)

    def error(self, command, model, *overrides, row=None, status=2):
        """The message with which `score` or `generate` gives up."""
        row = row or ({"ids": [5, 6]} if command == "score" else {"prompt": "a"})
        rows = self.file([row])
        result = self._troupe(command, model, "--input", rows, *overrides, status=status)
        assert result.stdout == ""
        return result.stderr

    def train(self, rows, settings, env=None, status=0):
        """Trains on the rows in order, keeping every sample. `settings` has dotted keys."""
        folder = next(self._paths)
        online = settings["algorithm"] in ("ppo", "remax", "grpo", "rloo", "reinforce_pp")
        settings = {
            "output": folder,
            "threads": 1,
            "data.train": self.file(rows),
            "data.shuffle": False,
            **({"logging.samples": "all"} if online else {}),
            **settings,
        }
        config = folder.with_suffix(".json")
        config.write_text(json.dumps(_nested(settings), default=str, indent=1))
        result = self._troupe("run", config, env=env, status=status)
        return Run(folder, settings, rows, result.stderr)

    def _rows(self, command, model, rows, env, keys):
        overrides = [f"{key}={json.dumps(value)}" for key, value in {"threads": 1, **keys}.items()]
        result = self._troupe(command, model, "--input", self.file(rows), *overrides, env=env)
        printed = parse_lines(result.stdout)
        assert len(printed) == len(rows)
        return printed

    def file(self, rows):
        path = next(self._paths).with_suffix(".jsonl")
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        return path
