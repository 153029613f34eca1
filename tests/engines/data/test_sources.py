"""Folders, blends, splits, and data larger than memory."""

import json
import os
from collections import Counter
from pathlib import Path

import datasets
import pytest

from support.data_files import logged, prompts_in
from support.peak_memory import peak_megabytes

pytest_plugins = ["support.data_files"]

CARD = """---
license: mit
configs:
- config_name: main
  default: true
  data_files:
  - {split: train, path: [main/b*, "**/a.jsonl"]}
  - {split: hard, path: main/hard/**}
- {config_name: plain, data_dir: other}
- {config_name: one, data_files: main/b1.jsonl}
---
# Text: not [YAML
"""
FILES_OF_CARD = "main/b1 main/b2 main/x/a main/hard/y/z main/c other/train other/test"
LAYOUTS = [
    ("a b/c .hidden/d __pycache__/e", None),
    ("data/train-00000-of-00002 data/train-00001-of-00002 data/test_sft-00000-of-00001-ab", None),
    ("train/a train/test x_dev/b y/eval2/c", None),
    ("my_train train1 contest val.x a-test latest", None),
    (FILES_OF_CARD, None),
    (FILES_OF_CARD, "plain"),
    (FILES_OF_CARD, "one"),
]


def write_named(folder, names, n=1):
    for name in names.split():
        path = folder / f"{name}.jsonl"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(prompts_in([name] if n == 1 else [f"{name}{i}" for i in range(n)]))


@pytest.mark.parametrize("names, subset", LAYOUTS)
def test_folders_split_as_in_datasets(rows, tmp_path, names, subset):
    folder = tmp_path / "set"
    write_named(folder, names)
    (folder / "README.md").write_text(CARD if names == FILES_OF_CARD else "# A set\n")
    builder = datasets.load_dataset_builder(str(folder), subset, cache_dir=tmp_path / "cache")
    for split, files in builder.config.data_files.items():
        source = {"path": folder, "subset": subset, "split": str(split)}
        theirs = {str(Path(file).relative_to(folder)).removesuffix(".jsonl") for file in files}
        assert sorted(logged(rows.run(source))) == sorted(theirs)


def test_a_folder_of_several_formats(rows, tmp_path):
    write_named(tmp_path, "a", 3)
    (tmp_path / "b.csv").write_text("prompt\nb0\n")
    (tmp_path / "empty.jsonl").touch()
    (tmp_path / "notes.txt").write_text("Collected on Monday\n")
    result = rows.command("check", tmp_path)
    assert f"train  {tmp_path} (3 files): 4 rows, 0 dropped, 4 used" in result.stdout
    assert "another format than the rest: notes.txt" in result.stderr
    assert rows.check(tmp_path / "*.jsonl")["data"]["used"] == 3
    (tmp_path / "c.jsonl").write_text('{"prompt": "c"}\n{"prompt": 1')
    assert "c.jsonl:2: not valid JSON" in rows.command("check", tmp_path, status=2).stderr
    assert rows.check({"path": tmp_path, "max_rows": 4})["data"]["used"] == 4


def test_what_is_not_there_is_named(rows, tmp_path):
    write_named(tmp_path, "train test extra")
    result = rows.command("check", tmp_path, f"data.eval={tmp_path}")
    assert "named after splits and these are not: extra.jsonl" in result.stderr
    for source, message in [
        ({"path": tmp_path, "split": "dev"}, "no split dev; set `split` to one of train, test"),
        ({"path": tmp_path, "subset": "x"}, "has no JSON, CSV, TSV, text or Parquet files in x/"),
        ({"path": tmp_path / "test.jsonl", "split": "test"}, "data.split divides rows"),
        (tmp_path / "*.csv", "no file has this name or matches it"),
        ("owner/name", "write {hub: owner/name}"),
    ]:
        assert message in rows.command("check", source, status=2).stderr


def test_a_blend_is_exact_and_its_config_repeats_it(troupe, rows, tmp_path):
    write_named(tmp_path, "a", 40)
    (tmp_path / "b.tsv").write_text("".join(f"{i}\tb{i}\n" for i in range(9)))
    sources = [
        {"path": tmp_path / "a.jsonl"},
        {"path": tmp_path / "b.tsv", "weight": 3, "max_rows": 6, "header": False}
        | {"fields": {"prompt": 1, "label": 0}},
    ]
    run = rows.run(sources, "steps=4", "batch_size=8")
    prompts = logged(run)
    for step in range(4):
        assert sum(prompt[0] == "b" for prompt in prompts[8 * step : 8 * step + 8]) == 6
    counts = Counter(prompts)
    assert [counts[f"b{i}"] for i in range(9)] == [4] * 6 + [0] * 3
    assert len(counts) == 6 + 8
    troupe("run", run / "config.yaml", f"output={tmp_path / 'again'}")
    assert logged(tmp_path / "again") == prompts
    assert [part["share"] for part in rows.check(sources)["sources"]] == [0.25, 0.75]

    pooled = rows.run(sources, "data.train.1.weight=null")
    assert len(logged(pooled)) == len(set(logged(pooled))) == 46


def test_held_out_rows_share_the_limit(rows, tmp_path):
    write_named(tmp_path, "a b", 20)
    held_out = f"data.eval=[{{path: {tmp_path}/a.jsonl, weight: 3}}, {tmp_path}/b.jsonl]"
    run = rows.run(tmp_path / "a.jsonl", held_out, "eval.max_rows=4", "eval.at_start=false")
    assert logged(run, file="eval_samples.jsonl") == ["a0", "a1", "a2", "b0"]


def test_a_split_holds_out_the_same_rows_whatever_is_dropped(rows, tmp_path):
    write_named(tmp_path, "a", 100)

    def divide(*overrides):
        run = rows.run(tmp_path, "data.split=80,10,10", "eval.at_start=false", *overrides)
        return set(logged(run)), set(logged(run, file="eval_samples.jsonl"))

    trained, held = divide()
    assert (len(trained), len(held), len(trained & held)) == (80, 10, 0)
    assert divide("seed=1")[1] != held
    path = tmp_path / "a.jsonl"
    path.write_text(path.read_text().replace('1"}', '1"'))
    lost = {f"a{i}" for i in range(1, 100, 10)}
    assert divide("data.on_invalid=skip") == (trained - lost, held - lost)
    path.write_text(prompts_in("ab"))
    assert "too few rows" in rows.command("check", path, "data.split=999,1", status=2).stderr


def test_check_marks_each_answer_of_an_example(rows, tmp_path):
    turns = [("user", "Q1"), ("assistant", "A1"), ("user", "Q2"), ("assistant", "A2")]
    messages = ", ".join(f'{{"role": "{role}", "content": "{text}"}}' for role, text in turns)
    (tmp_path / "a.jsonl").write_text(f'{{"messages": [{messages}]}}')
    sample = rows.check(tmp_path, "algorithm=sft")["sample"]
    marked = [part.split("]]")[0] for part in sample["text"].split("[[")[1:]]
    assert marked == [" A1<eos>", " A2<eos>"]
    pairs = zip(sample["response_ids"], sample["trained"], strict=True)
    ids = [i for i, trained in pairs if trained]
    assert rows.tokenizer.decode(ids, skip_special_tokens=False) == "".join(marked)


@pytest.mark.unsanitized
def test_memory_does_not_grow_with_the_data(program, rows, tmp_path):
    def label(i):
        return f"{i} " * (8000 // len(f"{i} "))

    small, large = tmp_path / "small.csv", tmp_path / "large.csv"
    for path, n in [(small, 1200), (large, 4200)]:
        path.write_text("prompt,label\n" + "".join(f"{i},{label(i)}\n" for i in range(n)))
    peaks = [peak_megabytes([program, "check", *rows.arguments(path)]) for path in (small, large)]
    assert peaks[1] - peaks[0] < 4  # The second file is 24 MB larger.
    run = rows.run(small, "steps=2")
    assert logged(run, "label") == [label(prompt) for prompt in logged(run)]
    large.unlink()


def test_a_pipe_is_not_read_twice(rows, tmp_path):
    os.mkfifo(tmp_path / "pipe")  # It has no writer, so opening it would wait.
    for path, name in [(tmp_path / "pipe", "pipe"), ("-", "standard input")]:
        result = rows.command("check", path, "data.split=1,1", stdin="", status=2)
        assert f"{name} can be read only once" in result.stderr
    texts = '{"text": "ab"}\n'
    (tmp_path / "texts.jsonl").write_text(texts)
    answers = ("algorithm=sft", "data.eval=/dev/stdin", "eval.answers=true")
    result = rows.command("check", tmp_path / "texts.jsonl", *answers, stdin=texts, status=2)
    assert "/dev/stdin can be read only once" in result.stderr


def test_language_model_rows_have_their_own_fields(rows, tmp_path):
    (tmp_path / "topics.jsonl").write_text('{"topic": "cats"}')
    (tmp_path / "book.txt").write_text("One line.\n")
    (tmp_path / "talk.csv").write_text("ask,tell\nWhy?,Because.\n")
    talk = {"path": str(tmp_path / "talk.csv"), "fields": {"prompt": "ask", "completion": "tell"}}
    mix = f"data.lm={json.dumps([str(tmp_path / 'book.txt'), talk])}"
    for setting in ("data.fields.prompt=topic", "data.prompt_template=On {topic}"):
        run = rows.run(tmp_path / "topics.jsonl", mix, setting)
        assert logged(run, "train/lm_loss", "metrics.jsonl")[0] > 0
        assert 'fields.completion: "tell"' in (run / "config.yaml").read_text()
