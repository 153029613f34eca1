"""W&B's address below HTTP: a port that refuses, and one that must never be dialled."""

import select
import socket

import pytest

from support.live_runs import outcome
from support.watched_runs import ONLINE

pytest_plugins = ["support.telemetry_fixtures"]


@pytest.fixture
def port():
    """It refuses connections until it listens."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield bound


def test_a_refusing_port_changes_nothing_and_offline_dials_none(watched, port, tmp_path):
    env = {"WANDB_BASE_URL": f"http://127.0.0.1:{port.getsockname()[1]}"}
    said = watched(*ONLINE, "logging.wandb.finish_timeout=0.1", name="refused", env=env)
    assert "wandb sync" in said

    port.listen()
    watched(*ONLINE, "logging.wandb.mode=offline", name="offline", env=env)
    assert select.select([port], [], [], 0)[0] == []
    assert outcome(tmp_path / "refused") == outcome(tmp_path / "offline")
