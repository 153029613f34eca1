"""PPO, ReMax and DPO in PyTorch, written from their formulas and replayed on a run's own samples.

Settings come from the test, never from the program's defaults. Everything is float64.
"""

import itertools
import math
from collections import defaultdict
from dataclasses import dataclass
from statistics import fmean

import torch
from torch.nn.functional import logsigmoid

from support.tiny_tokenizers import EOS, load_tokenizer
from support.torch_models import (
    class_logits,
    load_classifier,
    load_critic,
    load_language_model,
    pick,
    reply_distributions,
    reply_logprobs,
    reply_values,
)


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

    def update_policy(self, loss, step):
        self.note(loss=loss, grad_norm=self.policy.update(loss, step), lr=self.policy.rate(step))

    def encode(self, text):
        return self.tokenizer.encode(text).ids


class Dpo(Replay):
    """Rafailov et al. 2023, equation 7."""

    def step(self, step, rows):
        beta = self.settings["dpo.beta"]
        gains = [self.gain(row, "chosen") - self.gain(row, "rejected") for row in rows]
        margins = beta * torch.stack(gains)
        self.note(margin=margins.mean())
        if margins.all():  # A tie has no winner.
            self.note(accuracy=(margins > 0).double().mean())
        self.update_policy(-logsigmoid(margins).mean(), step)

    def gain(self, row, side):
        ids = self.encode(row["prompt"]), [*self.encode(row[side]), EOS]
        return (
            reply_logprobs(self.policy.model, *ids) - reply_logprobs(self.reference, *ids)
        ).sum()


@dataclass
class Episode:
    sample: dict
    ids: tuple  # The prompt's and the reply's.
    score: float
    logprobs: torch.Tensor
    log_ratio: torch.Tensor  # To the reference.
    values: torch.Tensor = None
    advantages: torch.Tensor = None
    returns: torch.Tensor = None


def clipped(value, limit):
    return max(-limit, min(limit, value)) if limit > 0 else value


def entropy(distributions):
    return -(distributions.exp() * distributions).sum(-1)


class Online(Replay):
    """Rollouts, with Ziegler et al. 2019's KL penalty and its controller."""

    def __init__(self, run):
        super().__init__(run)
        self.rl = section(self.settings, "rl.")
        self.kl_coef = self.rl["kl_coef"]
        self.temperature = self.settings["generator.temperature"]
        self.judge = self.settings.get("reward.model")
        self.reward_model = self.judge and load_classifier(self.judge)

    def step(self, step, rows):
        episodes = self.collect(step, rows)
        self.learn(step, episodes)
        self.note(kl_coef=self.kl_coef)
        if (target := self.rl.get("kl_target")) and step > self.rl.get("critic_warmup", 0):
            error = clipped(fmean(self.notes["kl"]) / target - 1, 0.2)
            self.kl_coef *= 1 + error * len(episodes) / self.rl["kl_horizon"]

    @torch.no_grad()
    def score(self, prompt, reply_ids):
        reply = self.tokenizer.decode(reply_ids)
        if not self.judge:
            assert self.settings["reward.rule"] == "length"
            return len(reply)
        tokenizer = load_tokenizer(self.judge)
        shared = tokenizer.get_vocab() == self.tokenizer.get_vocab()
        ids = self.encode(prompt) + reply_ids if shared else tokenizer.encode(prompt + reply).ids
        label = self.reward_model.config.label2id.get(self.settings.get("reward.label"), 0)
        return class_logits(self.reward_model, ids)[label].item()

    @torch.no_grad()
    def collect(self, step, rows):
        """The step's samples, with all but the drawn tokens computed afresh."""
        samples = [sample for sample in self.run.samples if sample["step"] == step]
        prompts = [row["prompt"] for row in rows for _ in range(self.rl["samples_per_prompt"])]
        assert [sample["prompt"] for sample in samples] == prompts
        episodes = [self.episode(sample) for sample in samples]
        for e in episodes:
            cut = e.sample["finish"] == "length"
            self.note(reward=e.score, kl=e.log_ratio.sum(), length=len(e.logprobs), truncated=cut)
        return episodes

    def episode(self, sample):
        ids = self.encode(sample["prompt"]), sample["response_ids"]
        assert sample["prompt_ids"] == ids[0]
        distributions = reply_distributions(self.policy.model, *ids, self.temperature)
        self.notes["entropy"] += entropy(distributions).tolist()
        logprobs = pick(distributions, ids[1])
        log_ratio = logprobs - reply_logprobs(self.reference, *ids, self.temperature)
        return Episode(sample, ids, self.score(sample["prompt"], ids[1]), logprobs, log_ratio)

    def forward(self, episodes):
        """The policy's log-probability of every reply token, and its entropy bonus."""
        rows = [reply_distributions(self.policy.model, *e.ids, self.temperature) for e in episodes]
        distributions = torch.cat(rows)
        tokens = [token for e in episodes for token in e.ids[1]]
        return pick(distributions, tokens), self.rl["entropy_coef"] * entropy(distributions).mean()

    def penalty(self, reply):
        stops = [EOS, *self.settings["generator.stop_token_ids"]]
        return 0 if reply[-1] in stops else self.rl["missing_eos_penalty"]


class Remax(Online):
    """Li et al. 2023, in the form of the authors' code."""

    def learn(self, step, episodes):
        weights = torch.cat([self.weights(e) for e in episodes])
        logprobs, bonus = self.forward(episodes)
        self.update_policy(-(weights * logprobs).mean() - bonus, step)

    @torch.no_grad()
    def weights(self, episode):
        sample, greedy = episode.sample, episode.sample["baseline_response_ids"]
        choices = reply_distributions(self.policy.model, episode.ids[0], greedy).argmax(-1)
        assert choices.tolist() == greedy
        baseline = self.score(sample["prompt"], greedy)
        assert math.isclose(sample["baseline"], baseline, abs_tol=1e-4)
        lead = episode.score - self.penalty(episode.ids[1]) - (baseline - self.penalty(greedy))
        advantage = clipped(lead, self.rl["score_clip"])
        discounts = self.rl["gamma"] ** torch.arange(len(episode.logprobs), 0, -1).double()
        return discounts * advantage - self.kl_coef * episode.log_ratio


class Ppo(Online):
    """Schulman et al. 2017.

    `minibatches` lists the samples of each update of a step; by default every pass takes them all.
    """

    def __init__(self, run, minibatches=None):
        super().__init__(run)
        start = self.settings.get("critic.model", self.settings["policy.model"])
        self.critic = self.trainers["critic"] = self.trainer("critic.", load_critic(start))
        self.minibatches = minibatches
        self.value_clips = 0

    def learn(self, step, episodes):
        self.estimate_advantages(episodes)
        for members in self.minibatches or [range(len(episodes))] * self.rl["passes"]:
            minibatch = [episodes[i] for i in members]
            self.train_critic(minibatch, step)
            if step > self.rl["critic_warmup"]:
                self.train_policy(minibatch, step)

    @torch.no_grad()
    def estimate_advantages(self, episodes):
        gamma, decay = self.rl["gamma"], self.rl["gamma"] * self.rl["lambda"]
        for e in episodes:
            rewards = -self.kl_coef * e.log_ratio
            rewards[-1] += clipped(e.score, self.rl["score_clip"]) - self.penalty(e.ids[1])
            e.values = reply_values(self.critic.model, *e.ids)
            errors = rewards + gamma * torch.cat([e.values[1:], torch.zeros(1)]) - e.values
            powers = decay ** torch.arange(len(errors)).double()
            e.advantages = torch.stack(
                [errors[t:] @ powers[: len(errors) - t] for t in range(len(errors))]
            )
            e.returns = e.advantages + e.values
        if self.rl["whiten"]:
            everything = torch.cat([e.advantages for e in episodes])
            for e in episodes:
                e.advantages = (e.advantages - everything.mean()) / (everything.var() + 1e-8).sqrt()

    def train_policy(self, episodes, step):
        logprobs, bonus = self.forward(episodes)
        advantages = torch.cat([e.advantages for e in episodes])
        ratio = (logprobs - torch.cat([e.logprobs for e in episodes])).clamp(-20, 20).exp()
        high = self.rl.get("clip_high", self.rl["clip"])
        plain = -advantages * ratio
        held = -advantages * ratio.clamp(1 - self.rl["clip"], 1 + high)
        self.note(clip_fraction=(held > plain).double().mean())
        self.update_policy(torch.maximum(plain, held).mean() - bonus, step)

    def train_critic(self, episodes, step):
        values = torch.cat([reply_values(self.critic.model, *e.ids) for e in episodes])
        old = torch.cat([e.values for e in episodes])
        returns = torch.cat([e.returns for e in episodes])
        limit = self.rl["value_clip"] or math.inf
        plain = (values - returns) ** 2
        held = (values.clamp(old - limit, old + limit) - returns) ** 2
        self.value_clips += int((held > plain).sum())
        loss = 0.5 * torch.maximum(plain, held).mean()
        self.note(value_loss=loss)
        self.critic.update(loss, step)
