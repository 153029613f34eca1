"""The offline algorithms in PyTorch, written from their papers."""

import torch
from torch.nn.functional import logsigmoid

from support.tiny_tokenizers import EOS
from support.torch_models import class_logits, load_classifier, reply_logprobs
from support.torch_training import Replay, section


def example_logprobs(replay, rows):
    """Of every trained token of prompt-completion rows."""
    ids = [(replay.encode(row["prompt"]), [*replay.encode(row["completion"]), EOS]) for row in rows]
    return torch.cat([reply_logprobs(replay.policy.model, *example) for example in ids])


class Sft(Replay):
    def step(self, step, rows):
        self.update_policy(-example_logprobs(self, rows).mean(), step)


class Pairwise(Replay):
    def ids(self, row, side):
        return self.encode(row["prompt"]), [*self.encode(row[side]), EOS]

    def lead(self, rows):
        """Each pair's chosen reward less its rejected one, and their sum."""
        chosen, rejected = (
            torch.stack([self.reward(*self.ids(row, side)) for row in rows])
            for side in ("chosen", "rejected")
        )
        lead = chosen - rejected
        self.note(margin=lead.mean(), chosen_reward=chosen.mean(), rejected_reward=rejected.mean())
        if lead.all():  # A tie has no winner.
            self.note(accuracy=(lead > 0).double().mean())
        return lead, chosen + rejected


class Dpo(Pairwise):
    """Rafailov et al. 2023; Azar et al. 2023; Zhao et al. 2023; Meng et al. 2024."""

    def __init__(self, run):
        super().__init__(run)
        self.dpo = {"loss": "sigmoid"} | section(self.settings, "dpo.")

    def step(self, step, rows):
        beta, smoothing = self.dpo["beta"], self.dpo.get("label_smoothing", 0)
        z = self.lead(rows)[0] - self.dpo.get("margin", 0)
        losses = {"ipo": (z / beta - 1 / (2 * beta)) ** 2, "hinge": (1 - z).relu()}
        logistic = -(1 - smoothing) * logsigmoid(z) - smoothing * logsigmoid(-z)
        loss = losses.get(self.dpo["loss"], logistic).mean()
        if weight := self.dpo.get("nll_coef"):
            chosen = [reply_logprobs(self.policy.model, *self.ids(row, "chosen")) for row in rows]
            loss = loss - weight * torch.cat(chosen).mean()
        self.update_policy(loss, step)

    def reward(self, *ids):
        logprobs = reply_logprobs(self.policy.model, *ids)
        if self.dpo["loss"] == "simpo":
            return self.dpo["beta"] * logprobs.mean()
        ratios = logprobs - reply_logprobs(self.reference, *ids)
        return self.dpo["beta"] * (
            ratios.mean() if self.dpo.get("length_normalize") else ratios.sum()
        )


class RewardModel(Pairwise):
    def __init__(self, run):
        super().__init__(run)
        classifier = load_classifier(self.settings["policy.model"])
        self.policy = self.trainers["model"] = self.trainer("policy.", classifier)

    def step(self, step, rows):
        lead, total = self.lead(rows)
        margins = torch.tensor([row.get("margin", 0) for row in rows], dtype=torch.float64)
        loss = -logsigmoid(lead - margins - self.settings.get("reward_model.margin", 0)).mean()
        centring = self.settings.get("reward_model.center_coef", 0) * total.square().mean()
        self.update_policy(loss + centring, step)

    def reward(self, prompt, reply):
        return class_logits(self.policy.model, prompt + reply)[0]
