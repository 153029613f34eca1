"""A run spread over three hosts, whose network fails."""

import contextlib
import json
import shlex
import subprocess
import time

import pytest

from support.live_runs import PPO, ROOT, outcome
from support.namespaces import hosts
from support.watched_runs import wait_until

pytestmark = pytest.mark.unsanitized

NAMES = ["head", "node1", "node2\x1b[2J"]
GUESTS = {1: "generator", 2: "reference"}


class SpreadRun:
    """Each step needs both guests, as the scheduler runs no generator or reference itself."""

    def __init__(self, network, program, folder, cleanup):
        self.network, self.program, self.folder = network, program, folder
        self.output = folder / "spread"
        self._cleanup = cleanup
        self.processes = []

    def start(self, host, *arguments):
        with (self.folder / f"host{host}.log").open("w") as log:
            process = subprocess.Popen(
                [*self.network.prefix(host), self.program, *arguments],
                cwd=ROOT,
                env={"PATH": "/usr/bin:/bin", "HOME": str(self.folder), "CUDA_VISIBLE_DEVICES": ""},
                stderr=log,
            )
        self._cleanup.callback(process.wait)
        self._cleanup.callback(process.kill)
        self.processes.append(process)

    def call(self, host, *arguments, status=0):
        command = [*self.network.prefix(host), self.program, *arguments]
        result = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)
        assert result.returncode == status, result.stderr
        return result

    @property
    def logs(self):
        return "\n".join(path.read_text() for path in sorted(self.folder.glob("host*.log")))

    def status(self):
        assert all(process.poll() is None for process in self.processes), self.logs
        return json.loads(self.call(0, "status", self.output, "--json").stdout)

    def guests(self):
        return [actor for actor in self.status()["actors"] if actor["guest"]]

    def await_steps(self):
        step = self.status()["step"]
        wait_until(lambda: self.status()["step"] >= step + 2)
        assert {(a["host"][:5], a["role"]) for a in self.guests() if a["requests"]} == {
            (f"node{host}", role) for host, role in GUESTS.items()
        }

    @contextlib.contextmanager
    def partition(self):
        for host in GUESTS:
            self.network.cut(host)
        yield
        for host in GUESTS:
            self.network.heal(host)


def join_guests(run):
    wait_until((run.output / "address.json").exists)
    wait_until(lambda: run.status()["join"])
    run.start(1, *shlex.split(run.status()["join"])[1:], "threads=1")
    run.start(2, "actor", "reference", "--join", run.output, "threads=1")


def try_without_the_key(run, address):
    key = run.folder / "other.key"
    key.write_text(64 * "7")
    for arguments in (["stop", address], ["actor", "generator", "--join", address]):
        assert "needs --key-file" in run.call(2, *arguments, status=2).stderr
        refused = run.call(2, *arguments, "--key-file", key, status=2)
        assert "the key is not this run's" in refused.stderr
        assert refused.stdout == ""
    assert run.status()["state"] != "stopping"


def test_a_run_outlasts_partitions_and_strangers(program, troupe, tmp_path):
    common = [*PPO, "eval.every=1000", "checkpoint.every=0"]
    with hosts(*NAMES) as network, contextlib.ExitStack() as cleanup:
        run = SpreadRun(network, program, tmp_path, cleanup)
        address = f"{network.address(0)}:7000"
        spread = ["generator.replicas=0", "reference.replicas=0", f"cluster.listen={address}"]
        spread += ["cluster.heartbeat_timeout=4", "steps=1000000", f"output={run.output}"]
        run.start(0, "run", *common, *spread)
        join_guests(run)
        run.await_steps()
        table = run.call(1, "status", run.output).stdout
        assert "node2?[2J (joined)" in table
        assert "\x1b" not in table

        with run.partition():
            time.sleep(0.3)
        run.await_steps()

        try_without_the_key(run, address)

        with run.partition():
            wait_until(lambda: not any(map(network.has_connection, range(len(NAMES)))))
            wait_until(lambda: not run.guests())
        run.await_steps()

        run.call(1, "stop", run.output)
        assert [process.wait(timeout=300) for process in run.processes] == [0, 0, 0], run.logs

    steps = json.loads(troupe("status", run.output, "--json").stdout)["step"]
    troupe("run", *common, f"steps={steps}", f"output={tmp_path / 'local'}")
    local, spread = outcome(tmp_path / "local"), outcome(run.output)
    assert spread["model"] == local["model"]
    assert spread["samples.jsonl"] == local["samples.jsonl"]
    assert [row["step"] for row in spread["metrics"]] == list(range(steps + 1))
