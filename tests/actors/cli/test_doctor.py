"""`troupe doctor`: its output, and what it does without a GPU or with a failing one."""

import json

import pytest

from support.emulator import emulated, needs_emulator


def json_lines(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def listed_cases(troupe):
    return troupe("doctor", "--help").stdout.split("Cases:")[1].split()


def test_a_machine_without_a_gpu_is_healthy(troupe):
    rows = json_lines(troupe("doctor", "--quick", "--json"))
    assert [row["missing"] for row in rows if "missing" in row] in (["cuda"], ["MPI", "cuda"])
    assert "MPI" in [row.get("library", row.get("missing")) for row in rows]
    assert "ZeroMQ" in [row.get("library") for row in rows]
    checks = [row for row in rows if "case" in row]
    assert [(row["device"], row["precision"], row["case"]) for row in checks] == [
        ("cpu", precision, case)
        for precision in ("fp32", "bf16")
        for case in listed_cases(troupe)
        if case != "sleep"
    ]
    assert all(row["passed"] and row["seeds"] > 0 and row["worst"] < 1 for row in checks)


def test_one_case_gives_one_line_and_quick_fewer_seeds(troupe):
    (line,) = troupe("doctor", "--case", "norm", "--precision", "fp32").stdout.splitlines()
    assert line.split()[:4] == ["cpu", "fp32", "norm", "ok"]
    assert "of the bound" in line
    (full,) = json_lines(troupe("doctor", "--case=norm", "--precision=bf16", "--json"))
    (quick,) = json_lines(troupe("doctor", "--case=norm", "--precision=bf16", "--json", "--quick"))
    assert quick["seeds"] < full["seeds"]


def test_a_gpu_that_was_asked_for_must_be_there(troupe):
    result = troupe("doctor", "--device=cuda", env={"TROUPE_CUDA_MODULE": "/absent.so"}, status=1)
    assert "/absent.so" in result.stderr
    assert " ok " not in result.stdout


@needs_emulator
def test_every_case_is_still_tried_after_the_gpu_fails(troupe):
    options = ["--quick", "--json", "--device=cuda", "--precision=bf16"]
    workspace = 32 << 20
    env = emulated(memory=workspace + 100_000, context=0)
    result = troupe("doctor", *options, env=env, status=1)
    checks = [row for row in json_lines(result) if "case" in row]
    assert [row["case"] for row in checks] == listed_cases(troupe)
    assert {"library": "NCCL", "detail": "NCCL 2.28.9"} in json_lines(result)
    failed = [row for row in checks if not row["passed"]]
    assert "failed at an allocation" in failed[0]["failures"]
    assert any(row["passed"] for row in checks[checks.index(failed[0]) :])
    assert f"{len(failed)} of {len(checks)} checks failed" in result.stderr


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("--device tpu", "cpu or cuda"),
        ("--precision int8", "fp32, bf16 or fp16"),
        ("--case matmul", 'unknown case "matmul"'),
        ("--precision fp16", "need a GPU"),
        ("everything", 'unexpected argument "everything"'),
    ],
)
def test_misuse_exits_2(troupe, args, message):
    assert message in troupe("doctor", *args.split(), status=2).stderr
