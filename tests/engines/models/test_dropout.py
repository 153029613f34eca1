"""Dropout against transformers, which is handed the program's masks."""

import numpy as np
import pytest
import torch

from support.encoders import Classify
from support.tiny_t5 import T5Sft, t5_folder
from support.torch_offline import Sft, example_logprobs
from support.training_checks import EXAMPLES, assert_run_matches, offline, ppo, sgd

pytest_plugins = ["support.fixtures"]

EMBEDDING, ATTENTION, ATTENTION_OUT, MLP_INNER, MLP_OUT, FINAL, POOLED, PLACES = range(8)
GOLDEN, WORD, DROPOUT_STREAM, SEED = 0x9E3779B97F4A7C15, 2**64 - 1, 8, 3
ROWS = [EXAMPLES[1], EXAMPLES[1], *EXAMPLES[2:4]]  # Equal rows get different masks.


def mix(x):
    x &= WORD
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 & WORD
    x = (x ^ x >> 27) * 0x94D049BB133111EB & WORD
    return x ^ x >> 31


def bits(key, *counters):
    for counter in counters:
        key = mix(mix(key + GOLDEN) + GOLDEN * (counter + 1))
    return key


def kept(row_key, site, head, columns, rate):
    stream = mix(row_key + ((head << 32 | site) + 1) * GOLDEN)
    x = np.array(columns, np.uint32) + np.uint32(stream & 0xFFFFFFFF)
    x = (x ^ x >> 16) * np.uint32(0x7FEB352D)
    x = (x ^ x >> 15 ^ np.uint32(stream >> 32)) * np.uint32(0x846CA68B)
    x = (x ^ x >> 16) * np.uint32(0x7FEB352D)
    return x >> 8 >= int(np.float32(rate) * 2**24)


@pytest.fixture
def masks(monkeypatch):
    """A queue of (sample's key, block, place, first row, first key), one for each dropout call."""
    queue = []

    def dropout(x, p=0.5, training=True, inplace=False):
        if p == 0 or not training:
            return x
        key, block, place, first_row, first_key = queue.pop(0)
        heads, rows, width = x.shape[1:] if x.ndim == 4 else (1, *x.reshape(-1, x.shape[-1]).shape)
        columns = range(first_key, first_key + width) if x.ndim == 4 else range(width)
        mask = [
            kept(bits(key, first_row + row), block * PLACES + place, head, columns, p)
            for head in range(heads)
            for row in range(rows)
        ]
        return x * torch.tensor(np.array(mask)).reshape(x.shape) / (1 - p)

    monkeypatch.setattr(torch.nn.functional, "dropout", dropout)
    yield queue
    assert not queue


def with_masks(kind, masks, calls):
    """`calls` gives a row's (block, place, first row, first key) in transformers' order."""

    class Dropping(kind):
        def step(self, step, rows):
            self.policy.model.train().set_attn_implementation("eager")
            for index, row in enumerate(rows):
                key = bits(SEED, DROPOUT_STREAM, step, index)
                masks.extend((key, *call) for call in calls(self, row))
            super().step(step, rows)

    return Dropping


def stack(blocks, places, first=0):
    return [(block, place, first, first) for block in blocks for place in places]


def settings(algorithm, folder, changes=()):
    own = {"seed": SEED, "steps": 2, "policy.dropout": "model", **sgd("policy", 0.05)}
    return offline(algorithm, folder, own | dict(changes))


@pytest.mark.parametrize(
    "changes",
    [
        {"policy.micro_batch_tokens": 20, "policy.recompute": True},
        {"policy.parallel.tensor": 2, "policy.parallel.context": 2},
        {"policy.parallel.pipeline": 2},
    ],
    ids=["recomputed", "tensor and context", "pipeline"],
)
def test_gpt2(cli, zoo, masks, changes):
    rates = {"embd_pdrop": 0.1, "attn_pdrop": 0.2, "resid_pdrop": 0.3}
    run = cli.train(ROWS, settings("sft", zoo.language_model("gpt2", n_head=4, **rates), changes))
    calls = stack([0], [EMBEDDING]) + stack(range(2), [ATTENTION, ATTENTION_OUT, MLP_OUT])
    assert_run_matches(with_masks(Sft, masks, lambda *_: calls)(run))


@pytest.mark.parametrize("ranks", [1, 2])
def test_t5(cli, zoo, masks, ranks):
    def calls(replay, row):
        prompt = len(replay.encode(row["prompt"]))
        own, mlp = [ATTENTION, ATTENTION_OUT], [MLP_INNER, MLP_OUT]
        encoder = stack([0], [EMBEDDING]) + stack(range(2), own + mlp) + stack([1], [FINAL])
        decoder = stack([0], [EMBEDDING], prompt)
        for block in range(2, 5):
            across = [(5 + block, place, prompt, 0) for place in own]
            decoder += stack([block], own, prompt) + across + stack([block], mlp, prompt)
        return encoder + decoder + stack([0], [FINAL], prompt)

    run = cli.train(ROWS, settings("sft", t5_folder(zoo), {"policy.parallel.tensor": ranks}))
    assert_run_matches(with_masks(T5Sft, masks, calls)(run))


@pytest.mark.parametrize(
    ("name", "block", "end"),
    [
        ("bert", [ATTENTION, ATTENTION_OUT, MLP_OUT], [POOLED]),
        ("roberta", [ATTENTION, ATTENTION_OUT, MLP_OUT], [FINAL, POOLED]),
        ("distilbert", [ATTENTION, MLP_OUT], [POOLED]),
    ],
)
def test_classifiers(cli, zoo, masks, name, block, end):
    rows = [{"text": row["prompt"], "label": i % 2} for i, row in enumerate(ROWS)]
    run = cli.train(rows, settings("classify", zoo.classifier(name, labels=2)))
    calls = stack([0], [EMBEDDING]) + stack(range(2), block) + stack([0], end)
    kind = with_masks(Classify, masks, lambda *_: calls)
    assert_run_matches(kind(run, "single_label_classification", int))


def test_a_rate_replaces_the_models_and_evaluation_has_none(cli, zoo, masks):
    folder = zoo.language_model("gpt2")
    held_out = {"data.eval": cli.file(ROWS), "steps": 1}
    run = cli.train(ROWS, settings("sft", folder, {"policy.dropout": 0.4, **held_out}))
    calls = stack([0], [EMBEDDING]) + stack(range(2), [ATTENTION, ATTENTION_OUT, MLP_OUT])
    replay = with_masks(Sft, masks, lambda *_: calls)(run)
    undropped = -example_logprobs(replay, ROWS).mean().item()
    assert run.evaluations[0]["eval/loss"] == pytest.approx(undropped, rel=1e-5)
    for module in replay.policy.model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.4
    assert_run_matches(replay)


def test_online_algorithms_take_none(cli, zoo):
    run = cli.train(ROWS, ppo(zoo.language_model("gpt2"), {"steps": 1, "policy.dropout": 0.5}))
    assert "not used by ppo: policy.dropout" in run.stderr
    assert run.series("train/logprob_gap") == [0]
