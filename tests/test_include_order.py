"""The linter of includes finds each kind of planted fault, and nothing else."""

import subprocess
from pathlib import Path

import pytest

SCRIPT = Path(__file__).with_name("include_order.sh")


def lint(root, path, line):
    for folder in ("actors", "engines", "protocol", "kernels", "base", "include"):
        (root / folder).mkdir()
    (root / path).parent.mkdir(parents=True, exist_ok=True)
    (root / path).write_text(f"#include <sys/stat.h>\n{line}\n")
    return subprocess.run([SCRIPT, root], capture_output=True, text=True, timeout=60, check=False)


@pytest.mark.parametrize(
    ("path", "line", "complaint"),
    [
        ("base/a.c", '#include "kernels/device.h"', "2: base may not include kernels/device.h"),
        ("kernels/cuda/a.cuh", "#  include <protocol/batch.h>", "2: kernels may not"),
        ("protocol/a.h", '#include "engines/text/chat.h"', "2: protocol may not"),
        ("engines/train/a.c", '#include "actors/config/config.h"', "2: engines/train may not"),
        ("engines/text/jinja/a.c", '#include "engines/data/row.h"', "2: engines/text may not"),
        ("actors/cli/a.c", '#include "tests/unit.h"', "2: actors/cli may not"),
        ("base/a.c", '#include "../kernels/device.h"', "2: name ../kernels/device.h from the root"),
        ("engines/new/a.c", "", "1: engines/new has no layer"),
    ],
)
def test_a_planted_fault_is_named(tmp_path, path, line, complaint):
    result = lint(tmp_path, path, line)
    assert result.returncode != 0
    assert result.stdout.startswith(f"{path}:{complaint}")


@pytest.mark.parametrize("header", ["base/log.h", "engines/tensor/ops.h", "engines/models/flat.h"])
def test_includes_may_go_down_or_stay_level(tmp_path, header):
    result = lint(tmp_path, "engines/models/families/a.c", f'#include "{header}"')
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
