import pytest

from support.commands import Commands


@pytest.fixture
def commands(troupe, tmp_path):
    return Commands(troupe, tmp_path)
