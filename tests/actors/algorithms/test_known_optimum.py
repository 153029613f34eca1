"""PPO on a task small enough to enumerate, where the best policy is known exactly.

The maximum of reward - kl_coef * KL(policy, reference) is reference * exp(reward / kl_coef),
normalized for each prompt.
"""

import itertools
import re

import pytest
import torch

from support.tiny_tokenizers import EOS, listed
from support.torch_models import load_language_model, reply_logprobs
from support.training_checks import ppo

pytestmark = pytest.mark.unsanitized

pytest_plugins = ["support.fixtures"]

TOKENIZER = listed("abc")
PROMPTS = ["a", "cb"]
PATTERN = "ab|ca"  # Which token pays depends on the one before it.
MAX_TOKENS = 3
COEFFICIENTS = [0.25, 0.5]


def all_replies():
    for length in range(MAX_TOKENS + 1):
        for letters in itertools.product([1, 2, 3], repeat=length):
            yield [*letters, EOS][:MAX_TOKENS]


REPLIES = list(all_replies())
REWARDS = torch.tensor([float(bool(re.search(PATTERN, TOKENIZER.decode(r)))) for r in REPLIES])


@torch.no_grad()
def log_distribution(folder):
    """The log-probability of every reply, a row per prompt."""
    model = load_language_model(folder)
    prompts = [TOKENIZER.encode(prompt).ids for prompt in PROMPTS]
    table = torch.tensor([[reply_logprobs(model, p, r).sum() for r in REPLIES] for p in prompts])
    assert table.exp().sum(-1).tolist() == pytest.approx([1] * len(PROMPTS))
    return table


def kl_to_optimum(policy, reference, kl_coef):
    optimum = (reference + REWARDS / kl_coef).log_softmax(-1)
    return (policy.exp() * (policy - optimum)).sum(-1).mean().item()


def settings(model, kl_coef, seed):
    changes = {
        "seed": seed,
        "steps": 150,
        "batch_size": 2,
        "generator.max_new_tokens": MAX_TOKENS,
        "generator.stop_token_ids": [],
        "reward.rule": "regex",
        "reward.pattern": PATTERN,
        "rl.samples_per_prompt": 64,
        "rl.kl_coef": kl_coef,
        "rl.lambda": 1.0,
        "logging.samples": 0,
    }
    for role, lr in (("policy", 2e-3), ("critic", 2e-3)):
        changes |= {f"{role}.optimizer.name": "adamw", f"{role}.schedule.name": "linear"}
        changes |= {f"{role}.lr": lr}
    return ppo(model, changes)


@pytest.mark.parametrize("kl_coef", COEFFICIENTS)
def test_ppo_reaches_the_optimum(cli, zoo, kl_coef):
    start = zoo.over(TOKENIZER)
    run = cli.train([{"prompt": prompt} for prompt in PROMPTS], settings(start, kl_coef, seed=0))
    reference, policy = log_distribution(start), log_distribution(run.folder / "model")
    for coefficient in COEFFICIENTS:
        before = kl_to_optimum(reference, reference, coefficient)
        after = kl_to_optimum(policy, reference, coefficient)
        # It must also miss the other coefficient's optimum, or the task could not tell them apart.
        assert (after < 0.05 * before) == (coefficient == kl_coef), (coefficient, before, after)
