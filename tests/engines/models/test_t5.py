"""T5 against transformers."""

import pytest
import torch
from safetensors.torch import load_file

from support.emulator import emulated, needs_emulator
from support.tiny_models import editing_json
from support.tiny_t5 import T5S, T5Sft, load_t5, t5_folder, t5_logprobs
from support.tiny_tokenizers import SENTENCES
from support.torch_models import assert_near
from support.training_checks import PAIRS, adamw, assert_run_matches, dpo, offline, ppo, sgd

pytest_plugins = ["support.fixtures"]

LONG = " ".join(SENTENCES[:4])
ROWS = [
    {"prompt": LONG, "completion": SENTENCES[5]},
    {"prompt": LONG, "completion": "a"},  # A shared prompt.
    {"prompt": "The", "completion": LONG},
    {"prompt": SENTENCES[6], "completion": SENTENCES[7]},
]


def one_step(folder, changes=()):
    return offline("sft", folder, {"steps": 1, **sgd("policy", 1.0), **dict(changes)})


@pytest.mark.parametrize("name", T5S)
@torch.no_grad()
def test_log_probabilities(cli, zoo, name):
    folder = t5_folder(zoo, name)
    model = load_t5(folder)
    for row in cli.score(folder, ROWS):
        assert_near(row["logprobs"], t5_logprobs(model, row["prompt_ids"], row["ids"]))


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("original", {}),
        ("unscaled-tied", {"policy.micro_batch_tokens": 8, "policy.recompute": True}),
        ("flan", {"policy.parallel.tensor": 2}),
        ("original", {"policy.parallel.data": 2, "policy.parallel.zero": 3}),
    ],
    ids=["whole", "recomputed", "tensor ranks", "zero"],
)
def test_gradients_and_export(cli, zoo, name, changes):
    run = cli.train(ROWS, one_step(t5_folder(zoo, name), changes))
    trained = assert_run_matches(T5Sft(run)).policy.model
    exported = load_t5(run.folder / "model")
    assert exported.config.scale_decoder_outputs == trained.config.scale_decoder_outputs
    torch.testing.assert_close(exported.state_dict(), trained.state_dict(), rtol=0, atol=1e-3)


@needs_emulator
def test_on_the_emulated_gpu(cli, zoo):
    changes = {"batch_size": 2, "device": "cuda", "precision": "fp32"}
    assert_run_matches(T5Sft(cli.train(ROWS[1:], one_step(t5_folder(zoo), changes), emulated())))


def test_dpo_starts_even_and_learns(cli, zoo):
    run = cli.train(PAIRS[:4], dpo(t5_folder(zoo), adamw("policy", 0.01)))
    assert run.series("train/margin")[0] == 0
    assert run.series("train/margin")[-1] > 0.1


def test_random_weights_have_the_deviations_of_transformers(cli, zoo):
    folder = t5_folder(zoo, d_model=128, d_ff=512, relative_attention_num_buckets=32)
    run = cli.train(ROWS, one_step(folder, {"policy.init": "random", "policy.lr": 0}))
    torch.manual_seed(0)
    start = load_t5(folder)
    expected = dict(type(start)(start.config).named_parameters())
    for name, weight in load_file(run.folder / "model" / "model.safetensors").items():
        assert weight.std() == pytest.approx(expected[name].std().item(), rel=0.25), name


@pytest.mark.parametrize("key", ["pipeline", "context"])
def test_layouts_that_it_lacks_are_refused(cli, zoo, key):
    run = cli.train(ROWS, one_step(t5_folder(zoo), {f"policy.parallel.{key}": 2}), status=2)
    assert key in run.stderr


def test_it_is_refused_as_a_critic(cli, zoo):
    assert "critic" in cli.train(ROWS, ppo(t5_folder(zoo)), status=2).stderr


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("relative_attention_num_buckets", 2),
        ("relative_attention_max_distance", 6),
        ("decoder_start_token_id", 5000),
        ("dense_act_fn", "mish"),
        ("dropout_rate", 1),
    ],
)
def test_settings_are_refused_by_name(cli, zoo, editable, key, value):
    folder = editable(t5_folder(zoo))
    with editing_json(folder / "config.json") as config:
        config[key] = value
    assert key in cli.error("score", folder, row=ROWS[0])
