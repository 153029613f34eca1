"""Training with LoRA, and the moving average, beside the peft library and PyTorch."""

import json
import math

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

from support.emulator import emulated, needs_emulator
from support.peft_models import LoraTrainer, adapter_tensors, load_adapter, save_adapter
from support.tiny_models import FAMILIES
from support.tiny_tokenizers import prompt_of
from support.torch_models import (
    assert_logits_match,
    assert_logprobs_match,
    assert_near,
    load_classifier,
    load_critic,
    load_language_model,
    reply_logprobs,
)
from support.torch_offline import Dpo
from support.torch_online import Ppo
from support.training_checks import PAIRS, PROMPTS, adamw, assert_run_matches, dpo, ppo

pytestmark = pytest.mark.unsanitized

pytest_plugins = ["support.fixtures"]

TEXT = [{"text": prompt_of(30)}]


def replay_with_adapters(replay, **bases):
    """Plays a run whose roles start from saved adapters; their trainers come back by role."""
    settings, trainers = replay.settings, {}
    for role, base in bases.items():
        model = load_adapter(base, settings[f"{role}.lora.adapter"])
        trainers[role] = LoraTrainer(model, settings, role)
        setattr(replay, role, trainers[role])
    if "reference.model" not in settings:
        replay.reference = load_adapter(replay.reference, settings["policy.lora.adapter"])
    replay.trainers = {}
    assert_run_matches(replay)
    return trainers


def assert_is_merged(folder, adapted):
    saved = load_file(folder / "model.safetensors")
    expected = dict(adapted.merge_and_unload().named_parameters())
    assert saved.keys() == expected.keys()
    for name, weight in expected.items():
        assert_near(saved[name], weight, 1e-6)


@pytest.mark.parametrize(
    ("name", "config", "changes"),
    [
        *((name, {}, {}) for name in FAMILIES),
        ("llama-biases", {"target_modules": ["q_proj", "v_proj", "up_proj"], "r": 9}, {}),
        (
            "qwen3",
            {"use_rslora": True, "layers_to_transform": [1], "target_modules": ["k_proj"]},
            {},
        ),
        ("llama", {}, {"policy.recompute": True, "policy.micro_batch_tokens": 40}),
    ],
)
def test_training_a_saved_adapter_follows_peft(cli, zoo, tmp_path, name, config, changes):
    base = zoo.language_model(name)
    save_adapter(load_language_model(base), tmp_path / "start", **config)
    lora = {"lora.adapter": tmp_path / "start", "lora.lr": 0.01, "optimizer.weight_decay": 0.1}
    run = cli.train(PAIRS, dpo(base, adamw("policy", 0.5, grad_clip=0.5, **lora) | changes))
    assert run.series("train/loss")[0] == pytest.approx(math.log(2), abs=1e-7)
    trainer = replay_with_adapters(Dpo(run), policy=load_language_model(base))["policy"]
    trainer.assert_saved(run.folder / "adapter")
    assert_is_merged(
        run.folder / "model", load_adapter(load_language_model(base), run.folder / "adapter")
    )


def lora_ppo(zoo, folder):
    base, judge = zoo.language_model("llama"), zoo.classifier("llama")
    save_adapter(load_language_model(base), folder / "policy")
    save_adapter(load_critic(judge), folder / "critic", task_type="SEQ_CLS")
    changes = {
        "policy.lora.adapter": folder / "policy",
        "critic.lora.adapter": folder / "critic",
        "critic.lora.lr": 0.03,
        "critic.model": judge,
        "reward.model": judge,
        "rl.passes": 2,
    }
    return ppo(base, changes)


def test_ppo_with_two_adapters_follows_peft(cli, zoo, tmp_path):
    settings = lora_ppo(zoo, tmp_path)
    run = cli.train(PROMPTS, settings)
    assert run.series("train/logprob_gap") == [0, 0, 0]
    replay = Ppo(run)
    critic = load_adapter(load_critic(settings["critic.model"]), tmp_path / "critic")
    replay.critic = LoraTrainer(critic, settings, "critic")
    replay.critic.model = critic.get_base_model()  # The replay calls its body and head apart.
    policy = load_language_model(settings["policy.model"])
    replay_with_adapters(replay, policy=policy)["policy"].assert_saved(run.folder / "adapter")
    replay.critic.model = critic
    replay.critic.assert_saved(run.folder / "critic_adapter")


@pytest.mark.parametrize("name", ["gpt2", "qwen2"])
def test_a_new_adapter_starts_as_its_base_and_loads_in_peft(cli, zoo, name):
    base = zoo.language_model(name)
    targets = {"gpt2": "all-linear", "qwen2": ["v_proj", "mlp.down_proj"]}[name]
    lora = {"rank": 4, "alpha": 6, "targets": targets, "rslora": name == "qwen2", "lr": 0.3}
    run = cli.train(PAIRS, dpo(base, {f"policy.lora.{key}": v for key, v in lora.items()}))
    assert run.series("train/loss")[0] == pytest.approx(math.log(2), abs=1e-7)
    tensors = adapter_tensors(run.folder / "adapter")
    assert len(tensors) == {"gpt2": 16, "qwen2": 8}[name]
    assert all(tensor.abs().max() > 1e-3 for tensor in tensors.values())
    adapted = AutoModelForCausalLM.from_pretrained(run.folder / "adapter").double().eval()
    assert_logprobs_match(adapted, cli.score(run.folder / "model", TEXT))
    assert_logprobs_match(adapted, cli.score(run.folder / "adapter", TEXT))


def test_a_is_drawn_as_peft_draws_it(cli, zoo):
    run = cli.train(PAIRS, dpo(zoo.language_model("llama"), {"policy.lora.rank": 8, "steps": 1}))
    factors = [a for name, a in adapter_tensors(run.folder / "adapter").items() if "lora_A" in name]
    unit = torch.cat([(a * a.shape[1] ** 0.5).flatten() for a in factors])
    assert 0.99 < unit.abs().max() <= 1
    assert unit.std().item() == pytest.approx(3**-0.5, abs=0.02)
    assert len({a[0, 0].item() for a in factors}) == len(factors)
    config = json.loads((run.folder / "adapter" / "adapter_config.json").read_text())
    assert (config["r"], config["lora_alpha"], config["task_type"]) == (8, 16, "CAUSAL_LM")


@pytest.mark.parametrize(("changes", "rate"), [({}, 2e-4), ({"policy.lr": 3e-5}, 3e-5)])
def test_the_default_rate_is_raised_for_an_adapter(cli, zoo, changes, rate):
    settings = {"algorithm": "sft", "steps": 1, "policy.model": zoo.language_model("llama")}
    run = cli.train(
        [{"prompt": "a", "completion": "b"}], settings | {"policy.lora.rank": 2} | changes
    )
    assert run.series("train/lr") == [pytest.approx(rate)]


def test_a_named_reference_has_no_adapter(cli, zoo, tmp_path):
    base = zoo.language_model("llama")
    save_adapter(load_language_model(base), tmp_path / "start")
    changes = {"policy.lora.adapter": tmp_path / "start", "reference.model": base, "steps": 1}
    replay_with_adapters(
        Dpo(cli.train(PAIRS, dpo(base, changes))), policy=load_language_model(base)
    )


@pytest.mark.parametrize("lora", [{}, {"policy.lora.rank": 2}], ids=["whole", "lora"])
def test_a_reward_model_means_the_same_in_transformers(cli, zoo, lora):
    base = zoo.language_model("qwen2")
    settings = {"algorithm": "reward_model", "steps": 2, "batch_size": 4, "policy.model": base}
    run = cli.train(PAIRS, settings | {"policy.lr": 1e-2} | lora)
    model = load_classifier(run.folder / "model")
    assert model.config.pad_token_id == 0  # EOS, as the tokenizer has no pad token.
    assert model.score.weight.std().item() == pytest.approx(41**-0.5, rel=0.3)
    rows = [{"ids": [5, 6, 7, 0]}, {"ids": [5, 0, 7]}]
    assert_logits_match(model, cli.score(run.folder, rows))
    if lora:
        assert_logits_match(model, cli.score(run.folder / "adapter", rows))
        adapted = load_adapter(load_critic(base), run.folder / "adapter")
        adapted.config.pad_token_id = 0
        assert_logits_match(adapted, cli.score(run.folder, rows))


class AveragingPpo(Ppo):
    def step(self, step, rows):
        weights = dict(self.policy.model.named_parameters())
        if step == 1:
            self.ema = {name: weight.detach().clone() for name, weight in weights.items()}
        super().step(step, rows)
        for name, weight in weights.items():
            self.ema[name].lerp_(weight.detach(), 1 - self.settings["policy.ema"])


@pytest.mark.parametrize("lora", [False, True])
def test_the_average_moves_once_a_step(cli, zoo, tmp_path, lora):
    base = zoo.language_model("gpt2")
    changes = {"policy.ema": 0.6, "rl.passes": 2}
    if lora:
        save_adapter(load_language_model(base), tmp_path / "start")
        changes |= {"policy.lora.adapter": tmp_path / "start", "critic.model": base}
    replay = AveragingPpo(cli.train(PROMPTS, ppo(base, changes)))
    if lora:
        replay_with_adapters(replay, policy=load_language_model(base))
    else:
        assert_run_matches(replay)
    model = replay.policy.model
    model.load_state_dict(replay.ema, strict=False)
    saved = load_file(replay.run.folder / "ema" / "model.safetensors")
    for name, weight in (model.merge_and_unload() if lora else model).named_parameters():
        assert_near(saved[name], weight, 2e-6)
    last = load_file(replay.run.folder / "model" / "model.safetensors")
    assert max((saved[name] - last[name]).abs().max() for name in last) > 1e-3


@needs_emulator
@pytest.mark.parametrize(
    ("precision", "margin"), [("fp32", 1e-4), ("bf16", 2**-3), ("fp16", 2**-6)]
)
def test_the_cuda_path_follows_the_cpu(cli, zoo, tmp_path, precision, margin):
    """The margins are those of test_cuda_runs.py."""
    base = zoo.language_model("llama")
    save_adapter(load_language_model(base), tmp_path / "start")
    changes = {"policy.lora.adapter": tmp_path / "start", "policy.recompute": True, "steps": 1}
    settings = dpo(base, changes | {"policy.ema": 0.5})
    wanted = cli.train(PAIRS, settings)
    run = cli.train(PAIRS, settings | {"device": "cuda", "precision": precision}, emulated())
    assert run.series("train/loss")[0] == pytest.approx(math.log(2), abs=1e-7)
    start, expected, got = (
        torch.cat([tensor.flatten() for _, tensor in sorted(adapter_tensors(folder).items())])
        for folder in (tmp_path / "start", wanted.folder / "adapter", run.folder / "adapter")
    )
    assert (got - expected).norm() < margin * (expected - start).norm()
    ids = list(range(5, 25))
    on_cpu, on_cuda = (
        reply_logprobs(load_language_model(r.folder / "ema"), ids[:1], ids[1:])
        for r in (wanted, run)
    )
    assert_near(on_cuda.detach(), on_cpu, margin)


@needs_emulator
@pytest.mark.parametrize(
    ("placement", "exact"),
    [({}, True), ({"generator.devices": "0:1"}, True), ({"generator.device": "cpu"}, False)],
    ids=["one GPU", "two GPUs", "host"],
)
def test_the_generator_gets_the_adapter_by_each_route(cli, zoo, placement, exact):
    changes = {
        **{"device": "cuda", "precision": "bf16" if exact else "fp32", "steps": 2, "batch_size": 2},
        **{f"{role}.devices": "0:0" for role in ("policy", "critic", "reference")},
        **{"policy.lora.rank": 2, "policy.lora.lr": 0.2, "critic.lora.rank": 4},
        **placement,
    }
    env = emulated(gpus=2 if "generator.devices" in placement else 1)
    run = cli.train(PROMPTS, ppo(zoo.language_model("llama"), changes), env)
    assert max(run.series("train/logprob_gap")) <= (0 if exact else 1e-4)
    assert abs(run.series("train/kl")[0]) <= (0 if exact else 1e-4)
    assert abs(run.series("train/kl")[1]) > 1e-2
