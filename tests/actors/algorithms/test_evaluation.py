"""Held-out metrics, and rewards for texts past the reward model's limit."""

import json
import math

import pytest
import torch
from transformers import AutoTokenizer

from support.tiny_tokenizers import EOS, prompt_of
from support.torch_models import class_logits, load_classifier, load_language_model, reply_logprobs
from support.training_checks import PAIRS, dpo, remax

pytest_plugins = ["support.fixtures"]


@torch.no_grad()
def test_dpo_evaluation_matches_pytorch(cli, zoo, tmp_path):
    start, held_out = zoo.language_model("llama"), tmp_path / "held_out.json"
    held_out.write_text(json.dumps(PAIRS[1:]))
    run = cli.train(PAIRS[:2], dpo(start, {"data.eval": held_out}))
    policy, reference = load_language_model(run.folder / "model"), load_language_model(start)
    encode = AutoTokenizer.from_pretrained(start).encode

    def logprobs(model, side):
        ids = [(encode(row["prompt"]), [*encode(row[side]), EOS]) for row in PAIRS[1:]]
        return [reply_logprobs(model, *pair) for pair in ids]

    def gains(side):
        both = zip(logprobs(policy, side), logprobs(reference, side), strict=True)
        return torch.stack([(new - old).sum() for new, old in both])

    margins = 0.1 * (gains("chosen") - gains("rejected"))
    expected = {
        "eval/loss": -torch.nn.functional.logsigmoid(margins).mean().item(),
        "eval/margin": margins.mean().item(),
        "eval/accuracy": (margins > 0).double().mean().item(),
        "eval/perplexity": math.exp(-torch.cat(logprobs(policy, "chosen")).mean()),
    }
    # Sums of some 20 log-probabilities, each good to 1e-5.
    assert {key: run.metrics[-1][key] for key in expected} == pytest.approx(expected, 1e-4, 1e-4)


@torch.no_grad()
def test_a_text_past_the_reward_models_limit_is_cut_and_counted(cli, zoo):
    judge = zoo.classifier("bert", max_position_embeddings=16)
    settings = remax(zoo.language_model("gpt2"), {"steps": 1, "reward.model": judge})
    run = cli.train([{"prompt": prompt_of(200)}], settings)
    assert "saw only the start of 8 samples" in run.stderr
    assert run.series("train/reward_inputs_cut") == [8]
    ids = AutoTokenizer.from_pretrained(judge).encode(
        prompt_of(200), truncation=True, max_length=16
    )
    expected = class_logits(load_classifier(judge), ids).item()
    assert run.samples[0]["reward"] == pytest.approx(expected, abs=1e-4)
