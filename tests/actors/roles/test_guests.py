"""Actors that are started by hand, which must leave a run's weights as they would have been."""

import json
import os
import shutil
import signal
import socket
import subprocess

import psutil
import pytest
import yaml
from transformers import AutoModelForCausalLM

from support.emulator import emulated, needs_emulator
from support.peft_models import save_adapter
from support.tiny_models import editing_json, editing_tensors
from support.watched_runs import ROOT, count_rows, read_rows, wait_until

pytest_plugins = ["support.fixtures"]

TINY = ["configs/ppo_tiny.yaml", "steps=3", "batch_size=4", "threads=1", "data.eval=null"]
TINY += ["generator.max_new_tokens=4", "reward.rule=length", "reward.pattern=null"]
LISTEN, ENDLESS = "cluster.listen=127.0.0.1:0", "steps=1000000"
ROLES = ["generator", "reference", "reward"]
# Runs a command that sees the folder, its first argument, as empty.
HIDING = ["unshare", "-Urm", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"']


class Process(subprocess.Popen):
    def __init__(self, command, log, env):
        self._log = log
        with log.open("w") as errors:
            super().__init__([*map(str, command)], cwd=ROOT, env=os.environ | env, stderr=errors)

    @property
    def log(self):
        return self._log.read_text()

    def reaches(self, condition):
        wait_until(lambda: condition() or self.poll() is not None)
        assert condition(), self.log

    def ends(self, status=0):
        assert self.wait(timeout=120) == status, self.log
        return self.log


class Stage:
    """A run that waits for guests, and the guests."""

    def __init__(self, program, troupe, folder):
        self._program, self._troupe, self._processes = program, troupe, []
        self.folder, self.output, self.cache = folder, folder / "run", folder / "cache"
        self.settings, self.env, self.scheduler, self.listen = [], {}, None, LISTEN

    def _start(self, *command, env=None):
        log = self.folder / f"process{len(self._processes)}.log"
        env = {"XDG_CACHE_HOME": str(self.cache), **(self.env if env is None else env)}
        self._processes.append(Process(command, log, env))
        return self._processes[-1]

    def run(self, *settings, without=("generator",)):
        self.settings = [*TINY, *settings]
        absent = [f"{role}.replicas=0" for role in without]
        self.scheduler = self._start(
            self._program, "run", *self.settings, *absent, self.listen, f"output={self.output}"
        )
        self.scheduler.reaches(lambda: self.address().get("pid") == self.scheduler.pid)
        self.scheduler.reaches(lambda: self.address().get("remote"))

    def address(self):
        path = self.output / "address.json"
        return json.loads(path.read_text()) if path.exists() else {}

    def join(self, role, *settings, tcp=False, hidden=None, env=None, **changes):
        address = self.address() | changes
        target = [address["remote"], "--key-file", address["key_file"]] if tcp else [self.output]
        command = [self._program, "actor", role, "--join", *target, "threads=1", *settings]
        return self._start(*([*HIDING, hidden] if hidden else []), *command, env=env)

    def advance(self):
        wanted = count_rows(self.output) + 3
        self.scheduler.reaches(lambda: count_rows(self.output) >= wanted)

    def finish(self, *guests, stop=False):
        """The guests have served, and the weights are those of a run without them."""
        if stop:
            self.scheduler.terminate()
        for guest in guests:
            assert "served 0 " not in guest.ends() and "served" in guest.log
        self.scheduler.ends()
        steps, plain = read_rows(self.output)[-1]["step"], self.folder / "plain"
        self._troupe("run", *self.settings, f"steps={steps}", f"output={plain}", env=self.env)
        ours, theirs = (run / "model" / "model.safetensors" for run in (self.output, plain))
        assert ours.read_bytes() == theirs.read_bytes()

    def close(self):
        for process in self._processes:
            process.kill()
            process.wait()


@pytest.fixture
def stage(program, troupe, tmp_path):
    made = Stage(program, troupe, tmp_path)
    yield made
    made.close()


@pytest.fixture(scope="module")
def models(zoo, tmp_path_factory):
    """A policy in shards, an adapter of it, and two reward models."""
    folder = tmp_path_factory.mktemp("models")
    whole = zoo.language_model("llama", num_hidden_layers=1)
    shutil.copytree(whole, folder / "whole")
    shutil.copytree(whole, folder / "policy", ignore=shutil.ignore_patterns("*.safetensors"))
    AutoModelForCausalLM.from_pretrained(whole).save_pretrained(
        folder / "policy", max_shard_size="60KB"
    )
    assert (folder / "policy" / "model.safetensors.index.json").exists()
    save_adapter(AutoModelForCausalLM.from_pretrained(folder / "policy"), folder / "adapter")
    shutil.copytree(zoo.classifier("llama", num_hidden_layers=1), folder / "judge")
    shutil.copytree(zoo.classifier("bert"), folder / "reader")
    return folder


@pytest.fixture
def hidden(models):
    probe = shutil.which("unshare") and subprocess.run([*HIDING, models, "true"], check=False)
    if not probe or probe.returncode:
        pytest.skip("needs mount namespaces")
    return models


def pretrained(model):
    return [f"policy.model={model}", "policy.init=pretrained"]


def two_rewards(models):
    sources = [{"name": "rule", "rule": "length"}]
    sources += [{"name": name, "model": str(models / name)} for name in ("judge", "reader")]
    return ["reward=null", f"reward.sources={json.dumps(sources)}"]


def test_guests_of_each_role_join_by_the_folder(stage, models):
    stage.run(*pretrained(models / "policy"), *two_rewards(models), without=ROLES)
    stage.finish(
        stage.join("generator", "generator.max_sequences=1", "cache_tokens=64", "device=cpu"),
        stage.join("reference", "micro_batch_tokens=1"),
        stage.join("reward"),
    )
    assert not stage.cache.exists()


def test_guests_of_another_host_fetch_what_their_role_needs(stage, hidden):
    settings = [*pretrained(hidden / "policy"), *two_rewards(hidden), "rl.max_staleness=1"]
    evaluating = ["data.eval=configs/data/tiny_prompts_held_out.jsonl", "eval.max_rows=2"]
    stage.run(*settings, *evaluating, "steps=4", "eval.every=1", without=ROLES)
    generator, reference, reward = (stage.join(role, tcp=True, hidden=hidden) for role in ROLES)
    stage.finish(generator, reference, reward)
    assert "fetched policy.model/model-0" not in generator.log
    assert "fetched reference.model/model-00001" in reference.log
    assert "fetched reward.model.2/model.safetensors" in reward.log


def test_adapters_and_their_bases_are_fetched(stage, hidden):
    adapters = [
        f"policy.lora.adapter={hidden / 'adapter'}",
        f"reference.model={hidden / 'adapter'}",
    ]
    stage.run(*pretrained(hidden / "policy"), *adapters, without=ROLES[:2])
    stage.finish(*(stage.join(role, tcp=True, hidden=hidden) for role in ROLES[:2]))


def test_a_copy_of_the_model_serves_and_another_model_is_turned_away(stage, models, editable):
    stage.run(*pretrained(models / "whole"), "policy.lora.rank=2", "rl.max_staleness=1")
    other = editable(models / "whole")
    with editing_tensors(other) as tensors:
        tensors["model.norm.weight"][0] += 1
    refused = stage.join("generator", f"model={other}", tcp=True).ends(2)
    assert "another model" in refused and "model.safetensors differs" in refused
    shutil.copytree(models / "whole", other, dirs_exist_ok=True)
    with editing_json(other / "config.json") as config:
        config["rms_norm_eps"] = 0.5
    assert "config.json differs" in stage.join("reference", f"model={other}").ends(2)

    shutil.copytree(models / "whole", other, dirs_exist_ok=True)
    (other / "added_tokens.json").write_text("The run has no such file, so it is not read.")
    stage.finish(stage.join("generator", f"model={other}"))
    assert not (stage.cache / "troupe" / "blobs").exists()


def test_a_guest_that_cannot_serve_says_why(stage, troupe):
    stage.run()
    deaf = socket.socket()
    deaf.bind(("127.0.0.1", 0))
    astray = stage.join("reward", tcp=True, remote=f"127.0.0.1:{deaf.getsockname()[1]}")
    assert "computes on the CPU" in stage.join("generator", "device=cuda").ends(2)
    assert "starts its policy itself" in stage.join("policy").ends(2)
    assert "computes in fp32" in stage.join("reference", "precision=bf16").ends(2)
    assert "has no model" in stage.join("reward", "model=configs/tiny_model").ends(2)
    key = stage.folder / "other.key"
    troupe("run", *TINY, f"output={stage.folder / 'other'}", LISTEN, f"cluster.key_file={key}")
    assert "key" in stage.join("reward", tcp=True, key_file=key).ends(2)
    stage.finish(stage.join("generator"))
    with deaf:
        assert "nothing listens" in astray.ends(2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["policy", "--rank", "-1"], "--rank takes a whole number"),
        (["critic", "--launch", "1"], "for the run's own actors"),
        (["generator", "temperature=0.5"], "cannot set temperature"),
        (["generator", "reference.threads=1"], "cannot set reference.threads"),
        (["reward", "cache_tokens=64"], "cannot set cache_tokens"),
        (["reward", "thread=1"], "did you mean threads"),
        (["reward", "threads=many"], "threads"),
        (["reward", "model=./absent"], "no such folder"),
        (["reward"], "no run is live"),
    ],
)
def test_bad_usage_is_refused_before_joining(troupe, tmp_path, arguments, message):
    assert message in troupe("actor", *arguments, "--join", tmp_path, status=2).stderr


def test_a_signal_drains_a_guest(stage):
    stage.run(ENDLESS)
    for tcp, number in ((False, signal.SIGINT), (True, signal.SIGTERM)):
        guest = stage.join("generator", tcp=tcp)
        stage.advance()
        guest.send_signal(number)
        assert "left the run" in guest.ends()
    last = stage.join("generator")
    stage.advance()
    stage.finish(last, stop=True)


def test_a_second_signal_quits_at_once(stage):
    stage.run(ENDLESS)
    hasty = stage.join("generator")
    stage.advance()
    scheduler = psutil.Process(stage.scheduler.pid)
    scheduler.suspend()
    threads = [psutil.Process(thread.id) for thread in scheduler.threads()]
    wait_until(lambda: all(thread.status() == psutil.STATUS_STOPPED for thread in threads))
    hasty.terminate()
    hasty.reaches(lambda: "leaving" in hasty.log)
    hasty.terminate()
    assert "without draining" in hasty.ends(1)


def test_guests_outlive_a_scheduler_that_is_killed_and_resumed(stage):
    with socket.create_server(("127.0.0.1", 0)) as free:
        stage.listen = f"cluster.listen=127.0.0.1:{free.getsockname()[1]}"
    settings = [ENDLESS, "checkpoint.every=2"]
    stage.run(*settings, without=ROLES[:2])
    guests = [stage.join("generator", tcp=True), stage.join("reference")]
    stage.scheduler.reaches(lambda: list(stage.output.glob("checkpoint-*[0-9]")))
    stage.scheduler.kill()
    stage.scheduler.wait()
    stage.run(*settings, without=ROLES[:2])
    stage.advance()
    stage.finish(*guests, stop=True)
    assert all("joining again" in guest.log for guest in guests)


@needs_emulator
@pytest.mark.parametrize("policy", ["cuda", "cpu"])
def test_guests_on_a_gpu(stage, policy):
    """With the policy on the CPU, the weights travel as plain fp32."""
    stage.env = emulated(gpus=2)
    small = ["batch_size=1", "generator.max_new_tokens=2", "algorithm=remax", "rl.kl_coef=0"]
    stage.run(*small, "critic=null", f"policy.device={policy}", "rl.max_staleness=1")
    assert "computes on a GPU" in stage.join("generator", env={}).ends(2)
    stage.finish(stage.join("generator", "devices=1", tcp=True))
    assert yaml.safe_load((stage.folder / "plain" / "config.yaml").read_text())["device"] == policy
