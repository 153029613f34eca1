"""Runs on emulated GPUs: where the actors go, how weights travel, and what memory they take."""

import ctypes
import json

import pytest
import torch
import yaml

from support.emulator import emulated, needs_emulator
from support.tiny_tokenizers import prompt_of
from support.torch_online import Remax
from support.training_checks import adamw, assert_run_matches, ppo, remax

pytest_plugins = ["support.fixtures"]
pytestmark = [pytest.mark.unsanitized, needs_emulator]

ROWS = [{"prompt": prompt_of(3)}, {"prompt": prompt_of(5)}]
SMALL = {"steps": 2, "batch_size": 2, "generator.max_new_tokens": 3}
ROLES = ["policy", "reference", "reward", "critic", "generator"]
WORKSPACE_BYTES = 32 << 20  # What the module takes beside its context.
VISIBLE = {"CUDA_VISIBLE_DEVICES": "0"}  # The emulator ignores it, but "" silences a warning.


@pytest.fixture(scope="module")
def model(zoo):
    return zoo.language_model("llama", num_hidden_layers=1)


@pytest.fixture(scope="module")
def five(zoo, model):
    """PPO with a model in every role, and every reply as long as it may be."""
    judge = zoo.classifier("llama", num_hidden_layers=1)
    changes = {**SMALL, **adamw("policy", 1e-2), **adamw("critic", 1e-2), "reward.model": judge}
    return ppo(model, changes | {"generator.min_new_tokens": 3, "rl.passes": 2})


def resolved(run):
    return yaml.safe_load((run.folder / "config.yaml").read_text())


def plan_of(troupe, run, env, *overrides):
    config = run.folder.with_suffix(".json")
    return json.loads(troupe("check", config, "--json", *overrides, env=env).stdout)


def outcome(run):
    return run.weight_bytes(), run.weight_bytes("critic"), run.samples


def sleeps(run, role):
    return (run.folder / "logs" / f"{role}.log").read_text().count("offloaded")


def has_driver():
    try:
        return bool(ctypes.CDLL("libcuda.so.1"))
    except OSError:
        return False


@pytest.mark.skipif(has_driver(), reason="this machine has a driver")
def test_a_machine_without_cuda_uses_the_cpu_and_says_what_a_gpu_needs(cli, model):
    run = cli.train(ROWS, remax(model, SMALL), VISIBLE)
    assert resolved(run)["device"] == "cpu" and "CPU" not in run.stderr
    refused = cli.train(ROWS, remax(model, {"device": "cuda"}), VISIBLE, status=2)
    assert "libcuda.so.1" in refused.stderr and not refused.folder.exists()
    assert "libcuda.so.1" in cli.error("score", model, "device=cuda")


@pytest.mark.parametrize(
    ("machine", "problem", "warns"),
    [
        ({"gpus": 0}, "no GPU", False),
        ({"capability": 75}, "compute capability 7.5", True),
        ({"driver": 11000}, "update the driver", True),
    ],
)
def test_an_unusable_gpu_is_explained(troupe, machine, problem, warns):
    words, env = ["check", "configs/ppo_tiny.yaml"], emulated(**machine) | VISIBLE
    auto = troupe(*words, "--json", env=env)
    assert json.loads(auto.stdout)["actors"][0]["device"] == "cpu"
    assert auto.stderr.count("warning") == auto.stderr.count(problem) == warns
    assert problem in troupe(*words, "device=cuda", env=env, status=2).stderr
    doctor = troupe("doctor", "--quick", "--case", "gather", env=env, status=int(warns))
    assert ("no GPU can be used" in doctor.stderr) == warns and "FAIL" not in doctor.stdout


def test_a_card_too_full_to_open_is_explained(troupe, model):
    words = ["generate", model, "--prompt", "the"]
    error = troupe(*words, env=emulated(memory=100_000_000), status=1).stderr
    assert "out of memory" in error and "other programs" in error


def test_generate_names_a_setting_that_the_cpu_does_not_use(troupe, model):
    words = ["generate", model, "--prompt", "the", "max_new_tokens=1", "device=cpu", "devices=0"]
    assert "not used while device is cpu: devices" in troupe(*words).stderr


def test_five_actors_train_alike_on_one_card_and_on_several(cli, troupe, five, tmp_path):
    together = cli.train(ROWS, five, emulated())
    config = resolved(together)
    for role in ROLES:
        own = config | config[role]
        chosen = [own[key] for key in ("device", "precision", "devices", "offload")]
        assert chosen == ["cuda", "bf16", ["0:0"], "none"]
    assert config["rl"]["recompute_logprobs"] is False
    assert together.series("train/logprob_gap") == [0, 0]
    assert together.series("train/kl")[0] == 0 != together.series("train/kl")[1]

    changes = {"policy.devices": ["0:1"], "generator.devices": 2}
    changes |= {"policy.recompute": True, "critic.recompute": True}
    apart = cli.train(ROWS, five | changes, emulated(gpus=3, peer_access=False))
    assert resolved(apart)["critic"]["devices"] == ["0:0"]
    assert outcome(apart) == outcome(together)

    saved = ["check", apart.folder / "config.yaml", "--json"]
    moved = json.loads(troupe(*saved, "device=cpu", "precision=fp32", env=emulated()).stdout)
    assert {(a["device"], a["precision"]) for a in moved["actors"]} == {("cpu", "fp32")}
    assert "or auto" in troupe(*saved, env=emulated(), status=2).stderr
    troupe(*saved, *(f"{role}.devices=auto" for role in ROLES), env=emulated())

    assert resolved(apart)["reference"]["devices"] == ["0:2", "0:0-1"]
    more = json.loads(troupe(*saved, "reference.replicas=2", env=emulated(gpus=3)).stdout)
    assert more["actors"][1]["devices"] == ["0:2", "0:0"]

    again = tmp_path / "again"
    troupe("run", together.folder / "config.yaml", f"output={again}", env=emulated(gpus=2))
    assert (again / "model" / "model.safetensors").read_bytes() == together.weight_bytes()


def test_offload_keeps_a_full_card_within_the_plan_and_changes_no_bit(cli, troupe, five, tmp_path):
    # Arenas that dwarf the rounding of allocations, but that the run hardly touches.
    five = five | {f"{role}.micro_batch_tokens": 65536 for role in ROLES}
    idle = {f"{role}.offload": "idle" for role in ROLES}
    roomy = cli.train(ROWS, five | idle, emulated())
    assert not any(sleeps(roomy, role) for role in ROLES)

    plan = plan_of(troupe, roomy, emulated())
    (card,) = plan["gpus"]
    memory = int(card["planned_bytes"] / 0.97) + 1000
    sizes = [actor["state_bytes"] + actor["work_bytes"] for actor in plan["actors"]]
    # The processes take all of the card but the largest actor's share, and a little for rounding.
    slack = 20 << 20
    assert min(sizes) > slack
    own = (memory - max(sizes) - slack) // len(ROLES) - WORKSPACE_BYTES
    full = emulated(memory=memory, context=own, ledger=tmp_path / "ledger")
    run = cli.train(ROWS, five, full)
    assert outcome(run) == outcome(roomy)
    assert run.series("train/length") == [3, 3]
    assert all(sleeps(run, role) for role in ROLES)
    # After loading, after the first publishing and once a pass and after the last checkpoint: never
    # between a loss and its step.
    assert sleeps(run, "policy") <= 2 + 2 * 2 + 1

    refused = cli.train(ROWS, five | dict.fromkeys(idle, "none"), full, status=2)
    assert "policy.offload=idle" in refused.stderr and not refused.folder.exists()


def test_memory_that_others_hold_fails_the_load_with_advice(cli, model):
    settings = remax(model, {**SMALL, "policy.micro_batch_tokens": 1 << 20})
    run = cli.train(ROWS, settings, emulated(memory=24 << 30, context=23 << 30), status=1)
    assert "out of memory" in run.stderr and "nvidia-smi" in run.stderr and not run.metrics


@pytest.mark.parametrize("on_cpu", ["generator", "policy"])
def test_weights_cross_between_cpu_and_gpu(cli, zoo, on_cpu):
    changes = {**SMALL, "precision": "fp32", f"{on_cpu}.device": "cpu"}
    run = cli.train(ROWS, remax(zoo.language_model("gpt2", n_layer=1), changes), emulated())
    assert resolved(run)["rl"]["recompute_logprobs"] is True
    assert 0 < max(run.series("train/logprob_gap")) < 1e-4
    assert_run_matches(Remax(run))


class CorrectedRemax(Remax):
    """For a sampler that is not the policy, whose own entropy and KL are then not comparable."""

    @torch.no_grad()
    def weights(self, episode):
        ratios = (episode.logprobs - torch.tensor(episode.sample["logprobs"])).exp()
        assert (ratios - 1).abs().max() > 1e-3
        return super().weights(episode) * ratios.clamp(max=2)

    def note(self, **values):
        self.notes.pop("entropy", None)
        values.pop("kl", None)
        super().note(**values)


def test_remax_corrects_for_a_sampler_of_lower_precision(cli, model):
    changes = {**SMALL, "policy.device": "cpu", "reference.device": "cpu"}
    assert_run_matches(CorrectedRemax(cli.train(ROWS, remax(model, changes), emulated())))


def test_fp16_skips_quietly_while_it_lowers_its_scale(cli, model):
    changes = {**SMALL, "precision": "fp16", "steps": 1, "rl.passes": 16}
    changes |= {"rl.missing_eos_penalty": 1000, "generator.min_new_tokens": 3, "critic.lr": 0}
    run = cli.train(ROWS, ppo(model, changes | {"policy.lr": 1e-6}), emulated())
    (step,) = run.metrics
    halvings = [(1 << 16) / step[f"train/{name}"] for name in ("loss_scale", "value_loss_scale")]
    assert min(halvings) > 2**5
    assert 2 ** step["train/skipped_updates"] == halvings[0] * halvings[1]
    assert step["train/grad_norm"] > 0 and "not finite" not in run.stderr
