"""Public data and model files that are too large to commit. Their tests skip without them."""

import os
from pathlib import Path

import pytest

DATA = Path(os.environ.get("TROUPE_TEST_DATA", Path(__file__).resolve().parents[3] / "shared/data"))
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="needs $TROUPE_TEST_DATA")
