"""Fixtures for chat models. A test file names this module in `pytest_plugins`."""

import functools

import pytest

from support.chat_models import ChatModel, check

pytest_plugins = ["support.fixtures"]


@pytest.fixture(scope="session")
def chat_model(zoo, troupe, tmp_path_factory):
    root = tmp_path_factory.mktemp("chat")
    return functools.cache(lambda kind: ChatModel(zoo, troupe, kind, root / kind))


@pytest.fixture
def sample(troupe, tmp_path):
    return lambda model, row, *keys, **options: check(
        troupe, tmp_path, model.folder, row if isinstance(row, list) else [row], *keys, **options
    )
