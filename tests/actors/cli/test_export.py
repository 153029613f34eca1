"""`troupe export`, and checkpoints as models, beside transformers, peft and PyTorch."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

from support.commands import Commands
from support.hub_server import REPO, Hub
from support.peak_memory import peak_megabytes
from support.peft_models import load_adapter
from support.tiny_models import editing_tensors
from support.tiny_tokenizers import prompt_of
from support.torch_models import assert_logprobs_match, assert_near, load_language_model
from support.torch_offline import Sft
from support.training_checks import (
    CHANGE_TOLERANCE,
    EXAMPLES,
    PAIRS,
    PROMPTS,
    adamw,
    assert_run_matches,
    offline,
    ppo,
)

pytest_plugins = ["support.fixtures"]

TEXT = [{"text": prompt_of(20)}]
WEIGHTS = "model.safetensors"
CHAT = {"data.chat": True}  # The models have no template, so the run adds one.


def files_of(folder):
    return {
        str(path.relative_to(folder)): path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file()
    }


def flip_last_byte(path):
    content = bytearray(path.read_bytes())
    content[-1] ^= 1
    path.write_bytes(content)


@pytest.fixture(scope="module")
def whole(troupe, zoo, tmp_path_factory):
    """A run of two steps, each saved, whose starting model is gone."""
    scratch = tmp_path_factory.mktemp("whole")
    start = shutil.copytree(zoo.language_model("gpt2"), scratch / "start")
    keys = {"steps": 2, "checkpoint.every": 1, "policy.ema": 0.5, **CHAT}
    run = Commands(troupe, scratch).train(PROMPTS, ppo(start, keys))
    shutil.rmtree(start)
    return run.folder


@pytest.fixture(scope="module")
def adapted(troupe, zoo, tmp_path_factory):
    keys = {"steps": 2, "policy.ema": 0.5, "policy.lora.rank": 3, "critic.lora.rank": 2, **CHAT}
    cli = Commands(troupe, tmp_path_factory.mktemp("adapted"))
    return cli.train(PROMPTS, ppo(zoo.language_model("llama"), keys)).folder


@pytest.mark.parametrize(
    ("kind", "part"),
    [
        *((kind, part) for kind in ("whole", "adapted") for part in ("policy", "ema", "critic")),
        ("adapted", "adapter"),
    ],
)
def test_every_file_is_what_the_run_saved(troupe, request, tmp_path, kind, part):
    run = request.getfixturevalue(kind)
    troupe("export", run / "checkpoint-2", tmp_path / "out", "--part", part)
    assert files_of(tmp_path / "out") == files_of(run / ("model" if part == "policy" else part))
    assert ("chat_template.jinja" in files_of(tmp_path / "out")) == (part != "critic")


@pytest.mark.parametrize("lora", [{}, {"policy.lora.rank": 2}])
def test_an_earlier_reward_model_is_that_of_a_shorter_run(troupe, cli, zoo, tmp_path, lora):
    settings = offline("reward_model", zoo.language_model("qwen2"), lora)
    longer = cli.train(PAIRS, settings | {"steps": 2, "checkpoint.every": 1})
    shorter = cli.train(PAIRS, settings | {"steps": 1})
    troupe("export", longer.folder / "checkpoint-1", tmp_path / "out")
    assert files_of(tmp_path / "out") == files_of(shorter.folder / "model")


@pytest.mark.parametrize(("name", "dtype"), [("bf16", torch.bfloat16), ("fp16", torch.float16)])
def test_half_precision_rounds_as_pytorch_does(troupe, adapted, tmp_path, name, dtype):
    troupe("export", adapted, tmp_path / "out", "--precision", name)
    exact, stored = load_file(adapted / "model" / WEIGHTS), load_file(tmp_path / "out" / WEIGHTS)
    assert {weight.dtype for weight in stored.values()} == {dtype}
    model = AutoModelForCausalLM.from_pretrained(tmp_path / "out", dtype="auto")
    assert model.dtype == dtype
    for key, weight in model.named_parameters():
        assert torch.equal(weight, exact[key].to(dtype))


def test_a_weight_too_large_for_fp16_is_refused(troupe, cli, zoo, editable, tmp_path):
    start = editable(zoo.language_model("gpt2"))
    with editing_tensors(start) as tensors:
        tensors["transformer.wpe.weight"][-1, 0] = 70000
    run = cli.train(EXAMPLES, offline("sft", start, {"steps": 1}))
    result = troupe("export", run.folder, tmp_path / "out", "--precision=fp16", status=2)
    assert "too large for fp16; use bf16" in result.stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.unsanitized
def test_a_large_model_passes_through_in_pieces(program, cli, zoo, editable, whole, tmp_path):
    start = editable(zoo.language_model("gpt2"))
    config = json.loads((start / "config.json").read_text())
    config |= {"n_embd": 512, "n_head": 4, "n_inner": 2048, "n_layer": 4}
    (start / "config.json").write_text(json.dumps(config))
    changes = {"policy.init": "random", "policy.lora.rank": 2, "steps": 1}
    run = cli.train(EXAMPLES, offline("sft", start, changes))
    small = peak_megabytes([program, "export", whole, tmp_path / "small"])
    large = peak_megabytes([program, "export", run.folder, tmp_path / "large"])
    assert (tmp_path / "large" / WEIGHTS).read_bytes() == run.weight_bytes()
    assert len(run.weight_bytes()) > 48 << 20 and large - small < 8


def test_a_checkpoint_is_a_model(cli, zoo, whole, adapted):
    first = whole / "checkpoint-1"
    assert_logprobs_match(load_language_model(first / "policy"), cli.score(first, TEXT))
    base, last = load_language_model(zoo.language_model("llama")), adapted / "checkpoint-2"
    assert_logprobs_match(load_adapter(base, last / "policy"), cli.score(last, TEXT))
    forked, plain = (
        cli.train(EXAMPLES, offline("sft", start, {"steps": 1}))
        for start in (whole / "checkpoint-2", whole / "model")
    )
    assert forked.weight_bytes() == plain.weight_bytes()


def test_the_moments_are_those_of_pytorch(cli, zoo):
    keys = {"steps": 2, **adamw("policy", 0.01)}
    run = cli.train(EXAMPLES, offline("sft", zoo.language_model("gpt2"), keys))
    replay = Sft(run)
    assert_run_matches(replay)
    model, optimizer = replay.policy.model, replay.policy.optimizer
    folder = run.folder / "checkpoint-2" / "policy" / "optimizer"
    assert json.loads((folder / "state.json").read_text())["updates"] == 2
    for moment in ("exp_avg", "exp_avg_sq"):
        saved = load_file(folder / f"{moment}.safetensors")
        assert saved.keys() == dict(model.named_parameters()).keys()
        for name, weight in model.named_parameters():
            wanted = optimizer.state[weight][moment]
            assert_near(
                saved[name] / wanted.abs().max(), wanted / wanted.abs().max(), CHANGE_TOLERANCE
            )


def test_a_run_folder_is_its_newest_good_checkpoint(troupe, whole, editable, tmp_path):
    run = editable(whole)
    flip_last_byte(run / "checkpoint-2" / "policy" / WEIGHTS)
    before = files_of(run)
    result = troupe("export", run / "checkpoint-2", tmp_path / "out", status=2)
    assert f"policy/{WEIGHTS} does not match" in result.stderr
    result = troupe("export", run, tmp_path / "out")
    assert "checkpoint-2 is damaged" in result.stderr
    assert files_of(tmp_path / "out")[WEIGHTS] == before[f"checkpoint-1/policy/{WEIGHTS}"]
    assert files_of(run) == before


def test_only_a_new_or_empty_folder_is_written(troupe, whole, tmp_path):
    (tmp_path / ".export.partial").mkdir()
    (tmp_path / ".export.partial" / "left by a kill").touch()
    troupe("export", whole, ".", cwd=tmp_path)
    assert files_of(tmp_path) == files_of(whole / "model")
    assert "new or empty" in troupe("export", whole, tmp_path, "--part=ema", status=2).stderr
    assert "Not a directory" in troupe("export", whole, tmp_path / WEIGHTS, status=2).stderr
    assert files_of(tmp_path) == files_of(whole / "model")


def test_what_cannot_be_exported_is_named(troupe, whole, tmp_path):
    out = tmp_path / "out"
    for arguments, message in [
        ((whole,), "DIR is missing"),
        ((whole, out, "more"), "unexpected argument"),
        ((whole, out, "--precision=int8"), "fp32, bf16 or fp16"),
        ((whole, out, "--part=best"), "policy, ema, critic or adapter"),
        ((whole, out, "--part=adapter"), "did not set policy.lora"),
        ((whole / "model", out), "neither a checkpoint nor a run folder"),
        ((whole / "checkpoint-3", out), "no such folder"),
    ]:
        assert message in troupe("export", *arguments, status=2).stderr
        assert not out.exists()


def test_an_adapter_is_not_merged_into_other_weights(troupe, cli, zoo, editable, tmp_path):
    base = editable(zoo.language_model("gpt2"))
    run = cli.train(EXAMPLES, offline("sft", base, {"steps": 1, "policy.lora.rank": 2}))
    flip_last_byte(base / WEIGHTS)
    assert "is not the base" in troupe("export", run.folder, tmp_path / "out", status=2).stderr
    troupe("export", run.folder, tmp_path / "out", "--part=adapter")
    assert files_of(tmp_path / "out") == files_of(run.folder / "adapter")


@pytest.fixture
def hub(monkeypatch, tmp_path):
    hub = Hub()
    hub.use(monkeypatch, tmp_path / "cache")
    yield hub
    hub.close()


def test_a_base_is_fetched_again_at_the_commit_that_was_trained(troupe, cli, zoo, hub, tmp_path):
    hub.publish(files_of(zoo.language_model("gpt2")))
    run = cli.train(EXAMPLES, offline("sft", REPO, {"steps": 1, "policy.lora.rank": 2}))
    hub.publish(files_of(zoo.language_model("gpt2", seed=1)))
    shutil.rmtree(tmp_path / "cache")
    troupe("export", run.folder, tmp_path / "out")
    assert files_of(tmp_path / "out") == files_of(run.folder / "model")
    for part, message in ("ema", "did not set policy.ema"), ("critic", "has no critic"):
        result = troupe("export", run.folder, tmp_path / part, "--part", part, status=2)
        assert message in result.stderr


def test_an_adapter_of_random_weights_is_a_model_only_once_exported(troupe, cli, zoo, tmp_path):
    changes = {"policy.init": "random", "policy.lora.rank": 2, "steps": 1}
    run = cli.train(EXAMPLES, offline("sft", zoo.language_model("gpt2"), changes))
    assert "adapts random weights" in cli.error("score", run.folder / "checkpoint-1")
    troupe("export", run.folder, tmp_path / "merged")
    assert (tmp_path / "merged" / "model.safetensors").read_bytes() == run.weight_bytes()
