"""What the sampler draws, on models whose logits are known."""

import math

import pytest
import torch
from transformers import TopKLogitsWarper, TopPLogitsWarper

from support.tiny_tokenizers import EOS, byte_level, listed
from support.torch_models import assert_near

pytestmark = pytest.mark.unsanitized

pytest_plugins = ["support.fixtures"]

NEVER = -40.0
LOGITS = [NEVER, 0.3, 2.0, -0.5, 1.2, 0.0, 1.6, -1.0, 0.8, -0.2, 0.5]
LETTERS = listed("abcdefghij")


def allowed_probabilities(temperature=1.0, top_k=0, top_p=1.0):
    scores = torch.tensor([LOGITS], dtype=torch.float64) / temperature
    if top_k:
        scores = TopKLogitsWarper(top_k)(None, scores)
    if top_p < 1:
        scores = TopPLogitsWarper(top_p)(None, scores)
    return scores[0].softmax(-1)


def assert_fits(draws, probabilities):
    """Pearson's test. Draws are seeded; a right sampler fails it for one seed in 10,000."""
    counts = torch.bincount(draws.flatten(), minlength=len(probabilities))
    possible = probabilities > 1e-9
    assert counts[~possible].sum() == 0
    expected = probabilities[possible] * counts.sum()
    statistic = ((counts[possible] - expected) ** 2 / expected).sum()
    assert torch.special.gammaincc((possible.sum() - 1) / 2, statistic / 2) > 1e-4


def draw(cli, zoo, **keys):
    """A matrix of independent draws, a row per prompt."""
    folder = zoo.with_fixed_logits(LETTERS, LOGITS)
    rows = cli.generate(folder, ["a"] * 200, max_new_tokens=40, **keys)
    return torch.tensor([row["response_ids"] for row in rows])


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"temperature": 0.6},
        {"temperature": 1.5},
        {"top_k": 3},
        {"top_k": 1000},
        {"top_p": 0.7},
        {"top_p": 0.7, "temperature": 2.0},
        {"top_k": 4, "top_p": 0.7},  # Keeps one token fewer than top-p on the whole would.
    ],
    ids=str,
)
def test_frequencies_fit_the_distribution(cli, zoo, keys):
    assert_fits(draw(cli, zoo, **keys), allowed_probabilities(**keys))


def test_draws_are_independent_across_positions_and_rows(cli, zoo):
    draws, single = draw(cli, zoo, top_k=4), allowed_probabilities(top_k=4)
    joint = torch.outer(single, single).flatten()
    assert_fits(draws[:, ::2] * len(LOGITS) + draws[:, 1::2], joint)
    assert_fits(draws[::2] * len(LOGITS) + draws[1::2], joint)


@pytest.mark.parametrize("keys", [{"top_k": 1}, {"top_p": 0.01}, {"temperature": 0}], ids=str)
def test_narrowest_settings_leave_the_best_token(cli, zoo, keys):
    assert draw(cli, zoo, **keys).unique().tolist() == [2]


def test_logprob_at_half_temperature(cli, zoo):
    folder = zoo.with_fixed_logits(listed("ab"), [NEVER, 2.0, 0.0])
    [row] = cli.generate(folder, ["a"], temperature=0.5, top_k=1, max_new_tokens=1)
    assert_near(row["logprobs"], [-0.018150], 1e-6)  # The constant has six decimals.


def test_min_new_tokens_bars_the_end_but_leaves_logprobs_alone(cli, zoo):
    folder = zoo.with_fixed_logits(listed("a"), [20.0, 0.0])
    for temperature in (0, 1):
        [row] = cli.generate(folder, ["a"], min_new_tokens=3, temperature=temperature)
        assert (row["response_ids"], row["finish"]) == ([1, 1, 1, EOS], "stop")
        assert_near(row["logprobs"], [-20, -20, -20, 0])


def test_head_rows_that_the_tokenizer_lacks_stay_in_the_softmax(cli, zoo):
    tokenizer = byte_level(258)
    logits = [NEVER] * 264
    logits[260], logits[tokenizer.token_to_id("x")] = math.log(3), 0.0
    [row] = cli.generate(zoo.with_fixed_logits(tokenizer, logits), ["a"], max_new_tokens=50)
    unknown = [token == 260 for token in row["response_ids"]]
    assert 0 < sum(unknown) < 50
    assert row["response"] == "x" * unknown.count(False)
    assert_near(row["logprobs"], [math.log(0.75 if u else 0.25) for u in unknown])
