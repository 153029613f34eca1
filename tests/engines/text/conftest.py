import functools

import pytest

from support.tokenizer_checks import TokenizerChecks
from support.tokenizer_families import FAMILIES


@pytest.fixture
def check(troupe, program, tmp_path):
    return TokenizerChecks(troupe, program, tmp_path)


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """Gives a family's folder and its reference tokenizer."""

    @functools.cache
    def build(family):
        folder, reference = tmp_path_factory.mktemp(family), FAMILIES[family]()
        reference.save(str(folder / "tokenizer.json"))
        return folder, reference

    return build
