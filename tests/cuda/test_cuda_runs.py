"""Whole commands on the emulated CUDA path, beside the same commands on the CPU."""

import math

import pytest
import torch
from safetensors.torch import load, load_file

from support.emulator import Counts, counts, emulated, needs_emulator
from support.tiny_models import ENCODERS, FAMILIES
from support.tiny_tokenizers import SENTENCES
from support.torch_models import class_logits, load_classifier, load_language_model, reply_logprobs
from support.torch_online import Ppo
from support.training_checks import PAIRS, PROMPTS, adamw, dpo, ppo

pytest_plugins = ["support.fixtures"]
pytestmark = needs_emulator

# The CPU tests' margin for fp32. Otherwise 32 times the unit roundoff, because dozens of
# activations are rounded on the way to a logit.
MARGINS = {"fp32": 1e-4, "bf16": 32 * 2.0**-8, "fp16": 32 * 2.0**-11}


def on_cuda(precision):
    return {"device": "cuda", "precision": precision}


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


def replies(run):
    return [sample["response_ids"] for sample in run.samples]


def test_ppo_in_fp32_follows_the_cpu(cli, zoo):
    model = zoo.language_model("llama")
    changes = {
        **adamw("policy", 1e-3, grad_clip=1.0),
        "reward.model": zoo.classifier("gpt2-inner"),
        "rl.samples_per_prompt": 2,
        "rl.passes": 2,
        "rl.entropy_coef": 0.01,
    }
    settings = ppo(model, changes)
    wanted = cli.train(PROMPTS, settings)
    run = cli.train(PROMPTS, settings | on_cuda("fp32"), emulated())
    assert replies(run) == replies(wanted)
    assert run.series("train/logprob_gap") == [0, 0, 0]
    assert_metrics_follow(run, wanted.metrics, MARGINS["fp32"])
    assert update_error(run, load(wanted.weight_bytes()), model) < MARGINS["fp32"]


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


@pytest.mark.parametrize(("name", "precision"), [("qwen3", "bf16"), ("gpt2-inner", "fp16")])
def test_ppo_in_16_bits_follows_the_cpu(cli, zoo, name, precision):
    model, margin = zoo.language_model(name), MARGINS[precision]
    settings = ppo(model, {"generator.top_k": 4, "rl.samples_per_prompt": 3})
    run = cli.train(PROMPTS, settings | on_cuda(precision), emulated(reversed=True))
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


@pytest.mark.parametrize(("name", "precision"), [("gpt2-inner", "fp32"), ("qwen2", "bf16")])
def test_dpo_follows_the_cpu(cli, zoo, name, precision):
    model = zoo.language_model(name)
    wanted = cli.train(PAIRS, dpo(model))
    run = cli.train(PAIRS, dpo(model, {"policy.recompute": True} | on_cuda(precision)), emulated())
    assert_metrics_follow(run, wanted.metrics, MARGINS[precision])
    assert update_error(run, load(wanted.weight_bytes()), model) < MARGINS[precision]


@torch.no_grad()
def scores_of_transformers(folder, rows, dtype, key):
    if key == "logits":
        model = load_classifier(folder, dtype)
        return [x for ids in rows for x in class_logits(model, ids).tolist()]
    model = load_language_model(folder, dtype)
    return [x for ids in rows for x in reply_logprobs(model, ids[:1], ids[1:]).tolist()]


@pytest.mark.parametrize("name", [*FAMILIES, *ENCODERS])
def test_scores_follow_the_cpu(cli, zoo, name):
    model = zoo.classifier(name, labels=4) if name in ENCODERS else zoo.language_model(name)
    key = "logits" if name in ENCODERS else "logprobs"
    rows = [[4 + i * i % 170 for i in range(length)] for length in (2, 5, 9, 17, 70)]

    def scores(env=None, **keys):
        scored = cli.score(model, [{"ids": ids} for ids in rows], env, **keys)
        return [x for row in scored for x in row[key]]

    wanted = scores()
    assert scores(emulated(), **on_cuda("fp32")) == pytest.approx(wanted, abs=MARGINS["fp32"])
    for precision, dtype in {"bf16": torch.bfloat16, "fp16": torch.float16}.items():
        # How much rounding matters depends on the model, so transformers sets the standard.
        usual = math.dist(scores_of_transformers(model, rows, dtype, key), wanted)
        error = math.dist(scores(emulated(), **on_cuda(precision)), wanted)
        assert usual / 10 < error < 2 * usual, precision


def extra_work(tmp_path_factory, work, little, much):
    """What `work(much, env)` does beyond `work(little, env)`, which leaves out loading."""
    totals = []
    for amount in (little, much):
        ledger = tmp_path_factory.mktemp("ledger")
        work(amount, emulated(ledger=ledger))
        totals.append(counts(ledger))
    return Counts(*(after - before for before, after in zip(*totals, strict=True)))


def test_layers_neither_allocate_nor_wait(cli, zoo, tmp_path_factory):
    def one_more_step(layers):
        model = zoo.language_model("qwen3", num_hidden_layers=layers)
        changes = {"generator.min_new_tokens": 7, "batch_size": 2} | on_cuda("bf16")

        def train(steps, env):
            cli.train(PROMPTS[:2], ppo(model, changes | {"steps": steps}), env)

        return extra_work(tmp_path_factory, train, 1, 2)

    shallow, deep = one_more_step(1), one_more_step(3)
    assert deep.launches > shallow.launches
    assert deep.allocations == shallow.allocations == 0
    assert deep.synchronizations == shallow.synchronizations


def test_decoding_is_one_graph_launch_a_token(cli, zoo, tmp_path_factory):
    def ten_more_tokens(layers):
        model = zoo.language_model("llama", num_hidden_layers=layers)

        def generate(tokens, env):
            lengths = {"min_new_tokens": tokens, "max_new_tokens": tokens}
            cli.generate(model, SENTENCES[:3], env, device="cuda", **lengths)

        return extra_work(tmp_path_factory, generate, 4, 14)

    shallow, deep = ten_more_tokens(1), ten_more_tokens(3)
    assert deep == shallow  # So what is launched beside the graph belongs to no layer.
    assert (deep.graph_launches, deep.captures, deep.allocations) == (10, 0, 0)
