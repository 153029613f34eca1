"""The command line: help, misuse and exit statuses."""

import json
import re
import subprocess

import pytest


@pytest.fixture
def model(tmp_path):
    (tmp_path / "vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\nhello\nworld\n")
    return tmp_path


def test_version(troupe):
    assert re.fullmatch(r"troupe \d+\.\d+\.\d+\n", troupe("--version").stdout)


def test_every_listed_command_has_help(troupe):
    commands = re.findall(r"^  (\w+) ", troupe("--help").stdout, re.MULTILINE)
    assert "tokenize" in commands
    for command in commands:
        result = troupe(command, "--help")
        assert f"troupe {command}" in result.stdout
        assert result.stderr == ""


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("", "Usage: troupe COMMAND"),
        ("tokenise", 'did you mean "tokenize"?'),
        ("xyzzy", "see `troupe --help`"),
        ("tokenize", "MODEL is missing"),
        ("tokenize m", "--input is missing"),
        ("tokenize m --input", "--input needs a value"),
        ("tokenize m --input a --input=b", "--input is given twice"),
        ("tokenize m --inptu a", "did you mean --input?"),
        ("tokenize m --input a seed=1", "unknown key seed"),
        ("tokenize m --input absent.jsonl", "absent.jsonl: No such file"),
    ],
)
def test_misuse_exits_2(troupe, args, message):
    result = troupe(*args.split(), status=2)
    assert message in result.stderr
    assert result.stdout == ""


def test_text_gets_every_special_token_and_a_prompt_the_leading_ones(troupe, model):
    rows = '{"text": "hello world"}\n{"prompt": "hello world"}\n'
    output = troupe("tokenize", "--input=-", "--", model, stdin=rows).stdout
    assert list(map(json.loads, output.splitlines())) == [{"ids": [2, 5, 6, 3]}, {"ids": [2, 5, 6]}]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"messages": "hello"}, "expected a list of messages"),
        ({"prompt": [{"role": "user"}]}, '"content" is missing'),
        ({"body": "hello"}, 'no field "text", "messages" or "prompt" (the row has "body")'),
    ],
)
def test_a_bad_row_exits_2(troupe, model, row, message):
    rows = model / "rows.jsonl"
    rows.write_text(f"\n{json.dumps(row)}\n")
    error = troupe("tokenize", model, "--input", rows, status=2).stderr
    assert error.startswith(f"error: {rows}:2: ")
    assert message in error


@pytest.mark.parametrize("n_rows", [1, 5000])
def test_a_failed_write_exits_1(program, model, n_rows):
    with open("/dev/full", "w") as full:
        result = subprocess.run(
            [program, "tokenize", model, "--input", "-"],
            input='{"text": "hello"}\n' * n_rows,
            stdout=full,
            stderr=subprocess.PIPE,
            text=True,
            check=False,
        )
    assert result.returncode == 1
    assert "cannot write to standard output: No space left" in result.stderr
