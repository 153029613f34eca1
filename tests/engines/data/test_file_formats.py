"""Files that Python's csv, pyarrow and `datasets` write or read give the same rows here."""

import csv
import datetime
import decimal
import gzip
import json
import random
import signal
import subprocess
from pathlib import Path

import datasets
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.commands import parse_lines
from support.data_files import logged
from support.real_data import DATA, needs_data

pytest_plugins = ["support.data_files"]


def random_texts(seed, n=200):
    draw = random.Random(seed)
    pieces = ["a", " ", ",", ";", "\t", '"', "\n", "é", "🙂", "\\", "'"]
    return ["".join(draw.sample(["x", *draw.choices(pieces, k=5)], 6)) for _ in range(n)]


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("name, delimiter", [("csv", ","), ("csv", ";"), ("tsv", "\t")])
def test_tables_from_python(rows, tmp_path, name, delimiter, quoting):
    path = tmp_path / f"rows.{name}.gz"
    for seed in range(5):
        first, last = random_texts(seed), random_texts(100 + seed)
        with gzip.open(path, "wt", encoding="utf-8-sig", newline="") as file:
            writer = csv.writer(file, delimiter=delimiter, quoting=quoting)
            writer.writerows([("text", "other"), *zip(first, last, strict=True)])
        assert rows.texts(path) == first
        assert rows.texts(path, "field=1") == last


@pytest.mark.parametrize("algorithm", ["remax", "sft", "dpo"])
def test_cells_that_hold_messages(rows, tmp_path, algorithm):
    question = [{"role": "user", "content": "Why?"}]
    row = {"prompt": question}
    row |= {side: [{"content": side, "role": "assistant"}] for side in ("chosen", "rejected")}
    table, lines = tmp_path / "rows.csv", tmp_path / "rows.jsonl"

    def write_table(cell):
        with table.open("w", newline="") as file:
            csv.writer(file).writerows([row, map(cell, row.values())])

    def shown(path, status=0):
        result = rows.command("check", path, f"algorithm={algorithm}", status=status)
        return (
            result.stderr if status else result.stdout.split("The first row")[1].split("actor")[0]
        )

    lines.write_text(json.dumps(row))
    write_table(json.dumps)
    assert shown(table) == shown(lines)
    write_table(str)  # As pandas does.
    assert 'rows.csv:2: field "prompt" holds messages, but not as valid JSON' in shown(table, 2)
    write_table(lambda cell: json.dumps([{"roles": cell[0]["content"]}]))
    assert '[{"roles": "Why?"}]' in shown(table)
    lines.write_text(json.dumps({name: json.dumps(cell) for name, cell in row.items()}))
    assert json.dumps(question) in shown(lines)


@pytest.mark.parametrize("unit", ["line", "paragraph", "document"])
def test_text_as_in_datasets(rows, tmp_path, unit):
    path = tmp_path / "rows.txt"
    path.write_bytes("one \r\n two\r\n\r\nthré\u2028e\r\n\r\n\r\n\r\nfour".encode())
    theirs = datasets.IterableDataset.from_text(str(path), sample_by=unit, cache_dir=tmp_path)
    assert rows.texts(path, f"sample_by={unit}") == [row["text"] for row in theirs if row["text"]]


def test_commands_take_a_column_or_a_line(troupe, rows, tmp_path):
    model = rows.run({"path": "-", "format": "text"}, "data.fields.prompt=text", stdin="a\n")
    (tmp_path / "rows.txt").write_text("one\ntwo\n")
    (tmp_path / "rows.tsv").write_text("1\tone\n0\ttwo\n")
    table = ("--input", tmp_path / "rows.tsv", "header=false")
    for source in [("--input", tmp_path / "rows.txt"), (*table, "field=1")]:
        replies = parse_lines(troupe("generate", model, *source, "max_new_tokens=1").stdout)
        assert [row["prompt"] for row in replies] == ["one", "two"]
        scores = parse_lines(troupe("score", model, *source).stdout)
        assert [rows.tokenizer.decode(row["ids"]) for row in scores] == ["one", "two"]
    for command in ("generate", "score"):
        message = troupe(command, model, *table, "field=2", status=2).stderr
        assert 'rows.tsv:1: no field "2" (the row has "0", "1")' in message


@needs_data
def test_sst2(rows):
    path = DATA / "sentiment" / "sst2_dev.tsv"
    lines = path.read_text(encoding="utf-8").splitlines()
    assert rows.texts(path, "header=false", "field=0") == [line.split("\t")[0] for line in lines]


@needs_data
def test_verl_parquet(duckdb, rows):
    path = DATA / "gsm8k" / "test.verl.parquet"
    report = rows.check(path, "data.max_length=2048")
    assert report["data"]["used"] == 1319
    assert pq.read_table(path)["prompt"][0].as_py()[0]["content"] in report["sample"]["text"]


@pytest.mark.parametrize("compression", ["none", "snappy", "zstd"])
def test_parquet_across_row_groups(duckdb, rows, tmp_path, compression):
    texts = [text * (1 + i % 3) for i, text in enumerate(random_texts(0, 4500))]
    # No part of a name may act as SQL, as a pattern or as a column.
    path = tmp_path / "text=no" / "it's [a]*\"; --.bin"
    path.parent.mkdir()
    pq.write_table(pa.table({"text": texts}), path, row_group_size=3000, compression=compression)
    assert rows.texts(path) == texts


def test_parquet_types(duckdb, rows, tmp_path):
    odd = 'a "b") FROM x; --'
    plain = {
        "flag": (pa.bool_(), True),
        "small": (pa.int8(), -3),
        "large": (pa.uint64(), 2**63 - 1),
        "real": (pa.float32(), 0.5),
        "none": (pa.null(), None),
        "lists": (pa.list_(pa.list_(pa.int32())), [[1, None], [], None, [2]]),
        "turns": (pa.large_list(pa.struct({odd: pa.string()})), [{odd: "a\0b"}, None, {odd: None}]),
    }
    changed = {
        "nan": (pa.float64(), float("nan"), None),
        "price": (pa.decimal128(5, 2), decimal.Decimal("1.25"), 1.25),
        "day": (pa.date32(), datetime.date(2020, 1, 2), "2020-01-02"),
        "image": (pa.binary(), b"\xff\xd8", None),
        "huge": (pa.uint64(), 2**64 - 1, 2.0**64),
        "by_number": (
            pa.map_(pa.int8(), pa.string()),
            [(-1, ""), (2, None)],
            {"-1": "", "2": None},
        ),
        "map": (pa.map_(pa.string(), pa.int16()), [("k", 1)], {"k": 1}),
    }
    cases = plain | changed
    kind = pa.struct({name: case[0] for name, case in cases.items()})
    labels = pa.array([None, {name: case[1] for name, case in cases.items()}], kind)
    pq.write_table(pa.table({"prompt": ["a", "b"], "label": labels}), tmp_path / "rows.parquet")
    absent, label = logged(rows.run(tmp_path / "rows.parquet", "data.shuffle=false"), "label")
    assert absent is None
    assert json.loads(label) == {name: case[-1] for name, case in cases.items()}


def test_parquet_column_of_json(duckdb, rows, tmp_path):
    turns = [{"role": "user", "content": "Hello"}]
    column = pa.array([json.dumps(turns)], pa.json_())
    pq.write_table(pa.table({"prompt": column}), tmp_path / "rows.parquet")
    (tmp_path / "rows.jsonl").write_text(json.dumps({"prompt": turns}))
    assert rows.texts(tmp_path / "rows.parquet") == rows.texts(tmp_path / "rows.jsonl")


@pytest.mark.parametrize("depth", [29, 30, 31, 40])
def test_parquet_with_a_deep_column(duckdb, rows, tmp_path, depth):
    value = 1
    for _ in range(depth):
        value = {"a": value}
    cell = pa.array(["[" * 2048 + "]" * 2048], pa.json_())
    table = pa.table({"text": ["a"], "deep": [value], "cell": cell})
    pq.write_table(table, tmp_path / "rows.parquet")
    assert rows.texts(tmp_path / "rows.parquet") == ["a"]


@pytest.mark.parametrize("on_child", [signal.SIG_DFL, signal.SIG_IGN])
def test_a_killed_parquet_reader_is_an_error(duckdb, program, rows, tmp_path, on_child):
    pq.write_table(pa.table({"text": ["a" * 500] * 2000}), tmp_path / "rows.parquet")
    with subprocess.Popen(
        [program, "tokenize", rows.model, "--input", tmp_path / "rows.parquet"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGCHLD, on_child),  # noqa: PLW1509
    ) as process:
        process.stdout.readline()  # Both processes now wait on full pipes.
        (reader,) = psutil.Process(process.pid).children()
        reader.kill()
        message = process.communicate()[1]
    assert process.returncode == 1
    assert b"rows.parquet: row " in message and b"did memory run out" in message


def test_parquet_faults(duckdb, rows, tmp_path):
    path = tmp_path / "rows.parquet"
    pq.write_table(pa.table({"text": ["a", "b", None]}), path)
    assert 'rows.parquet: row 3: field "text" is null' in rows.error(path)
    skipped = rows.command("check", path, "data.fields.prompt=text", "data.on_invalid=skip")
    assert "as invalid: row 3;" in skipped.stderr
    path.write_bytes(path.read_bytes()[:-9])
    assert "rows.parquet: not readable as Parquet; is it damaged or cut short?" in rows.error(path)

    pq.write_table(pa.table({"text": random_texts(0, 9000)}), path, row_group_size=3000)
    start = pq.read_metadata(path).row_group(2).column(0).dictionary_page_offset
    content = path.read_bytes()
    path.write_bytes(content[:start] + b"\xff" * 64 + content[start + 64 :])
    assert "not readable as Parquet" in rows.error(path)


def test_parquet_that_crashes_duckdb(duckdb, rows, tmp_path):
    """A page's levels have a negative length, on which DuckDB 1.5.1 overruns its heap."""
    bundle = (Path(__file__).parents[2] / "fuzz/corpus/parquet/negative_level_length").read_bytes()
    path = tmp_path / "rows.parquet"
    path.write_bytes(bundle.partition(b"-- rows --\n")[2])
    assert "rows.parquet: not readable as Parquet; is it damaged" in rows.error(path)


def test_without_duckdb(rows, tmp_path):
    pq.write_table(pa.table({"text": ["a"]}), tmp_path / "rows.parquet")
    message = rows.error(tmp_path / "rows.parquet", env={"TROUPE_DUCKDB": str(tmp_path / "no.so")})
    assert "conda-forge libduckdb" in message and "no.so" in message
