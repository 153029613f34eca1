"""Mixtral and Qwen3-MoE against transformers."""

import json

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification

from support.emulator import emulated, needs_emulator
from support.peft_models import load_adapter
from support.tiny_models import editing_json, editing_tensors
from support.tiny_tokenizers import EOS, prompt_of
from support.torch_models import (
    assert_logprobs_match,
    assert_near,
    load_language_model,
    reply_logprobs,
)
from support.torch_offline import RewardModel, Sft, example_logprobs
from support.torch_online import Ppo
from support.training_checks import (
    CHANGE_TOLERANCE,
    EXAMPLES,
    PAIRS,
    PROMPTS,
    ROUNDING,
    adamw,
    layout,
    offline,
    ppo,
    sgd,
)

pytest_plugins = ["support.fixtures"]

# The coefficient is so large that a fault in the balance term would outweigh the rounding.
_SHARED = {"router_aux_loss_coef": 0.5}
_QWEN = {**_SHARED, "model_type": "qwen3_moe", "moe_intermediate_size": 19, "head_dim": 12}
MODELS = {
    "mixtral": {**_SHARED, "model_type": "mixtral", "num_local_experts": 4},
    "qwen3": {**_QWEN, "num_experts": 18, "num_experts_per_tok": 3, "norm_topk_prob": True},
    "qwen3-partly-dense": {
        **_QWEN,
        "num_experts": 6,
        "num_experts_per_tok": 1,
        "num_hidden_layers": 6,
        "decoder_sparse_step": 2,
        "mlp_only_layers": [5],
    },
}
TEXTS = [{"text": prompt_of(length)} for length in (2, 17, 70)]


@pytest.fixture(autouse=True)
def eager_experts(monkeypatch):
    """transformers' default, a grouped product, takes neither float64 nor odd widths."""
    for kind in (AutoModelForCausalLM, AutoModelForSequenceClassification):

        def load(*args, usual=kind.from_pretrained, **keys):
            return usual(*args, experts_implementation="eager", **keys)

        monkeypatch.setattr(kind, "from_pretrained", load)


def folder_of(zoo, name):
    return zoo.language_model("llama", **MODELS[name])


class BalancedSft(Sft):
    def step(self, step, rows):
        # A sample's last token is only predicted, so no router sees it.
        ids = [self.encode(row["prompt"]) + self.encode(row["completion"]) for row in rows]
        longest = max(map(len, ids))
        padded = torch.tensor([row + [EOS] * (longest - len(row)) for row in ids])
        mask = torch.tensor([[1] * len(row) + [0] * (longest - len(row)) for row in ids])
        model = self.policy.model
        balance = model(padded, attention_mask=mask, output_router_logits=True).aux_loss
        self.note(balance_loss=balance)
        coef = self.settings.get("policy.balance_coef", model.config.router_aux_loss_coef)
        self.update_policy(-example_logprobs(self, rows).mean(), step, coef * balance)


def assert_follows(replay):
    """Every metric, and the exported weights as transformers loads them."""
    run = replay.play().run
    for reported, expected in zip(run.metrics, replay.metrics, strict=True):
        for key, value in expected.items():
            assert reported[key] == pytest.approx(value, rel=1e-4, abs=1e-4), key
    for folder, trainer in replay.trainers.items():
        scores = hasattr(trainer.model, "score")
        kind = AutoModelForSequenceClassification if scores else AutoModelForCausalLM
        saved, report = kind.from_pretrained(run.folder / folder, output_loading_info=True)
        assert not any(report.values()), report
        for name, weight in trainer.model.named_parameters():
            change = (weight - trainer.start[name]).abs().max()
            allowed = CHANGE_TOLERANCE * change + ROUNDING * weight.abs().max()
            assert (saved.get_parameter(name) - weight).abs().max() <= allowed, name


@pytest.mark.parametrize("name", MODELS)
def test_scores_and_greedy_replies(cli, zoo, name):
    folder = folder_of(zoo, name)
    model = load_language_model(folder)
    assert_logprobs_match(model, cli.score(folder, TEXTS))
    rows = cli.generate(folder, [prompt_of(3), prompt_of(40)], temperature=0, max_new_tokens=10)
    scored = cli.score(folder, [{"ids": row["prompt_ids"] + row["response_ids"]} for row in rows])
    for row, whole in zip(rows, scored, strict=True):
        ids = torch.tensor([row["prompt_ids"]])
        output = model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=10)
        assert whole["ids"] == output[0].tolist()
        assert row["logprobs"] == whole["logprobs"][len(row["prompt_ids"]) - 1 :]


@pytest.mark.parametrize("name", ["mixtral", "qwen3"])
def test_stacked_experts_give_the_same_bits(cli, zoo, editable, name):
    folder = folder_of(zoo, name)
    stacked = editable(folder)
    save_file(
        load_language_model(folder, torch.float32).state_dict(), stacked / "model.safetensors"
    )
    assert not any("gate_up_proj" in key for key in load_file(folder / "model.safetensors"))
    assert cli.score(stacked, TEXTS) == cli.score(folder, TEXTS)
    with editing_tensors(stacked) as tensors:
        tensors["model.layers.1.mlp.experts.down_proj"].resize_(1, 40, 19)
    assert "model.layers.1.mlp.experts.down_proj" in cli.error("score", stacked)


def test_mixtral_has_its_own_defaults(cli, zoo, editable):
    folder = editable(folder_of(zoo, "mixtral"))
    with editing_json(folder / "config.json") as config:
        for key in ("rope_parameters", "rms_norm_eps", "sliding_window", "num_experts_per_tok"):
            del config[key]
    assert_logprobs_match(load_language_model(folder), cli.score(folder, TEXTS))


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("mixtral", {}),
        ("qwen3", {"policy.micro_batch_tokens": 40, "policy.balance_coef": 2.0}),
        ("qwen3-partly-dense", {"policy.recompute": True}),
    ],
    ids=["whole", "micro-batches", "recomputed"],
)
def test_gradients_with_the_balance_loss(cli, zoo, name, changes):
    settings = offline("sft", folder_of(zoo, name), {"steps": 1, **sgd("policy", 1.0), **changes})
    rows = [EXAMPLES[1], EXAMPLES[1] | {"completion": " a"}, *EXAMPLES[2:4]]  # A shared prompt.
    assert_follows(BalancedSft(cli.train(rows, settings)))


@pytest.mark.parametrize(
    "layouts",
    [
        layout("policy", tensor=2, expert=2) | layout("generator", expert=2),
        layout("policy", expert=2) | layout("reference", expert=2),
    ],
    ids=["tensor ranks", "data ranks"],
)
def test_ppo_samples_what_it_trains(cli, zoo, layouts):
    changes = {
        "steps": 2,
        "batch_size": 3,
        "critic.model": zoo.classifier("llama", **MODELS["mixtral"]),
        **layouts,
    }
    run = cli.train(PROMPTS, ppo(folder_of(zoo, "mixtral"), changes))
    assert run.series("train/logprob_gap") == [0, 0]
    assert_follows(Ppo(run))


def test_a_reward_model_learns_as_in_pytorch(cli, zoo):
    folder = zoo.classifier("llama", pad_token_id=EOS, **MODELS["qwen3"])
    assert_follows(RewardModel(cli.train(PAIRS, offline("reward_model", folder, {"steps": 1}))))


def test_bf16_samples_what_it_trains(cli, zoo):
    run = cli.train(PROMPTS, ppo(folder_of(zoo, "qwen3"), {"steps": 2, "precision": "bf16"}))
    assert run.series("train/logprob_gap") == [0, 0]
    assert all(norm > 0 for norm in run.series("train/grad_norm"))


def test_a_checkpoint_continues_under_another_layout(cli, zoo, tmp_path):
    changes = {**adamw("policy", 1e-3), "output": tmp_path / "run", "batch_size": 2}
    settings = offline("sft", folder_of(zoo, "mixtral"), changes)
    cli.train(EXAMPLES, settings | layout("policy", data=2, expert=2, zero=1) | {"steps": 1})
    run = cli.train(EXAMPLES, settings | {"steps": 2})
    assert "checkpoint-1" in run.stderr
    run.folder = settings["output"]
    assert_follows(BalancedSft(run))


def test_dropout_depends_on_no_cut_of_the_batch(cli, zoo):
    settings = offline("sft", folder_of(zoo, "mixtral"), {"steps": 2, "policy.dropout": 0.2})
    whole = cli.train(EXAMPLES, settings)
    cut = cli.train(
        EXAMPLES, settings | {"policy.micro_batch_tokens": 40, "policy.recompute": True}
    )
    for key in ("train/loss", "train/balance_loss", "train/grad_norm"):
        assert cut.series(key) == pytest.approx(whole.series(key), rel=1e-5)


def test_an_adapter_takes_the_attention(cli, zoo):
    folder = folder_of(zoo, "qwen3-partly-dense")
    settings = offline("sft", folder, {"policy.lora.rank": 2, "policy.lr": 0.3})
    adapter = cli.train(EXAMPLES, settings).folder / "adapter"
    config = json.loads((adapter / "adapter_config.json").read_text())
    assert sorted(config["target_modules"]) == ["k_proj", "o_proj", "q_proj", "v_proj"]
    rows = cli.score(adapter, TEXTS)
    assert rows != cli.score(folder, TEXTS)
    assert_logprobs_match(load_adapter(load_language_model(folder), adapter), rows)
    refused = cli.train(EXAMPLES, settings | {"policy.lora.targets": ["up_proj"]}, status=2)
    assert "up_proj" in refused.stderr


@needs_emulator
def test_on_the_emulated_gpu(cli, zoo):
    folder = folder_of(zoo, "mixtral")
    on_gpu = {"device": "cuda", "precision": "fp32"}
    settings = offline("sft", folder, {"steps": 1, "batch_size": 2, **sgd("policy", 1.0), **on_gpu})
    assert_follows(BalancedSft(cli.train(EXAMPLES, settings, emulated())))
    model = load_language_model(folder)
    for row in cli.generate(folder, ["The", "a"], emulated(), max_new_tokens=4, **on_gpu):
        assert_near(row["logprobs"], reply_logprobs(model, row["prompt_ids"], row["response_ids"]))


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("mixtral", "router_jitter_noise", 0.01),
        ("mixtral", "num_experts_per_tok", 5),
        ("mixtral", "num_experts", 8),
        ("mixtral", "router_aux_loss_coef", -1),
        ("qwen3", "mlp_only_layers", ["0"]),
        ("qwen3", "decoder_sparse_step", 0),
        ("qwen3", "use_sliding_window", True),
    ],
)
def test_settings_are_refused_by_name(cli, zoo, editable, name, key, value):
    folder = editable(folder_of(zoo, name))
    with editing_json(folder / "config.json") as config:
        config[key] = value
    assert key in cli.error("score", folder)


@pytest.mark.parametrize(
    ("name", "sizes", "words"),
    [
        (None, {"tensor": 2, "expert": 2}, ["has no experts", "parallel.expert=1"]),
        ("mixtral", {"data": 1, "expert": 2}, ["does not divide the 1 ", "parallel.data=2"]),
        ("mixtral", {"expert": 2, "zero": 3}, ["expert must divide tensor", "parallel.zero=1"]),
        ("mixtral", {"tensor": 2, "expert": 3}, ["the model's 4 experts"]),
    ],
)
def test_layouts_are_refused_with_ones_that_work(cli, zoo, name, sizes, words):
    folder = folder_of(zoo, name) if name else zoo.language_model("llama")
    run = cli.train(EXAMPLES, offline("sft", folder, layout("policy", **sizes)), status=2)
    assert all(word in run.stderr for word in words), run.stderr
