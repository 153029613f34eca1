"""Runs on some device and in some precision, beside the same in fp32 on the CPU."""

import math

import pytest
import torch
from safetensors.torch import load, load_file

from support.tiny_models import ENCODERS
from support.torch_models import class_logits, load_classifier, load_language_model, reply_logprobs
from support.torch_online import Ppo
from support.training_checks import PAIRS, PROMPTS, dpo, ppo

# The CPU tests' margin for fp32. Otherwise 32 times the unit roundoff, because dozens of
# activations are rounded on the way to a logit.
MARGINS = {"fp32": 1e-4, "bf16": 32 * 2.0**-8, "fp16": 32 * 2.0**-11}


def update_error(run, wanted, start):
    """The distance from the wanted weights, as a share of the distance that those moved."""
    got, before = load(run.weight_bytes()), load_file(start / "model.safetensors")

    def distance(a, b):
        return torch.cat([(a[name] - b[name]).flatten() for name in b]).norm()

    return (distance(got, wanted) / distance(before, wanted)).item()


def assert_metrics_follow(run, wanted, tolerance):
    for row, expected in zip(run.metrics, wanted, strict=True):
        for key, value in expected.items():
            if key.startswith("train/") and not math.isnan(value):
                assert row[key] == pytest.approx(value, rel=tolerance, abs=tolerance), key


def sampled_logprobs(run, step):
    return {
        (place, tuple(sample["response_ids"])): sample["logprobs"]
        for place, sample in enumerate(run.samples)
        if sample["step"] == step
    }


def skip_overflows(trainer, norms):
    """An update whose scaled gradient overflowed must have left the weights alone."""
    assert norms.count(None) <= 1
    update = trainer.update
    trainer.update = lambda loss, step: update(loss, step) if norms[step - 1] else math.nan


def check_ppo(cli, zoo, name, placement, env=None):
    model, margin = zoo.language_model(name), MARGINS[placement["precision"]]
    settings = ppo(model, {"generator.top_k": 4, "rl.samples_per_prompt": 3})
    run = cli.train(PROMPTS, settings | placement, env)
    assert run.series("train/logprob_gap") == [0, 0, 0]

    # Rounding changes a draw now and then, so only the first step compares reply by reply.
    got = sampled_logprobs(run, 1)
    wanted = sampled_logprobs(cli.train(PROMPTS, settings | {"steps": 1}), 1)
    common = got.keys() & wanted.keys()
    assert len(common) >= len(wanted) / 2
    for reply in common:
        assert got[reply] == pytest.approx(wanted[reply], abs=margin)

    # The updates are held to what the CPU's are: PyTorch's on the run's own replies.
    replay = Ppo(run)
    skip_overflows(replay.policy, run.series("train/grad_norm"))
    skip_overflows(replay.critic, run.series("train/value_grad_norm"))
    replay.play()
    assert_metrics_follow(run, replay.metrics, margin)
    assert update_error(run, dict(replay.policy.model.named_parameters()), model) < margin


def check_dpo(cli, zoo, name, placement, env=None):
    model, margin = zoo.language_model(name), MARGINS[placement["precision"]]
    wanted = cli.train(PAIRS, dpo(model))
    run = cli.train(PAIRS, dpo(model, {"policy.recompute": True} | placement), env)
    assert_metrics_follow(run, wanted.metrics, margin)
    assert update_error(run, load(wanted.weight_bytes()), model) < margin


@torch.no_grad()
def scores_of_transformers(folder, rows, dtype, key):
    if key == "logits":
        model = load_classifier(folder, dtype)
        return [x for ids in rows for x in class_logits(model, ids).tolist()]
    model = load_language_model(folder, dtype)
    return [x for ids in rows for x in reply_logprobs(model, ids[:1], ids[1:]).tolist()]


def check_scores(cli, zoo, name, placements, env=None):
    model = zoo.classifier(name, labels=4) if name in ENCODERS else zoo.language_model(name)
    key = "logits" if name in ENCODERS else "logprobs"
    rows = [[4 + i * i % 170 for i in range(length)] for length in (2, 5, 9, 17, 70)]

    def scores(env=None, **keys):
        scored = cli.score(model, [{"ids": ids} for ids in rows], env, **keys)
        return [x for row in scored for x in row[key]]

    wanted = scores()
    for placement in placements:
        got, precision = scores(env, **placement), placement["precision"]
        if precision == "fp32":
            assert got == pytest.approx(wanted, abs=MARGINS["fp32"])
            continue
        # How much rounding matters depends on the model, so transformers sets the standard.
        dtype = {"bf16": torch.bfloat16, "fp16": torch.float16}[precision]
        usual = math.dist(scores_of_transformers(model, rows, dtype, key), wanted)
        assert usual / 10 < math.dist(got, wanted) < 2 * usual, precision
