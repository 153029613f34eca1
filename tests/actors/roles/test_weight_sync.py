"""A generator gets the policy's weights whatever their layouts and hosts."""

import contextlib
import json
import os
import shlex
import shutil
import subprocess

import pytest

from support.live_runs import ROOT, outcome
from support.namespaces import hosts
from support.watched_runs import read_rows, wait_until

# Every update moves the weights, so a generator that missed one would show a gap.
RUN = ["configs/ppo_tiny.yaml", "algorithm=grpo", "rl.samples_per_prompt=3", "rl.kl_coef=0"]
RUN += ["steps=3", "batch_size=3", "threads=1", "reward.rule=length", "reward.pattern=null"]
RUN += ["data.eval=null", "checkpoint.keep=0"]
# What a user's own mpiexec needs as root, and on one core.
MPI = ["OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM"]
MPI += ["OMPI_MCA_rmaps_base_oversubscribe"]
HOSTS = ("head", "trainers", "samplers")


def assert_no_gap(output):
    rows = read_rows(output)
    assert all(row["train/grad_norm"] > 0 for row in rows)
    assert [row["train/logprob_gap"] for row in rows] == [0, 0, 0]


class Spread:
    """A run whose scheduler is on the first of three hosts."""

    def __init__(self, program, folder, cleanup):
        self.program, self.output, self._cleanup = program, folder / "spread", cleanup
        self.network = cleanup.enter_context(hosts(*HOSTS))
        self._log = cleanup.enter_context((folder / "log").open("a+"))
        self._processes = []

    def start(self, host, words):
        words = [self.program if word == "troupe" else word for word in words]
        process = subprocess.Popen(
            [*self.network.prefix(host), shutil.which(words[0]), *words[1:]],
            cwd=ROOT,
            env=os.environ | dict.fromkeys(MPI, "1") | {"XDG_CACHE_HOME": str(self.output.parent)},
            stderr=self._log,
        )
        self._cleanup.callback(process.wait)
        self._cleanup.callback(process.terminate)
        self._processes.append(process)

    def begin(self, *settings):
        listen = f"cluster.listen={self.network.address(0)}:7000"
        self.start(0, ["troupe", "run", *RUN, listen, f"output={self.output}", *settings])
        wait_until((self.output / "address.json").exists)

    def awaited(self):
        command = [*self.network.prefix(0), self.program, "status", self.output, "--json"]
        status = json.loads(subprocess.check_output(command))
        return {entry["role"]: shlex.split(entry["command"]) for entry in status["awaited"]}

    def seat(self, **places):
        wait_until(lambda: self.awaited().keys() == places.keys())
        for role, command in self.awaited().items():
            self.start(places[role], command)

    def finish(self):
        def statuses():
            return {process.poll() for process in self._processes}

        wait_until(lambda: any(statuses()) or None not in statuses())
        self._log.seek(0)
        log = self._log.read()
        assert statuses() == {0} and "cannot take" not in log, log


@pytest.fixture
def spread(program, tmp_path):
    with contextlib.ExitStack() as cleanup:
        yield Spread(program, tmp_path, cleanup)


def test_parts_are_relayed_between_two_other_hosts(spread):
    layouts = ["policy.parallel={tensor: 2, pipeline: 2}", "generator.parallel.tensor=2"]
    spread.begin("cluster.launcher=external", *layouts)
    spread.seat(policy=1, generator=2, reward=0)
    spread.finish()
    assert_no_gap(spread.output)


def test_whole_weights_are_relayed_while_the_policy_trains(troupe, spread, tmp_path):
    settings = ["policy.parallel.data=2", "rl.max_staleness=1"]
    spread.begin("cluster.launcher=external", *settings)
    spread.seat(policy=1, generator=0, reward=0)
    spread.finish()
    troupe("run", *RUN, *settings, f"output={tmp_path / 'local'}")
    assert outcome(spread.output) == outcome(tmp_path / "local")


def test_a_guest_fetches_the_adapter_of_a_sharded_policy(spread):
    spread.begin("policy.parallel={data: 2, zero: 3}", "policy.lora.rank=2", "generator.replicas=0")
    spread.start(2, ["troupe", "actor", "generator", "--join", spread.output, "threads=1"])
    spread.finish()
    assert_no_gap(spread.output)


def test_older_versions_are_kept_in_parts(troupe, tmp_path):
    """A generator that took another version would give other log-probabilities."""
    stale = [*RUN, "rl.max_staleness=1", "policy.grad_clip=0"]
    troupe("run", *stale, f"output={tmp_path / 'whole'}")
    troupe("run", *stale, "policy.parallel.pipeline=2", f"output={tmp_path / 'parts'}")
    whole, parts = (outcome(tmp_path / name)["samples.jsonl"] for name in ("whole", "parts"))
    for lines in zip(whole.splitlines(), parts.splitlines(), strict=True):
        wanted, found = map(json.loads, lines)
        assert found["response"] == wanted["response"]
        assert found["logprobs"] == pytest.approx(wanted["logprobs"], abs=1e-4)
