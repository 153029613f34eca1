"""No key of the data is accepted and ignored, and a missing file is blamed on its key."""

import json
import re
from pathlib import Path

import pytest

MODEL = Path(__file__).resolve().parents[3] / "configs" / "tiny_model"
LINE = "the cat sat on the mat and the dog ran"


@pytest.fixture(scope="module")
def folder(troupe, tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    (folder / "a.jsonl").write_text(json.dumps({"text": LINE}) + "\n")
    (folder / "a.txt").write_text(LINE + "\n")
    (folder / "a.csv").write_text(f"text,n\n{LINE},1\n")
    (folder / "plain.jsonl").write_text(
        json.dumps({"prompt": "the cat", "completion": " sat"}) + "\n"
    )
    (folder / "own.jinja").write_text("{{ messages[0].content }}{{ x }}")
    troupe("tokenize", MODEL, "--input", "a.jsonl", "--output", "tokens", cwd=folder)
    (folder / "teacher").symlink_to(MODEL)
    policy = {"model": str(MODEL), "init": "random"}
    settings = {"algorithm": "sft", "output": "run", "policy": policy, "data": {"max_length": 4}}
    (folder / "run.json").write_text(json.dumps(settings))
    return folder


@pytest.fixture
def check(troupe, folder):
    def run(keys, status):
        return troupe("check", "run.json", *keys.split(), status=status, cwd=folder).stderr

    return run


@pytest.mark.parametrize(
    ("keys", "refused"),
    [
        ("data.train=a.jsonl data.sample_by=paragraph", "data.sample_by"),
        ("data.train=a.jsonl data.sample_by=line algorithm=pretrain", "data.sample_by"),
        ("data.train=a.csv data.sample_by=document", "data.sample_by"),
        ("data.train=a.jsonl data.header=false", "data.header"),
        ("data.train=a.txt data.delimiter=;", "data.delimiter"),
        ("data.train=a.csv data.format=text data.quotes=false", "data.quotes"),
        ("data.train=[a.csv,a.txt] data.train.1.header=false", "data.train.1.header"),
        ("data.train=a.csv data.eval=a.txt data.eval.quotes=true", "data.eval.0.quotes"),
        ("data.train=tokens algorithm=pretrain data.format=text", "data.format"),
        ("data.train=tokens algorithm=pretrain data.fields.text=body", "data.fields.text"),
        ("data.train=tokens algorithm=pretrain data.prompt_template=a{b}", "data.prompt_template"),
    ],
)
def test_a_key_for_other_files_is_refused(check, keys, refused):
    assert f"{refused} applies only to" in check(keys, status=2)


@pytest.mark.parametrize(
    "keys",
    [
        "data.train=[a.jsonl,a.txt,a.csv] data.sample_by=document data.quotes=false",
        "data.train=a.jsonl data.eval=a.txt data.sample_by=paragraph",
        "data.train=a.jsonl data.format=text data.sample_by=paragraph",
    ],
)
def test_one_file_of_the_kind_is_enough(check, keys):
    check(keys, status=0)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("tokenize --input a.jsonl sample_by=document", "sample_by applies only to text files"),
        ("tokenize --input tokens field=text", "field applies only to"),
        ("tokenize --input tokens --no-special-tokens", "applies only to text"),
        ("score --input a.txt header=false", "header applies only to CSV and TSV files"),
        ("generate --prompt a format=csv", "format applies only to"),
        ("chat field=text", "unknown key field"),
    ],
)
def test_a_command_refuses_them_too(troupe, folder, words, message):
    command, *rest = words.split()
    assert message in troupe(command, MODEL, *rest, status=2, cwd=folder).stderr


def unused(stderr):
    """The keys that warnings name so."""
    return re.findall(r"([\w.]+) is not used", stderr) + re.findall(r"not used .*: (.*)", stderr)


PLAIN = "data.train=plain.jsonl data.max_length=32"
ANSWERS = f"{PLAIN} data.eval=plain.jsonl eval.answers=true eval.generator.max_new_tokens=4"
SPANS = "pretrain.noise_density, pretrain.mean_span_length"


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        (
            "algorithm=pretrain data.prompt_template=a{text} data.fields.text=text",
            ["data.fields.text"],
        ),
        (
            f"{PLAIN} data.train.prompt_template=a{{prompt}} data.train.fields.prompt=p",
            ["data.train.0.fields.prompt"],
        ),
        ("data.train.fields.text=text data.fields.text=body", ["data.fields.text"]),
        ("data.train=[a.jsonl,a.csv] data.train.1.fields.text=0 data.fields.text=text", []),
        ("data.system=S data.chat=true", ["data.system", "data.chat"]),
        (
            f"{PLAIN} data.system=S data.chat_template=own.jinja data.chat=false",
            ["data.chat_template"],
        ),
        (f"{ANSWERS} generator.max_new_tokens=8 generator.top_k=5", ["generator.max_new_tokens"]),
        (f"{ANSWERS} generator.top_k=5 eval.generator.temperature=0", ["generator.top_k"]),
        (f"{ANSWERS} generator.num_beams=2 eval.generator.num_beams=1", ["generator.num_beams"]),
        (
            "data.eval=plain.jsonl data.max_length=32 data.chat=true",
            [],
        ),
        ("policy.lora.rank=2 policy.lora.lr=0.1 policy.lr=0.1", ["policy.lr"]),
        ("policy.lora.rank=2", []),
        (f"{PLAIN} algorithm=distill reference.model=teacher pretrain.noise_density=0.3", [SPANS]),
    ],
)
def test_a_key_that_others_leave_unused_is_named(check, keys, named):
    assert unused(check(f"data.train=a.jsonl {keys}", status=0)) == named


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("data.train=b.jsonl", "data.train: b.jsonl"),
        ("data.train=a.jsonl data.eval=b.jsonl", "data.eval: b.jsonl"),
        ("data.train=[a.jsonl,b.jsonl]", "data.train.1: b.jsonl"),
        ("data.train=[a.txt,b.txt] algorithm=pretrain", "data.train.1: b.txt"),
        ("data.train=a.txt data.eval=b.txt algorithm=pretrain", "data.eval: b.txt"),
        ("data.train=b.txt algorithm=distill reference.model=teacher", "data.train: b.txt"),
        ("data.train.chosen=b data.train.rejected=c algorithm=dpo", "data.train: cannot read b"),
        ("data.train=a.jsonl data.chat_template=b.jinja", "chat_template: b.jinja"),
    ],
)
def test_a_missing_file_names_its_key(check, keys, message):
    assert message in check(keys, status=2)
