"""The online algorithms in PyTorch, written from their papers."""

import copy
import itertools
import json
import math
from collections import deque
from dataclasses import dataclass
from statistics import fmean

import torch

from support.tiny_tokenizers import EOS, load_tokenizer
from support.torch_models import (
    class_logits,
    load_classifier,
    load_critic,
    pick,
    reply_distributions,
    reply_logprobs,
    reply_values,
)
from support.torch_offline import example_logprobs
from support.torch_training import Replay, section


@dataclass
class Episode:
    sample: dict
    ids: tuple  # The prompt's and the reply's.
    score: float
    logprobs: torch.Tensor
    log_ratio: torch.Tensor  # To the reference.
    sampler_logprobs: torch.Tensor
    values: torch.Tensor = None
    advantages: torch.Tensor = None
    returns: torch.Tensor = None
    trained: bool = True

    @property
    def importance(self):
        """Truncated, as in Ionides 2008."""
        return (self.logprobs - self.sampler_logprobs).exp().clamp(max=2)


def clipped(value, limit):
    return max(-limit, min(limit, value)) if limit > 0 else value


def entropy(distributions):
    return -(distributions.exp() * distributions).sum(-1)


def kl_estimate(name, log_ratio):
    """Schulman 2020."""
    return {"k1": log_ratio, "k2": log_ratio**2 / 2, "k3": (-log_ratio).exp() - 1 + log_ratio}[name]


class Online(Replay):
    """Rollouts, with Ziegler et al. 2019's KL penalty and its controller."""

    def __init__(self, run):
        super().__init__(run)
        self.rl = section(self.settings, "rl.")
        self.kl_coef = self.rl["kl_coef"]
        self.temperature = self.settings["generator.temperature"]
        self.judge = self.settings.get("reward.model")
        self.reward_model = self.judge and load_classifier(self.judge)
        self.samplers = deque(maxlen=self.rl.get("max_staleness", 0) + 1)  # The oldest draws.
        self.importances = []
        self.kl_in_loss = self.rl.get("kl_in") == "loss"
        self.estimator = self.rl.get("kl_estimator", "k3" if self.kl_in_loss else "k1")
        if mix := self.settings.get("data.lm"):
            self.mix = itertools.cycle(json.loads(mix.read_text()))

    def step(self, step, rows):
        model = self.policy.model
        self.samplers.append(copy.deepcopy(model) if self.samplers.maxlen > 1 else model)
        episodes = self.collect(step, rows)
        self.importances += torch.cat([e.importance for e in episodes]).tolist()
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
            self.note(reward=e.score, length=len(e.logprobs), truncated=cut)
            if self.kl_coef:
                self.note(kl=(e.log_ratio + e.sampler_logprobs - e.logprobs).sum())
            e.trained = not (cut and self.rl.get("drop_truncated"))
        return episodes

    def episode(self, sample):
        ids = self.encode(sample["prompt"]), sample["response_ids"]
        assert sample["prompt_ids"] == ids[0]
        distributions = reply_distributions(self.samplers[0], *ids, self.temperature)
        self.notes["entropy"] += entropy(distributions).tolist()
        logprobs = drawn = pick(distributions, ids[1])
        if len(self.samplers) > 1:
            logprobs = reply_logprobs(self.policy.model, *ids, self.temperature)
        log_ratio = logprobs - reply_logprobs(self.reference, *ids, self.temperature)
        score = self.score(sample["prompt"], ids[1])
        return Episode(sample, ids, score, logprobs, log_ratio, drawn)

    def token_penalties(self, episode):
        weight = 0 if self.kl_in_loss else self.kl_coef
        return weight * kl_estimate(self.estimator, episode.log_ratio)

    def penalty(self, reply):
        stops = [EOS, *self.settings["generator.stop_token_ids"]]
        penalty = 0 if reply[-1] in stops else self.rl["missing_eos_penalty"]
        if buffer := self.rl.get("overlong_buffer"):
            allowed = self.settings["generator.max_new_tokens"] - buffer
            penalty += self.rl["overlong_penalty"] * max(len(reply) - allowed, 0) / buffer
        return penalty

    def shaped_score(self, episode):
        return clipped(episode.score, self.rl["score_clip"]) - self.penalty(episode.ids[1])

    def average(self, replies):
        """Of each reply's token losses."""
        total = sum(losses.sum() for losses in replies)
        return {
            "token": total / sum(map(len, replies)),
            "sequence": sum(losses.mean() for losses in replies) / len(replies),
            "sequence_sum": total / len(replies),
            "constant": total / len(replies) / self.settings["generator.max_new_tokens"],
        }[self.rl.get("loss_average", "token")]

    def train_policy(self, episodes, step):
        replies = []
        for e in episodes:
            distributions = reply_distributions(self.policy.model, *e.ids, self.temperature)
            logprobs = pick(distributions, e.ids[1])
            losses = self.token_losses(e, logprobs) - self.rl["entropy_coef"] * entropy(
                distributions
            )
            if self.kl_in_loss:
                reference = e.logprobs - e.log_ratio
                losses = losses + self.kl_coef * kl_estimate(self.estimator, logprobs - reference)
            replies.append(losses)
        mixed = 0
        if "data.lm" in self.settings:
            rows = itertools.islice(self.mix, self.rl["lm_batch_size"])
            lm_loss = -example_logprobs(self, rows).mean()
            self.note(lm_loss=lm_loss)
            mixed = self.rl["lm_coef"] * lm_loss
        self.update_policy(self.average(replies), step, mixed)


class Remax(Online):
    """Li et al. 2023, in the form of the authors' code."""

    def learn(self, step, episodes):
        self.train_policy(episodes, step)

    def token_losses(self, episode, logprobs):
        return -episode.importance * self.weights(episode) * logprobs

    @torch.no_grad()
    def weights(self, episode):
        sample, greedy = episode.sample, episode.sample["baseline_response_ids"]
        choices = reply_distributions(self.samplers[0], episode.ids[0], greedy).argmax(-1)
        assert choices.tolist() == greedy
        baseline = self.score(sample["prompt"], greedy)
        assert math.isclose(sample["baseline"], baseline, abs_tol=1e-4)
        lead = episode.score - self.penalty(episode.ids[1]) - (baseline - self.penalty(greedy))
        advantage = clipped(lead, self.rl["score_clip"])
        discounts = self.rl["gamma"] ** torch.arange(len(episode.logprobs), 0, -1).double()
        return discounts * advantage - self.token_penalties(episode)


class Clipped(Online):
    """Schulman et al. 2017, with the dual clip of Ye et al. 2020 and GSPO's ratio.

    `minibatches` lists the samples of each update of a step; by default every pass takes them all.
    """

    def __init__(self, run, minibatches=None):
        super().__init__(run)
        self.minibatches = minibatches

    def learn(self, step, episodes):
        with torch.no_grad():
            self.estimate_advantages(episodes)
        episodes = [e for e in episodes if e.trained]
        if self.rl["whiten"]:
            everything = torch.cat([e.advantages for e in episodes])
            for e in episodes:
                e.advantages = (e.advantages - everything.mean()) / (everything.var() + 1e-8).sqrt()
        for members in self.minibatches or [range(len(episodes))] * self.rl["passes"]:
            self.update([episodes[i] for i in members], step)

    def update(self, episodes, step):
        self.train_policy(episodes, step)

    def token_losses(self, episode, logprobs):
        log_ratio = logprobs - episode.logprobs
        if self.rl.get("ratio") == "sequence":
            log_ratio = log_ratio.mean().expand_as(log_ratio)
        ratio, gain = log_ratio.clamp(-20, 20).exp(), episode.advantages
        high = self.rl.get("clip_high", self.rl["clip"])
        losses = torch.maximum(-gain * ratio, -gain * ratio.clamp(1 - self.rl["clip"], 1 + high))
        if cap := self.rl.get("dual_clip"):
            losses = torch.where(gain < 0, torch.minimum(losses, -gain * cap), losses)
        self.notes["clip_fraction"] += (losses != -gain * ratio).tolist()
        return episode.importance * losses


def to_go(terms, decay):
    powers = decay ** torch.arange(len(terms)).double()
    return torch.stack([terms[t:] @ powers[: len(terms) - t] for t in range(len(terms))])


class Grouped(Clipped):
    def estimate_advantages(self, episodes):
        size = self.rl["samples_per_prompt"]
        for first in range(0, len(episodes), size):
            group = episodes[first : first + size]
            scores = torch.tensor([self.shaped_score(e) for e in group], dtype=torch.float64)
            uniform = len({e.score for e in group}) == 1
            if size > 1:
                self.note(uniform_groups=uniform)
            for e, advantages in zip(group, self.advantages(group, scores), strict=True):
                e.advantages = advantages.expand_as(e.logprobs)
                e.trained &= not (uniform and self.rl.get("drop_uniform_groups"))

    def less_kl(self, group, scores):
        return scores - torch.stack([self.token_penalties(e).sum() for e in group])


class Grpo(Grouped):
    """Shao et al. 2024."""

    def advantages(self, group, scores):
        scores = self.less_kl(group, scores)
        return (scores - scores.mean()) / (scores.std() + 1e-4 if self.rl["group_std"] else 1)


class Rloo(Grouped):
    """Ahmadian et al. 2024."""

    def advantages(self, group, scores):
        scores = self.less_kl(group, scores)
        others = ~torch.eye(len(group), dtype=torch.bool)
        return [score - scores[mask].mean() for score, mask in zip(scores, others, strict=True)]


class ReinforcePp(Grouped):
    """Hu et al. 2025."""

    def advantages(self, group, scores):
        baseline = scores.mean() if self.rl.get("group_baseline") else 0
        for e, score in zip(group, scores, strict=True):
            rewards = -self.token_penalties(e)
            rewards[-1] += score - baseline
            yield to_go(rewards, self.rl["gamma"])


class Ppo(Clipped):
    def __init__(self, run, minibatches=None):
        super().__init__(run, minibatches)
        start = self.settings.get("critic.model", self.settings["policy.model"])
        self.critic = self.trainers["critic"] = self.trainer("critic.", load_critic(start))
        self.value_clips = 0

    def update(self, episodes, step):
        self.train_critic(episodes, step)
        if step > self.rl["critic_warmup"]:
            self.train_policy(episodes, step)

    def estimate_advantages(self, episodes):
        gamma = self.rl["gamma"]
        for e in episodes:
            rewards = -self.token_penalties(e)
            rewards[-1] += self.shaped_score(e)
            e.values = reply_values(self.critic.model, *e.ids)
            errors = rewards + gamma * torch.cat([e.values[1:], torch.zeros(1)]) - e.values
            e.advantages = to_go(errors, gamma * self.rl["lambda"])
            e.returns = e.advantages + e.values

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
