"""Whole commands on the emulated CUDA path, beside the same commands on the CPU."""

import pytest
from safetensors.torch import load

from support.emulator import Counts, counts, emulated, needs_emulator
from support.precision_checks import (
    MARGINS,
    assert_metrics_follow,
    check_dpo,
    check_ppo,
    check_scores,
    update_error,
)
from support.tiny_models import ENCODERS, FAMILIES
from support.tiny_tokenizers import SENTENCES
from support.training_checks import PROMPTS, adamw, ppo

pytest_plugins = ["support.fixtures"]
pytestmark = [pytest.mark.unsanitized, needs_emulator]


def on_cuda(precision):
    return {"device": "cuda", "precision": precision}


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


@pytest.mark.parametrize(("name", "precision"), [("qwen3", "bf16"), ("gpt2-inner", "fp16")])
def test_ppo_in_16_bits_follows_the_cpu(cli, zoo, name, precision):
    check_ppo(cli, zoo, name, on_cuda(precision), emulated(reversed=True))


@pytest.mark.parametrize(("name", "precision"), [("gpt2-inner", "fp32"), ("qwen2", "bf16")])
def test_dpo_follows_the_cpu(cli, zoo, name, precision):
    check_dpo(cli, zoo, name, on_cuda(precision), emulated())


@pytest.mark.parametrize("name", [*FAMILIES, *ENCODERS])
def test_scores_follow_the_cpu(cli, zoo, name):
    check_scores(cli, zoo, name, map(on_cuda, MARGINS), emulated())


def test_a_prompt_may_take_several_passes(cli, zoo):
    def generate(**keys):
        model = zoo.language_model("llama")
        keys |= {"device": "cuda", "max_new_tokens": 2, "max_sequences": 2}
        return cli.generate(model, SENTENCES[:2], emulated(), **keys)

    assert generate(micro_batch_tokens=3) == generate()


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
