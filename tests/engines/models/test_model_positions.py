"""Mistral's sliding window and RoBERTa's positions, which both shorten what a model takes."""

import random

import pytest
import torch

from support.tiny_models import editing_json, editing_tensors
from support.tiny_tokenizers import prompt_of
from support.torch_models import (
    assert_logits_match,
    assert_logprobs_match,
    load_classifier,
    load_language_model,
)
from support.torch_online import Ppo
from support.training_checks import PROMPTS, assert_run_matches, ppo

pytest_plugins = ["support.fixtures"]

WINDOW = 24


def row_of(length):
    return {"ids": [4 + i * i % 170 for i in range(length)]}


@pytest.fixture
def windowed(zoo):
    return zoo.language_model("mistral", sliding_window=WINDOW)


def test_mistral_is_exact_up_to_its_window_and_refuses_more(cli, windowed):
    assert_logprobs_match(load_language_model(windowed), cli.score(windowed, [row_of(WINDOW)]))
    assert f"at most {WINDOW} (its sliding_window" in cli.error(
        "score", windowed, row=row_of(WINDOW + 1)
    )


def test_a_reply_ends_at_the_window(cli, windowed):
    (row,) = cli.generate(windowed, [prompt_of(20)], max_new_tokens=9, min_new_tokens=9)
    assert (len(row["response_ids"]), row["finish"]) == (WINDOW - 20, "length")


def test_a_run_keeps_within_the_window_and_says_so(cli, windowed):
    rows = [*PROMPTS, {"prompt": prompt_of(40)}]
    run = cli.train(rows, ppo(windowed, {"steps": 1, "batch_size": 6, "data.overlong": "keep_end"}))
    assert f"at most {WINDOW} tokens (its sliding_window" in run.stderr
    assert max(len(sample["prompt_ids"]) for sample in run.samples) == WINDOW - 7


def test_a_null_window_is_none_and_an_absent_one_is_4096(cli, editable, windowed):
    folder = editable(windowed)
    with editing_json(folder / "config.json") as config:
        config.update(sliding_window=None, max_position_embeddings=5000)
    assert_logprobs_match(load_language_model(folder), cli.score(folder, [row_of(3 * WINDOW)]))
    assert "at most 5000;" in cli.error("score", folder, row=row_of(5001))
    with editing_json(folder / "config.json") as config:
        del config["sliding_window"]
    assert load_language_model(folder).config.sliding_window == 4096
    assert "at most 4096 (" in cli.error("score", folder, row=row_of(4097))


@pytest.mark.parametrize("pad", [0, 1, 7])
def test_roberta_counts_positions_from_its_pad_token_and_skips_it(cli, zoo, pad):
    folder = zoo.classifier("roberta", labels=2, pad_token_id=pad, max_position_embeddings=40)
    longest, rng = 40 - pad - 1, random.Random(pad)
    rows = [[rng.choice([pad, 9, 10, 11]) for _ in range(n)] for n in range(1, longest + 1, 3)]
    scored = cli.score(folder, [{"ids": ids} for ids in [*rows, [pad] * 3, [9] * longest]])
    assert_logits_match(load_classifier(folder), scored)
    assert f"at most {longest};" in cli.error("score", folder, row={"ids": [9] * (longest + 1)})


@pytest.mark.parametrize("name", ["roberta", "distilbert"])
def test_only_roberta_may_hold_an_unused_pooler(cli, zoo, editable, name):
    new = zoo.classifier(name)
    old = editable(new)
    with editing_tensors(old) as tensors:
        tensors[f"{name}.pooler.dense.weight"] = torch.ones(40, 40)
        tensors[f"{name}.pooler.dense.bias"] = torch.ones(40)
        tensors[f"{name}.embeddings.position_ids"] = torch.arange(514)[None]
    if name == "roberta":
        assert cli.score(old, [row_of(9)]) == cli.score(new, [row_of(9)])
    else:
        assert "unexpected tensor distilbert.pooler" in cli.error("score", old)


def test_roberta_rewards_a_run(cli, zoo):
    settings = ppo(zoo.language_model("mistral"), {"reward.model": zoo.classifier("roberta")})
    assert_run_matches(Ppo(cli.train(PROMPTS, settings | {"steps": 1})))
