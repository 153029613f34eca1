"""A real Slurm of two nodes, each a network namespace, with a config and munge key of its own."""

import contextlib
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import psutil
import pytest

from support.namespaces import hosts
from support.watched_runs import wait_until

NODES = ["node0", "node1"]
PATH = os.environ["PATH"] + ":/usr/sbin"
CONFIG = """\
ClusterName=tests
SlurmctldHost=node0
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket={home}/munge.socket
StateSaveLocation={home}
SlurmdSpoolDir={home}/%n
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/%n.pid
SlurmctldLogFile={home}/slurmctld.log
SlurmdLogFile={home}/%n.log
TmpFS={home}/%n
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SchedulerParameters=batch_sched_delay=0
SlurmdParameters=config_overrides
NodeName=node[0-1] CPUs=2
PartitionName=all Nodes=ALL Default=YES
"""
# `ip netns exec` gives the command mounts of its own.
WITH_HOSTS = 'mount --bind "$0" /etc/hosts && exec "$@"'


class Slurm:
    def __init__(self, network, home):
        self.network, self.home = network, home
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("SLURM")}
        self.env = {**inherited, "PATH": PATH, "SLURM_CONF": str(home / "slurm.conf")}

    def on(self, node, *command):
        return [
            *self.network.prefix(node),
            "/bin/sh",
            "-c",
            WITH_HOSTS,
            self.home / "hosts",
            *command,
        ]

    def call(self, *command, **options):
        result = subprocess.run(
            self.on(0, *command),
            env=self.env,
            capture_output=True,
            text=True,
            timeout=120,
            check=False,
            **options,
        )
        assert result.returncode == 0, result.stderr
        return result.stdout

    def run_job(self, *arguments):
        """Returns the state that the job ends in. `sbatch --wait` polls too seldom."""
        job = self.call("sbatch", "--parsable", *arguments).strip()

        def state():
            return self.call("squeue", "-h", "--states=all", "-j", job, "-o%T").strip()

        wait_until(lambda: time.sleep(0.5) or state() not in {"PENDING", "RUNNING", "COMPLETING"})
        return state()

    def _serve(self, cleanup, node, *command):
        with (self.home / "daemons.log").open("a") as log:
            daemon = subprocess.Popen(self.on(node, *command), env=self.env, stdout=log, stderr=log)
        cleanup.callback(daemon.wait)
        cleanup.callback(daemon.kill)

    def _end_steps(self):
        """slurmstepd leaves its parent, so it is known by the namespace that it is in."""
        for node in range(len(NODES)):
            for pid in self.network.pids(node):
                with contextlib.suppress(psutil.NoSuchProcess):
                    psutil.Process(pid).kill()

    def start(self, cleanup):
        home = self.home
        names = [f"{self.network.address(i)} {name}\n" for i, name in enumerate(NODES)]
        (home / "hosts").write_text("127.0.0.1 localhost\n" + "".join(names))
        (home / "slurm.conf").write_text(CONFIG.format(home=home))
        (home / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")  # v2 asks for systemd.
        (home / "munge.key").touch(0o600)
        (home / "munge.key").write_bytes(os.urandom(128))
        cleanup.callback(self._end_steps)
        files = [f"--{kind}-file={home}/munge.{kind}" for kind in ("key", "pid", "seed")]
        self._serve(cleanup, 0, "munged", "--foreground", f"--socket={home}/munge.socket", *files)
        wait_until((home / "munge.socket").exists)
        self._serve(cleanup, 0, "slurmctld", "-D")
        for node, name in enumerate(NODES):
            (home / name).mkdir()
            self._serve(cleanup, node, "slurmd", "-D", "-N", name)
        wait_until(lambda: self.call("sinfo", "-hN", "-o%T").split() == ["idle"] * len(NODES))


@contextlib.contextmanager
def slurm_cluster():
    for program in ("munged", "slurmctld", "slurmd", "sbatch"):
        if not shutil.which(program, path=PATH):
            pytest.skip(f"{program} is missing; install slurm-wlm")
    with contextlib.ExitStack() as cleanup:
        # Short, as it holds sockets, and open to all, as munged demands.
        home = Path(cleanup.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))
        home.chmod(0o755)
        cluster = Slurm(cleanup.enter_context(hosts(*NODES)), home)
        cluster.start(cleanup)
        yield cluster
