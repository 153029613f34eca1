"""Published models, fetched by name, against transformers."""

import pytest
import torch
from transformers import AutoTokenizer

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
