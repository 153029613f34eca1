"""Fixtures for the comparisons with PyTorch. A test file names this module in `pytest_plugins`."""

import shutil

import pytest
import torch
import transformers

from support.commands import Commands
from support.tiny_models import Zoo


@pytest.fixture(scope="session")
def zoo(tmp_path_factory):
    torch.set_num_threads(1)  # On models this small, more threads only wait for each other.
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return Zoo(tmp_path_factory.mktemp("zoo"))


@pytest.fixture
def cli(troupe, tmp_path):
    return Commands(troupe, tmp_path)


@pytest.fixture
def editable(tmp_path):
    """Copies a model folder, for a test that changes it."""
    return lambda folder: shutil.copytree(folder, tmp_path / "edited")
