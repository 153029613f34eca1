"""Published models, fetched by name, against transformers."""

import pytest
import torch
from transformers import AutoTokenizer

from support.tiny_t5 import load_t5
from support.tiny_tokenizers import SENTENCES
from support.torch_models import (
    assert_logits_match,
    assert_logprobs_match,
    load_classifier,
    load_language_model,
)

pytest_plugins = ["support.fixtures"]
pytestmark = pytest.mark.real_models

TEXTS = [SENTENCES[0], "Café №5 costs €3.50 — 真的吗? 🙂", " ".join(SENTENCES)]
# The project's bound. Both sides are float32 here, and GPT-2's logits are near -100.
TOLERANCE = 1e-3


def score(cli, name):
    rows = cli.score(name, [{"text": text} for text in TEXTS], threads=2)
    assert [row["ids"] for row in rows] == AutoTokenizer.from_pretrained(name)(TEXTS).input_ids
    return rows


@pytest.mark.parametrize("name", ["distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_language_model(cli, name):
    assert_logprobs_match(load_language_model(name, torch.float32), score(cli, name), TOLERANCE)


@pytest.mark.parametrize(
    "name",
    [
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        "cross-encoder/ms-marco-MiniLM-L6-v2",
    ],
)
def test_classifier(cli, name):
    assert_logits_match(load_classifier(name, torch.float32), score(cli, name), TOLERANCE)


def test_fine_tuning_t5_follows_the_losses_of_transformers(cli):
    name = "google-t5/t5-small"
    rows = [{"prompt": f"reverse: {s}", "completion": " ".join(s.split()[::-1])} for s in SENTENCES]
    settings = {"algorithm": "sft", "steps": 4, "batch_size": 4, "threads": 2}
    run = cli.train(rows, settings | {"policy.model": name, "policy.lr": 1e-4})
    tokenizer, model = AutoTokenizer.from_pretrained(name), load_t5(name, torch.float32)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, (0.9, 0.95), weight_decay=0)
    for step, reported in enumerate(run.series("train/loss")):
        prompts, replies = zip(*map(dict.values, rows[step % 2 * 4 :][:4]), strict=True)
        batch = tokenizer(prompts, text_target=replies, padding=True, return_tensors="pt")
        batch["labels"][batch["labels"] == tokenizer.pad_token_id] = -100
        loss = model(**batch).loss
        assert reported == pytest.approx(loss.item(), abs=TOLERANCE)
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
