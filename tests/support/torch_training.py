"""What it takes to repeat a run in PyTorch, on the run's own samples.

Settings come from the test, never from the program's defaults. Everything is float64.
"""

import itertools
import math
from collections import defaultdict
from statistics import fmean

import torch

from support.tiny_tokenizers import load_tokenizer
from support.torch_models import load_language_model


def section(settings, prefix):
    return {k.removeprefix(prefix): v for k, v in settings.items() if k.startswith(prefix)}


def schedule_factor(role, step, steps):
    warmup = role.get("schedule.warmup", 0)
    warmup = math.ceil(warmup * steps) if warmup < 1 else warmup
    if step <= warmup:
        return step / warmup
    progress = (step - 1 - warmup) / (steps - warmup)
    shapes = {
        "constant": 1,
        "linear": 1 - progress,
        "cosine": (1 + math.cos(math.pi * progress)) / 2,
    }
    floor = role.get("schedule.min_ratio", 0)
    return floor + (1 - floor) * shapes[role.get("schedule.name", "constant")]


class Trainer:
    """A model with its optimizer."""

    def __init__(self, model, role, steps):
        self.model, self.role, self.steps = model, role, steps
        self.start = {name: weight.detach().clone() for name, weight in model.named_parameters()}
        decay = role.get("optimizer.weight_decay", 0)
        groups = [
            {"params": [w for w in model.parameters() if w.ndim > 1], "weight_decay": decay},
            {"params": [w for w in model.parameters() if w.ndim == 1], "weight_decay": 0},
        ]
        if role["optimizer.name"] == "sgd":
            self.optimizer = torch.optim.SGD(groups)
        else:
            betas, eps = tuple(role["optimizer.betas"]), role["optimizer.eps"]
            self.optimizer = torch.optim.AdamW(groups, betas=betas, eps=eps)

    def rate(self, step):
        return self.role["lr"] * schedule_factor(self.role, step, self.steps)

    def update(self, loss, step):
        """Returns the gradient's norm before clipping."""
        self.optimizer.zero_grad()
        loss.backward()
        limit = self.role["grad_clip"] or math.inf
        norm = torch.nn.utils.clip_grad_norm_(self.model.parameters(), limit)
        for group in self.optimizer.param_groups:
            group["lr"] = self.rate(step)
        self.optimizer.step()
        return norm


class Replay:
    """Repeats a run. Afterwards `trainers` holds the models by the name of their output folder,
    and `metrics` what each step should have reported."""

    def __init__(self, run):
        self.run, self.settings = run, run.settings
        start = self.settings["policy.model"]
        self.tokenizer = load_tokenizer(start)
        self.reference = load_language_model(self.settings.get("reference.model", start))
        self.reference.requires_grad_(False)
        self.policy = self.trainer("policy.", load_language_model(start))
        self.trainers = {"model": self.policy}
        self.metrics = []

    def trainer(self, prefix, model):
        return Trainer(model, section(self.settings, prefix), self.settings["steps"])

    def play(self):
        rows = itertools.cycle(self.run.rows)
        for step in range(1, self.settings["steps"] + 1):
            self.notes = defaultdict(list)
            self.step(step, list(itertools.islice(rows, self.settings["batch_size"])))
            self.metrics.append({f"train/{k}": fmean(v) for k, v in self.notes.items()})
        return self

    def note(self, **values):
        """A step's metric is the mean of what was noted under its name."""
        for name, value in values.items():
            self.notes[name].append(float(value.detach() if torch.is_tensor(value) else value))

    def update_policy(self, loss, step, mixed=0):
        norm = self.policy.update(loss + mixed, step)
        self.note(loss=loss, grad_norm=norm, lr=self.policy.rate(step))

    def encode(self, text):
        return self.tokenizer.encode(text).ids
