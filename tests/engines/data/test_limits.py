"""Every file past a limit of docs/files.md is refused by name, within 1 GiB of memory."""

import gzip
import resource
import shutil
import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.unsanitized

ROOT = Path(__file__).resolve().parents[3]
TINY_MODEL = ROOT / "configs" / "tiny_model"
CHECK = ["check", "configs/ppo_tiny.yaml"]
MEMORY = 1 << 30
PROCESSOR_SECONDS = 60  # Ends work that is quadratic in these sizes; none takes two seconds.


@pytest.fixture
def refusal(program):
    # The sanitizer's shadow memory needs all of the address space.
    is_sanitized = b"__asan_init" in program.read_bytes()

    def set_limits():
        resource.setrlimit(resource.RLIMIT_CPU, (PROCESSOR_SECONDS, PROCESSOR_SECONDS))
        if not is_sanitized:
            resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))

    def run(*arguments):
        result = subprocess.run(
            [program, *arguments], cwd=ROOT, capture_output=True, text=True, preexec_fn=set_limits
        )
        assert result.returncode == 2, result.stderr
        return result.stderr

    return run


def written(path, text):
    path.write_text(text)
    return path


def bomb(path, start, unit):
    path.write_bytes(gzip.compress(start) + gzip.compress(unit * ((1 << 20) // len(unit))) * 2048)
    return path


def nested_aliases():
    levels = [f"a{i}: &a{i} [{f'*a{i - 1}, ' * 20}]\n" for i in range(1, 8)]
    return "a0: &a0 x\n" + "".join(levels)


@pytest.mark.parametrize(
    ("name", "start", "unit", "keys"),
    [
        ("rows.jsonl", b'{"prompt": "', b"a", []),
        ("rows.json", b'[{"prompt": [', b"{}, \n   ", []),
        ("rows.csv", b'prompt\n"', b"a b c d\n", []),
        ("rows.tsv", b"prompt\n", b"a", []),
        ("rows.txt", b"", b"a", []),
        ("rows.txt", b"", b"a b c d\n", ["data.sample_by=paragraph"]),
    ],
)
def test_a_row_that_unpacks_to_2_gib(refusal, tmp_path, name, start, unit, keys):
    packed = bomb(tmp_path / f"{name}.gz", start, unit)
    message = refusal(*CHECK, f"data.train={packed}", *keys)
    assert f"{packed}:" in message and "limit of 16 MiB" in message


@pytest.mark.parametrize(
    ("name", "start", "unit", "keys"),
    [
        ("rows.jsonl", b"", b"\r\n", []),
        ("rows.json", b'[{"prompt": "the"},', b"\n", []),
        ("rows.csv", b"prompt\nthe\n", b"\n", []),
        ("rows.txt", b"the\n", b" " * 999 + b"\n", []),
        ("rows.txt", b"", b"\n", ["data.sample_by=document"]),
    ],
)
def test_blank_lines_that_unpack_to_2_gib(refusal, tmp_path, name, start, unit, keys):
    packed = bomb(tmp_path / f"{name}.gz", start, unit)
    config = ["check", "configs/pretrain.yaml", f"policy.model={TINY_MODEL}"] if keys else CHECK
    message = refusal(*config, f"data.train={packed}", *keys)
    assert f"{packed}:" in message and "limit of 2000000 lines or 64 MiB" in message


def test_blank_lines_count_anew_after_each_row(troupe, tmp_path):
    rows = written(tmp_path / "rows.jsonl", ("\n" * 2_000_000 + '{"prompt": "the"}\n') * 2)
    assert troupe("tokenize", TINY_MODEL, "--input", rows).stdout.count("ids") == 2


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        (
            "rows.jsonl",
            lambda: '{"x": ' + "[" * 100_000,
            ":1: nested deeper than the limit of 2048",
        ),
        ("rows.jsonl", lambda: '{"x": [' + "{}," * 5_000_000, ":1: more than the limit of 2000000"),
        ("rows.csv", lambda: 'messages\n"[' + "{}," * 5_000_000 + '{}]"', ':2: field "messages"'),
        ("rows.csv", lambda: "prompt" + ",a" * 1_000_000, ":1: more than the limit of 65536 col"),
    ],
)
def test_a_row_of_too_many_parts(refusal, tmp_path, name, text, cause):
    assert name + cause in refusal(*CHECK, f"data.train={written(tmp_path / name, text())}")


def test_brackets_in_a_string_are_only_text(troupe, tmp_path):
    rows = written(tmp_path / "rows.jsonl", '{"prompt": "the \\\\\\"' + "[" * 3000 + '"}')
    assert troupe("tokenize", TINY_MODEL, "--input", rows).stdout == '{"ids": [2, 1]}\n'


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (lambda: "#" * 2_000_000, "limit of 1048576 bytes"),
        (lambda: "a: " + "[" * 500_000, "limit of 16 levels"),
        (lambda: "a: [" + "x," * 400_000, "limit of 10000 keys and values"),
        (lambda: nested_aliases() + "data.template_args.x: *a7", "expands past the limit"),
        (lambda: "a: &a " + "x" * 500_000 + "\nb: [" + "*a," * 5000 + "]", "expands past the"),
    ],
)
def test_a_config(refusal, tmp_path, text, cause):
    assert cause in refusal("check", written(tmp_path / "config.yaml", text()))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (lambda: "#" * 17_000_000, "limit of 16777216 bytes"),
        (lambda: "configs: " + "[" * 2_000_000, "limit of 64 levels"),
        (lambda: "tags: [" + "a," * 8_000_000 + "]", "limit of 1000000 keys and values"),
        (lambda: "".join(f"k{i}: &a{i} x\n" for i in range(100_000)), "limit of 10000 anchors"),
        (lambda: nested_aliases() + "configs: *a7", "expands past the limit"),
        (lambda: "a: &a " + "x" * 2_000_000 + "\nconfigs: [" + "*a," * 2000 + "]", "expands past"),
    ],
)
def test_a_data_sets_card(refusal, tmp_path, text, cause):
    written(tmp_path / "train.jsonl", '{"prompt": "the"}')
    card = written(tmp_path / "README.md", f"---\n{text()}\n---\n")
    message = refusal(*CHECK, f"data.train={tmp_path}")
    assert str(card) in message and cause in message


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("tokenizer.json", None, "limit of 268435456 bytes"),
        ("chat_template.jinja", None, "limit of 1048576 bytes"),
        ("config.json", lambda: '{"a": ' + "[" * 100_000, "limit of 2048 levels"),
        ("config.json", lambda: '{"a": [' + "{}," * 10_000_000, "limit of 8000000 values"),
    ],
)
def test_a_models_file(refusal, tmp_path, name, text, cause):
    model = shutil.copytree(TINY_MODEL, tmp_path / "model")
    with (model / name).open("w") as file:
        file.write(text()) if text else file.truncate(4 << 30)
    message = refusal(*CHECK, f"policy.model={model}")
    assert f"{model / name}:" in message and cause in message


def test_files_without_an_end(refusal):
    assert "limit of 1048576 bytes" in refusal("check", "/dev/zero")
    assert "limit of 1048576 bytes" in refusal(*CHECK, "data.chat_template=/dev/zero")
    assert "limit of 4096 bytes" in refusal("status", "127.0.0.1:1", "--key-file", "/dev/zero")
