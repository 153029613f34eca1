"""Several hosts on one machine: network namespaces that one bridge joins, and nothing else."""

import contextlib
import shutil
import subprocess
import sys
import uuid

import pytest

IP = shutil.which("ip") or "/usr/sbin/ip"
RENAME = (
    "import os, socket, sys; socket.sethostname(sys.argv[1]); os.execv(sys.argv[2], sys.argv[2:])"
)


def ip(*arguments):
    return subprocess.run([IP, *arguments], capture_output=True, text=True, check=True).stdout


class Network:
    """Host 0 holds the bridge."""

    def __init__(self, names):
        self._names = names
        self._spaces = [f"troupe-{uuid.uuid4().hex[:12]}" for _ in names]

    @staticmethod
    def address(host):
        return f"10.77.0.{host + 1}"

    def prefix(self, host):
        """What precedes a command that is to run on that host."""
        rename = ["unshare", "--uts", sys.executable, "-S", "-c", RENAME, self._names[host]]
        return [IP, "netns", "exec", self._spaces[host], *rename]

    def cut(self, host):
        """Packets vanish, and neither end sees its link go down."""
        ip("-n", self._spaces[0], "link", "set", f"port{host}", "nomaster")

    def heal(self, host):
        ip("-n", self._spaces[0], "link", "set", f"port{host}", "master", "eth0", "up")

    def pids(self, host):
        return [int(pid) for pid in ip("netns", "pids", self._spaces[host]).split()]

    def has_connection(self, host):
        return bool(ip("netns", "exec", self._spaces[host], "ss", "-Htn", "state", "established"))

    def build(self, cleanup):
        hub = self._spaces[0]
        for host, space in enumerate(self._spaces):
            ip("netns", "add", space)
            cleanup.callback(ip, "netns", "delete", space)
            if host == 0:
                # Left to itself, a bridge borrows the hardware address of one of its ports.
                ip(
                    "-n",
                    hub,
                    "link",
                    "add",
                    "eth0",
                    "address",
                    "02:00:00:00:00:01",
                    "type",
                    "bridge",
                )
            else:
                peer = ["peer", "name", "eth0", "netns", space]
                ip("-n", hub, "link", "add", f"port{host}", "type", "veth", *peer)
                self.heal(host)
            ip("-n", space, "address", "add", f"{self.address(host)}/24", "dev", "eth0")
            for device in ("lo", "eth0"):
                ip("-n", space, "link", "set", device, "up")
        subprocess.run([*self.prefix(0), "/bin/true"], capture_output=True, check=True)


@contextlib.contextmanager
def hosts(*names):
    network = Network(names)
    with contextlib.ExitStack() as cleanup:
        try:
            network.build(cleanup)
        except (OSError, subprocess.CalledProcessError) as problem:
            cause = getattr(problem, "stderr", problem)
            pytest.skip(f"network namespaces need root and iproute2: {cause}")
        yield network
